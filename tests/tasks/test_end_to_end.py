"""A file's examples from the command to the tables, checked against the trained model itself."""

import math
import resource
from pathlib import Path

import pytest
import torch

import memlab
from memlab.answers.figures import style as figures
from memlab.cli import main
from memlab.commands import run as run_sweep
from memlab.errors import SweepError
from memlab.sweep.compose import compose
from memlab.tasks.file import FileTask
from tests.support import GPT, run_command

ROWS = [
    (f"{a} {b}", str(a * b), "even" if a * b % 2 == 0 else "odd")
    for a in range(12)
    for b in range(5)
]
FILE = (
    f"task=file task.path=products.tsv task.tokens=chars {GPT} model.num_layers=1 "
    "protocol.lr=2e-2 protocol.batch_size=16 protocol.warmup_updates=5 protocol.eval_every=60 "
    "protocol.max_epochs=null protocol.max_updates=120 workers=1 logger=none out=out"
)
CROSSING = f"{FILE} study=crossing task.held_out=20 size=75%"


def write(name, rows=ROWS, separator="\t"):
    Path(name).write_text("\n".join(map(separator.join, [("input", "target", "group"), *rows])))


@pytest.fixture(autouse=True)
def beside_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(figures, "write_figures", lambda *_, **__: {})
    write("products.tsv")


def greedy_answers(model, task, questions):
    inputs = torch.tensor(task.encode(questions))
    targets = torch.zeros(len(inputs), task.shape.target_length, dtype=torch.long)
    for position in range(targets.shape[1]):
        targets[:, position] = model(inputs, targets)[:, position].argmax(-1)
    return task.decode(targets)


def test_each_accuracy_is_that_of_greedy_decoding_on_its_own_examples():
    results = memlab.run(f"{CROSSING} task.noise=0.2 save_weights=true".split())
    trial, last = results.trials.iloc[0], results.curves.iloc[-1]
    task = FileTask(path="products.tsv", tokens="chars", held_out=20, noise=0.2)
    assert trial["size"] == 30 and trial["task.content"] == task.settings()["content"]
    truth, expected = {question: (answer, group) for question, answer, group in ROWS}, {}
    for split, examples in ("train", task.training_set(0, 30)), ("val", task.validation_set()):
        questions, targets = zip(*task.as_text(examples), strict=True)
        answers = greedy_answers(results.model(trial), task, questions)
        for question, target, answer in zip(questions, targets, answers, strict=True):
            right, group = truth[question]
            noise = [f"train_{'clean' if target == right else 'noisy'}"] if split == "train" else []
            for column in (split, f"{split}_{group}", *noise):
                expected.setdefault(column, []).append(answer == target)
    assert len(expected) == 8 and len(expected["train_noisy"]) == 6 and 0 < last["train"] < 1
    for column, flags in expected.items():
        assert last[column] == pytest.approx(sum(flags) / len(flags)), column


@pytest.mark.slow
def test_bits_cover_the_real_tokens_and_the_end_and_stating_them_retrains_nothing():
    search = f"{FILE} study.first_size=60 study.resolution=60 save_weights=true".split()
    memlab.run(search)
    stored = {path: path.read_bytes() for path in Path("out/trials").iterdir()}
    results = memlab.run([*search, "task.entropy=5"])
    assert stored == {path: path.read_bytes() for path in Path("out/trials").iterdir()}
    trial = results.trials.query("size == 60").iloc[0]
    task = FileTask(path="products.tsv", tokens="chars")
    questions, answers, _ = zip(*ROWS, strict=True)
    inputs, targets = (
        torch.tensor(task.encode(questions)),
        torch.tensor(task.encode(answers, "target")),
    )
    logs = results.model(trial)(inputs, targets).log_softmax(-1).gather(2, targets[..., None])
    nats = -sum(
        row[: len(answer) + 1].sum().item() for row, answer in zip(logs, answers, strict=True)
    )
    assert trial["bits_raw"] == pytest.approx(60 * 5 - nats / math.log(2), abs=0.05)
    assert max(trial["bits_raw"] - 1.05, 0) <= trial["bits_stored"] <= 60 * 5


@pytest.mark.slow
def test_an_edit_retrains_and_a_move_does_not():
    assert len(memlab.run(CROSSING.split()).trials) == 1
    write("moved (é).csv", [*ROWS[::-1], ROWS[0]], ",")
    moved = memlab.run([*CROSSING.split(), "task.path=moved (é).csv"])
    assert len(moved.trials) == len(list(Path("out/trials").iterdir())) == 1
    assert "1 exact repeat dropped" in Path("out/report.html").read_text()
    write("moved (é).csv", [("0 0", "1", "odd"), *ROWS[1:]], ",")
    edited = memlab.run([*CROSSING.split(), "task.path=moved (é).csv"])
    assert len(edited.trials) == edited.trials["task.content"].nunique() == 2


def test_a_worker_that_finds_other_examples_stops():
    sweep = compose(CROSSING.split())
    write("products.tsv", ROWS[1:])
    with pytest.raises(SweepError, match="data file was edited"):
        run_sweep(sweep)
    assert not list(Path("out").glob("trials/*"))


def test_examples_prints_what_was_read(capsys):
    assert main(["examples", "task=file", "task.path=products.tsv", "size=100%"]) == 0
    header, *lines = capsys.readouterr().out.splitlines()
    assert header == "split,input,target,group"
    assert sorted(lines) == sorted(",".join(["train", *row]) for row in ROWS)


@pytest.mark.slow
def test_a_schedulers_workers_find_a_relative_path():
    pytest.importorskip("submitit")
    done = run_command(*CROSSING.split(), "hydra/launcher=submitit_local")
    assert done.returncode == 0, done.stderr
    assert len(memlab.load("out").trials) == 1 and list(Path("out").glob(".submitit/*/*_log.out"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "setting"),
    [
        ("examples size=10M task.length=100", "size"),
        ("study=crossing size=10M task.length=100", "size"),
        ("task=needleman_wunsch task.length=48 task.held_out=1e6", "task.held_out"),
    ],
)
def test_data_beyond_a_memory_cap_is_refused_in_one_line(words, setting):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9, 6 * 10**9))

    done = run_command(*words.split(), preexec_fn=cap)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and line.startswith(f"memlab: {setting}=") and "6.0 GB" in line
