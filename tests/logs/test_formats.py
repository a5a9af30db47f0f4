"""Logs as trainers write them give the curves of the plain CSV."""

import json
import re

import pytest

import memlab
from memlab.errors import MemlabError
from tests.logs.reading import read, rows

STEPS, VALUES = [0, 50, 100], [1e-05, 0.6, 0.99]
ROWS = [[50, 0, step, value] for step, value in zip(STEPS, VALUES, strict=True)]
RECORDS = [{"step": step, "acc": value} for step, value in zip(STEPS, VALUES, strict=True)]
NAMES = {"updates": "step", "val": "acc", "size": "settings.n"}
SETTINGS = {"settings": {"n": 50, "betas": [0.9, 0.99]}}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


SAME = {
    "settings first.jsonl": lines(SETTINGS, *RECORDS),
    "settings last.ndjson": lines(*RECORDS, SETTINGS),
    "windows.JSONL": "\ufeff" + lines(SETTINGS, *RECORDS).replace("\n", "\r\n\r\n"),
    "gaps.jsonl": lines(SETTINGS, {"step": 7, "acc": None}, {"acc": float("nan")}, *RECORDS),
    "a run a line.jsonl": lines({**SETTINGS, "step": STEPS, "acc": VALUES}),
    "records.json": json.dumps([record | SETTINGS for record in RECORDS], indent=2),
    "columns.json": json.dumps({**SETTINGS, "step": STEPS, "acc": VALUES, "loss": [1.0] * 9}),
    "history.json": json.dumps({**SETTINGS, "step": 100, "log_history": RECORDS}),
}


@pytest.mark.parametrize("name", SAME)
def test_json_in_its_usual_shapes(write, name):
    assert rows(write(SAME[name], name), columns=NAMES, seed=0) == ROWS


def test_one_json_file_may_hold_many_runs(write):
    big = 2**60 + 1  # not exact as a float
    runs = [
        {"size": size, "seed": seed, "curve": [{"updates": 5, "val": size / 100}]}
        for size in (10, 20)
        for seed in (1, big)
    ]
    expected = [[size, str(seed), 5, size / 100] for size in (10, 20) for seed in (1, big)]
    assert rows(write(json.dumps(runs), "runs.json")) == expected


def test_lists_with_no_count_have_an_index(write):
    path = write(json.dumps({"val_accuracy": [0.1, 0.9]}), "history.json")
    names = {"epochs": "index", "val": "val_accuracy"}
    found = rows(path, columns=names, size=50, seed=0, batch_size=20, offset=1)
    assert found == [[50, 0, 3, 0.1], [50, 0, 6, 0.9]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", lines(*RECORDS) + '{"step": 1', "a.jsonl, line 4: is not JSON"),
        ("a.json", lines(*RECORDS), "line 2: is not JSON (Extra data); for a record per line"),
        ("a.jsonl", lines(*RECORDS, {"step": 7, "acc": 7}), "line 4: acc '7' is not a share"),
        ("a.json", json.dumps([*RECORDS, {"acc": 1}]), "a.json, [3]: step '' is empty"),
        ("a.json", json.dumps({"step": STEPS, "acc": [1, 1]}), "lengths differ"),
        ("a.json", json.dumps({"step": STEPS, "acc": 0.99}), "step '' is empty"),
        ("a.json", json.dumps({"train": RECORDS, "test": RECORDS}), "'train.acc', 'test.step'"),
        ("a.json", "", "a.json: is empty"),
        ("events.out.tfevents.1", "not events", "no column 'acc' among none"),
    ],
)
def test_a_doubtful_log_is_refused_in_one_line(write, name, text, message):
    with pytest.raises(MemlabError, match=re.escape(message)) as caught:
        rows(write(text, name), columns={"updates": "step", "val": "acc"}, size=50, seed=0)
    assert "\n" not in str(caught.value)


def write_events(folder, points, **options):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder, filename_suffix=f".{points[0][0]}") as writer:
        writer.add_text("note", "not a number")
        for step, value in points:
            writer.add_scalar("eval/acc", value, step, **options)
    return max(folder.iterdir())


EVENTS = {"columns": {"updates": "step", "val": "eval/acc"}, "size": 5, "seed": 0, "offset": 0}


@pytest.mark.slow
def test_every_point_of_an_event_file_is_read(tmp_path):
    count = 10_100  # TensorBoard's own accumulator keeps a sample of 10,000
    path = write_events(tmp_path, [(step, step / 2**14) for step in range(count)])
    assert read(path, **EVENTS)["val"].tolist() == [step / 2**14 for step in range(count)]


def test_a_folder_of_event_files_is_one_log_and_damage_is_warned_of(tmp_path):
    write_events(tmp_path, [(1, 0.25), (2, 0.5)])
    last = write_events(tmp_path, [(2, 0.5), (3, 0.75), (4, 1)], new_style=True)
    whole = read(tmp_path, **EVENTS)
    assert whole["val"].tolist() == [0.25, 0.5, 0.75, 1] and not whole.attrs["warnings"]

    last.write_bytes(last.read_bytes()[:-5])
    cut = read(tmp_path, **EVENTS)
    assert len(cut) == 3 and "cut short or damaged" in cut.attrs["warnings"][0]

    write_events(tmp_path, [(3, 0.125)])
    with pytest.raises(MemlabError, match=r"step 3 \(value 2\): val is 0.125 .* but 0.75"):
        read(tmp_path, **EVENTS)


def chart(runs, spread=0):
    names = [f"{run} - {m}{end}" for run in runs for m in ("_step", "acc") for end in ENDS]
    table = [["Step", *names]]
    for step in (10, 20):
        points = [run.get(step) for run in runs.values()]
        cells = [[1, 1, 1, v, v - spread, v] if v else [""] * 6 for v in points]
        table.append([step, *(cell for run in cells for cell in run)])
    return "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in table)


ENDS = ("", "__MIN", "__MAX")
RUNS = {"n50 - s1": {10: 0.5, 20: 1}, "n80 - s2": {20: 0.25}}


def test_a_wandb_chart_has_a_run_in_each_column(write):
    path, names = write(chart(RUNS)), {"updates": "Step", "val": "acc"}
    placed = rows(path, columns=names, place="n{size} - s{seed}")
    assert placed == [[50, 1, 10, 0.5], [50, 1, 20, 1], [80, 2, 20, 0.25]]
    named = read(path, columns=names, size=9, offset=0)
    assert named["seed"].unique().tolist() == list(RUNS)
    assert "averages" not in str(named.attrs["warnings"])
    one = rows(path, columns=names | {"val": "n80 - s2 - acc"}, size=80, seed=2)
    assert one == [[80, 2, 20, 0.25]]
    grouped = read(write(chart(RUNS, spread=0.125)), columns=names, size=9)
    assert "averages over several runs" in grouped.attrs["warnings"][0]


@pytest.mark.slow
def test_what_hugging_faces_trainer_writes(tmp_path, monkeypatch):
    import torch
    from transformers import Trainer, TrainingArguments

    class Counter(torch.nn.Module):
        """Its weight counts its updates."""

        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def forward(self, labels):
            return {"loss": -self.weight, "logits": self.weight.expand(len(labels))}

    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", str(tmp_path / "events"))
    data = [{"labels": 0}] * 10
    arguments = TrainingArguments(
        tmp_path, per_device_train_batch_size=3, num_train_epochs=3, optim="sgd", learning_rate=1,
        lr_scheduler_type="constant", max_grad_norm=0, eval_strategy="steps", eval_steps=3,
        logging_steps=2, save_strategy="no", report_to="tensorboard", use_cpu=True,
        disable_tqdm=True,
    )  # fmt: skip
    trainer = Trainer(
        Counter(), arguments, train_dataset=data, eval_dataset=data,
        compute_metrics=lambda result: {"accuracy": float(result.predictions[0]) / 16},
    )  # fmt: skip
    trainer.train()
    trainer.save_state()

    state, run = tmp_path / "trainer_state.json", {"size": 10, "seed": 0}
    expected = [[10, 0, updates, updates / 16] for updates in (3, 6, 9, 12)]
    by_step = {"updates": "step", "val": "eval_accuracy"}
    assert rows(state, columns=by_step, **run) == expected
    by_epoch = {"epochs": "epoch", "val": "eval_accuracy"}
    assert rows(state, columns=by_epoch, batch_size=3, **run) == expected
    assert rows(tmp_path / "events", columns=by_step | {"val": "eval/accuracy"}, **run) == expected
    assert not read(state, columns=by_step, **run).attrs["warnings"]
    with pytest.raises(MemlabError, match=r"columns\.val=eval_accuracy columns\.updates=step "):
        memlab.analyze(state)
