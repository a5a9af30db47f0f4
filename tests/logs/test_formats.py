"""Logs as trainers write them give the curves of the plain CSV."""

import json
import re

import pandas as pd
import pytest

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
    "a record a line.json": lines(SETTINGS, *RECORDS),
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
        ("a.json", "[" * 100_000 + "]" * 100_000, "a.json: is nested too deeply"),
        ("a.jsonl", lines({"step": 1, "acc": "\ud83d"}), r"acc '\\ud83d' is not a number"),
        ("text.log", "step:100 acc:0.41\nstep:200 acc:0.93\n", "numbers named 'step', 'acc'"),
        ("named.csv", "run,t,top1\nlr=0.1 wd=0,100,0.41\n", "among 'run' ('lr=0.1 wd=0')"),
        ("index.csv", ",t,top1\n0,100,0.41\n", "among '' ('0'), 't' ('100'), 'top1' ('0.41')"),
        ("a.npy", b"\x93NUMPY\x01\x00", "memlab reads CSV"),
        ("a.jsonl", lines(*RECORDS, {"step": 7, "acc": 7}), "line 4: acc '7' is not a share"),
        ("a.json", json.dumps([*RECORDS, {"acc": 1}]), "a.json, [3]: step '' is empty"),
        ("a.json", json.dumps({"step": STEPS, "acc": [1, 1]}), "lengths differ"),
        ("a.json", json.dumps({"step": STEPS, "acc": 0.99}), "step '' is empty"),
        ("a.json", json.dumps({"train": RECORDS, "test": RECORDS}), "'train.acc' ('1e-05')"),
        ("a.json", "", "a.json: is empty"),
        ("events.out.tfevents.1", "not events", "no column 'acc' or 'step' among none"),
    ],
    ids=lambda value: ascii(value[:20]),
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


def write_attempt(folder, number, tag, points, purge_step=None):
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    writer = EventFileWriter(str(folder), filename_suffix=f".{number}")
    if purge_step:
        writer.add_event(Event(step=purge_step, session_log=SessionLog(status=SessionLog.START)))
    for step, value in points.items():
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
        writer.add_event(Event(step=step, summary=summary))
    writer.close()
    newest = next(folder.glob(f"events.out.*.{number}"))
    newest.rename(folder / f"events.out.tfevents.{number}")


@pytest.mark.parametrize(("purge", "steps"), [(201, [300, 400, 600]), (300, [350, 450, 650])])
def test_values_that_tensorboard_purges_are_dropped(tmp_path, purge, steps):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    write_attempt(tmp_path, 1, "eval/acc", {100: 0.2, 200: 0.4, 300: 0.6, 400: 0.92})
    write_attempt(tmp_path, 2, "eval/acc", dict(zip(steps, [0.5, 0.7, 0.95], strict=True)), purge)
    theirs = EventAccumulator(str(tmp_path)).Reload().Scalars("eval/acc")
    assert [event.step for event in theirs] == [100, 200, *steps]
    for paths in [tmp_path], sorted(tmp_path.iterdir(), reverse=True):
        assert rows(*paths, **EVENTS) == [[5, 0, event.step, event.value] for event in theirs]

    write_attempt(tmp_path, 3, "eval/acc", {250: 0.5})
    assert read(tmp_path, **EVENTS)["updates"].tolist() == [100, 200, 250]  # with no purge_step


@pytest.mark.parametrize("inner", ["", "validation"])
def test_the_steps_of_keras_are_epochs(tmp_path, inner):
    runs = {tmp_path / f"n{n}_s0": epochs for n, epochs in ((500, 40), (8000, 10))}
    for run, epochs in runs.items():
        write_attempt(run / "validation", 1, "epoch_accuracy", {0: 0, epochs - 1: 1})
        write_attempt(run / "train", 1, "epoch_accuracy", {0: 1, epochs - 1: 1})
    folders, options = [run / inner for run in runs], {"place": "n{size}_s{seed}"}
    with pytest.raises(MemlabError, match=r"counts epochs.*columns\.epochs=step"):
        read(*folders, columns={"val": "epoch_accuracy"}, **options)
    names = {"val": "epoch_accuracy", "epochs": "step"}
    curves = read(*folders, columns=names, batch_size=50, **options)
    assert curves.query("val == 1")["updates"].tolist() == [40 * 10, 10 * 160]


def test_other_steps_that_could_be_epochs_must_be_confirmed(tmp_path):
    write_attempt(tmp_path, 1, "eval/acc", dict.fromkeys(range(9), 0.5))
    for offset in None, 1:
        with pytest.raises(MemlabError, match="if those are epochs"):
            read(tmp_path, **EVENTS | {"offset": offset})
    assert read(tmp_path, **EVENTS)["updates"].tolist() == list(range(9))


def test_add_scalars_is_read_beside_a_bfloat16(tmp_path):
    import torch
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path) as writer:
        for step in 10, 20:
            writer.add_scalars("eval/acc", {"train": step / 32, "val": step / 64}, step)
            writer.add_tensor("half", torch.tensor(step / 128, dtype=torch.bfloat16), step)
    for name, divisor in ("eval/acc", 64), ("train/eval/acc", 32):
        found = rows(tmp_path, columns={"val": name}, size=5, seed=0)
        assert found == [[5, 0, step, step / divisor] for step in (10, 20)]


def test_the_best_model_that_hugging_face_reloads_is_not_the_last_steps(write):
    history = [{"step": step, "acc": acc} for step, acc in ((300, 0.93), (400, 0.91))]
    history += [{"step": 400, "train_runtime": 9.0}, {"step": 400, "acc": 0.93}]
    options = {"columns": {"updates": "step", "val": "acc"}, "size": 9, "seed": 0}
    path = write(json.dumps({"log_history": history}), "trainer_state.json")
    assert rows(path, **options) == [[9, 0, 300, 0.93], [9, 0, 400, 0.91]]
    only_at_the_end = write(json.dumps({"log_history": history[2:]}), "trainer_state.json")
    assert rows(only_at_the_end, **options) == [[9, 0, 400, 0.93]]


def test_a_log_may_be_parquet(tmp_path):
    table = pd.DataFrame([*ROWS, [50, 0, 150, None]], columns=["size", "seed", "updates", "val"])
    table.set_index("updates").to_parquet(tmp_path / "log.parquet")
    assert rows(tmp_path / "log.parquet") == ROWS


def chart(runs, spread=0):
    names = [f"{run} - {m}{end}" for run in runs for m in ("_step", "acc") for end in ENDS]
    table = [["train/global_step", *names]]
    for step in (10, 20):
        points = [run.get(step) for run in runs.values()]
        cells = [[1, 1, 1, v, v - spread, v] if v else [""] * 6 for v in points]
        table.append([step, *(cell for run in cells for cell in run)])
    return "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in table)


ENDS = ("", "__MIN", "__MAX")
RUNS = {"n50 - s1": {10: 0.5, 20: 1}, "n80 - s2": {20: 0.25}}


def test_a_wandb_chart_has_a_run_in_each_column(write):
    path, names = write(chart(RUNS)), {"val": "acc"}
    placed = rows(path, columns=names, place="n{size} - s{seed}")
    assert placed == [[50, 1, 10, 0.5], [50, 1, 20, 1], [80, 2, 20, 0.25]]
    named = read(path, columns=names, size=9, offset=0)
    assert named["seed"].unique().tolist() == list(RUNS)
    one = rows(path, columns=names | {"val": "n80 - s2 - acc"}, size=80, seed=2)
    assert one == [[80, 2, 20, 0.25]]
    with pytest.raises(MemlabError, match="line 2: W&B averaged this point"):
        read(write(chart(RUNS, spread=0.125)), columns=names, size=9)


def test_runs_of_a_chart_may_share_a_name_or_have_no_values(write):
    path = write(chart({"a": {10: 0.5}, "twin": {20: 1}, "empty": {}}).replace("twin", "a"))
    curves = read(path, columns={"val": "acc"}, size=9).dropna(subset="val")
    assert curves[["seed", "val"]].to_numpy().tolist() == [["a", 0.5], ["a (2)", 1]]
    assert "1 run with no val value" in curves.attrs["warnings"][0]


@pytest.mark.parametrize(
    ("text", "step"),
    [
        (chart({"a": {10: 0.5}}).replace("train/global_step", "Step"), "Step"),
        ("_step,acc\n10,0.5\n", "_step"),
    ],
    ids=["chart", "history"],
)
def test_wandbs_count_of_calls_is_not_read_as_updates(write, text, step):
    path, run = write(text), {"size": 9, "seed": 0}
    with pytest.raises(MemlabError, match="no column 'updates'"):
        read(path, columns={"val": "acc"}, **run)
    with pytest.raises(MemlabError, match="counts calls of log"):
        read(path, columns={"val": "acc", "updates": step}, **run)
    assert rows(path, columns={"val": "acc", "updates": step}, offset=0, **run) == [[9, 0, 10, 0.5]]


def test_lightnings_step_in_wandb_is_one_short(write):
    path = write("_step,trainer/global_step,val_acc\n0,9,0.5\n")
    assert rows(path, size=9, seed=0) == [[9, 0, 10, 0.5]]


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
        tmp_path,
        per_device_train_batch_size=3,
        num_train_epochs=3,
        optim="sgd",
        learning_rate=1,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        eval_strategy="steps",
        eval_steps=3,
        logging_steps=2,
        save_strategy="no",
        report_to="tensorboard",
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = Trainer(
        Counter(),
        arguments,
        train_dataset=data,
        eval_dataset=data,
        compute_metrics=lambda result: {"accuracy": float(result.predictions[0]) / 16},
    )
    trainer.train()
    trainer.save_state()

    state, run = tmp_path / "trainer_state.json", {"size": 10, "seed": 0}
    expected = [[10, 0, updates, updates / 16] for updates in (3, 6, 9, 12)]
    by_step = {"updates": "step", "val": "eval_accuracy"}
    assert rows(state, columns=by_step, **run) == expected
    by_epoch = {"epochs": "epoch", "val": "eval_accuracy"}
    assert rows(state, columns=by_epoch, batch_size=3, **run) == expected
    assert rows(tmp_path / "events", columns=by_step | {"val": "eval/accuracy"}, **run) == expected
    assert rows(state, **run) == rows(tmp_path / "events", **run) == expected
