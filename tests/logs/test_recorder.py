import runpy
from pathlib import Path

import lightning
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

import memlab
from memlab import CrossingRecorder
from memlab.errors import MemlabError
from tests.logs.reading import read

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
BATCHES = range(6)


class Counter(lightning.LightningModule):
    """Its weight counts its updates, and its accuracy is a twentieth of that."""

    def __init__(self, accuracy=lambda updates: min(updates / 20, 1), on_step=False):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.accuracy, self.on_step = accuracy, on_step

    def report(self, name, **options):
        self.log(name, float(self.accuracy(round(self.weight.item()))), batch_size=1, **options)

    def training_step(self, batch):
        self.report("mean", on_step=self.on_step, on_epoch=True)
        return -self.weight

    def validation_step(self, batch):
        self.report("val")

    def on_train_epoch_end(self):
        self.report("late")
        if self.current_epoch == 0:
            self.report("once")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


def fit(*callbacks, model=None, resume=None, **options):
    options = {"logger": False, "enable_checkpointing": len(callbacks) > 1} | options
    trainer = lightning.Trainer(
        callbacks=list(callbacks),
        accelerator="cpu",
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    trainer.fit(model or Counter(), BATCHES, BATCHES[:1], ckpt_path=resume, weights_only=True)
    return trainer


def twentieths(*updates):
    return pytest.approx({update: update / 20 for update in updates})


def test_updates_are_counted_through_accumulation_and_only_the_fit_is_watched():
    recorder = CrossingRecorder("val", train="late", levels=[0.3, 0.9])
    trainer = fit(recorder, max_epochs=3, accumulate_grad_batches=2, val_check_interval=4)
    trainer.validate(Counter(lambda updates: 1), BATCHES, verbose=False)
    assert recorder.points == {"train": twentieths(3, 6, 9), "val": twentieths(2, 5, 8)}
    assert recorder.crossings.to_numpy().tolist() == [
        ["train", 0.3, 6, False],
        ["train", 0.9, 9, True],
        ["val", 0.3, 8, False],
        ["val", 0.9, 8, True],
    ]


def test_an_equal_value_is_a_new_observation_and_a_stale_one_is_not():
    recorder = CrossingRecorder("val", train="once")
    fit(recorder, model=Counter(lambda updates: 0), max_epochs=4, check_val_every_n_epoch=2)
    assert recorder.points == {"train": {6: 0}, "val": {12: 0, 24: 0}}


@pytest.mark.parametrize("on_step", [False, True])
def test_a_mean_over_the_epoch_is_dated_at_its_end(on_step):
    recorder = CrossingRecorder("val", train="mean")
    fit(recorder, model=Counter(on_step=on_step), max_epochs=2, val_check_interval=2)
    assert recorder.points["train"] == pytest.approx({6: 2.5 / 20, 12: 8.5 / 20})


def test_it_stops_once_every_split_has_crossed_in_float32():
    alone = CrossingRecorder("val", levels=[0.5, 0.9], stop_when_crossed=True)
    assert fit(alone, max_epochs=9).global_step == 18
    both = CrossingRecorder("val", train="mean", levels=[0.9], stop_when_crossed=True)
    assert fit(both, max_epochs=9).global_step == 24
    assert both.crossings["updates"].tolist() == [24, 18]


@pytest.mark.parametrize("saved", [{}, {"save_on_train_epoch_end": False}])
def test_a_resumed_run_keeps_its_record(tmp_path, saved):
    whole, resumed = (CrossingRecorder("val", train="late") for _ in range(2))
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **saved)
    fit(whole, saver, max_epochs=3)
    fit(resumed, resume=tmp_path / "step=12.ckpt", max_epochs=3)
    assert resumed.points == whole.points

    done = CrossingRecorder("val", train="late", levels=[0.3], stop_when_crossed=True)
    assert fit(done, resume=tmp_path / "step=12.ckpt", max_epochs=3).global_step == 12
    with pytest.raises(MemlabError, match="starts at update 12, but the record ends at 0"):
        fit(CrossingRecorder("mean"), resume=tmp_path / "step=12.ckpt", max_epochs=3)
    with pytest.raises(MemlabError, match="starts at update 0, but the record ends at 18"):
        fit(whole, max_epochs=1)


def test_a_metric_that_is_never_logged_is_named_early_and_fails_the_fit(caplog):
    with pytest.raises(MemlabError, match=r"logged as 'val_acc'; the logged metrics are .*'val'"):
        fit(CrossingRecorder("val_acc"), max_epochs=2)
    assert "'val_acc'" in caplog.text


@pytest.mark.parametrize("value", [57.7, -1, float("nan")])
def test_a_metric_must_be_a_share(value):
    with pytest.raises(MemlabError, match=r"'val' is .* at update 6, and must be a share"):
        fit(CrossingRecorder("val"), model=Counter(lambda updates: value), max_epochs=1)


def test_percentages_are_read_as_such_from_the_first_small_one(caplog):
    model = Counter(lambda updates: {6: 0.6, 12: 40, 18: 90}.get(updates, 0))
    recorder = CrossingRecorder("val", levels=[0.5, 0.9], stop_when_crossed=True, percent=True)
    assert fit(recorder, model=model, max_epochs=9).global_step == 18
    assert recorder.points["val"] == pytest.approx({6: 0.006, 12: 0.4, 18: 0.9})
    assert recorder.crossings["updates"].tolist() == [18, 18] and "above 1" not in caplog.text

    fit(CrossingRecorder("val", percent=True), max_epochs=1)
    assert "no val value is above 1" in caplog.text
    with pytest.raises(MemlabError, match="pass percent=True"):
        fit(CrossingRecorder("val"), model=Counter(lambda updates: 40), max_epochs=1)


def test_saved_rows_and_lightnings_own_log_give_the_recorders_crossings(tmp_path):
    recorder = CrossingRecorder("val", train="late")
    logger = CSVLogger(tmp_path, name="n5k")
    fit(recorder, logger=logger, max_epochs=6, val_check_interval=4, accumulate_grad_batches=2)
    recorder.save(tmp_path / "run.csv", size="5k", seed=0)
    metrics = memlab.analyze(
        Path(logger.log_dir, "metrics.csv"),
        columns={"updates": "step", "val": "val", "train": "late"},
        place="n{size}/version_{seed}",
        offset=1,
    )
    for results in memlab.analyze(tmp_path / "run.csv"), metrics:
        assert results.crossings[["size", "seed"]].drop_duplicates().values.tolist() == [[5000, 0]]
        expected = recorder.crossings
        pd.testing.assert_frame_equal(results.crossings[expected.columns], expected)


@pytest.mark.parametrize(("kind", "name"), [(CSVLogger, "metrics.csv"), (TensorBoardLogger, "")])
def test_lightnings_loggers_are_read_by_step_and_by_epoch(tmp_path, kind, name):
    logger = kind(tmp_path, name="n60")
    fit(logger=logger, max_epochs=3)
    options = {"place": "n{size}/version_{seed}"}
    log = Path(logger.log_dir, name)
    by_step = read(log, columns={"train": "late"}, **options)
    by_epoch = read(log, columns={"epochs": "epoch", "train": "late"}, batch_size=10, **options)
    for curves in by_step, by_epoch:
        for split in "train", "val":
            assert curves.set_index("updates")[split].to_dict() == twentieths(6, 12, 18)
    moved = Path(logger.log_dir).rename(tmp_path / "moved")  # any loop could have written this
    (moved / "hparams.yaml").unlink(missing_ok=True)
    with pytest.raises(MemlabError, match="add offset=1 if Lightning wrote it"):
        read(moved / name, size=60, seed=0)


def test_under_accumulation_lightnings_step_needs_no_offset_between_updates(tmp_path):
    logger = CSVLogger(tmp_path)
    fit(logger=logger, max_epochs=1, val_check_interval=3, accumulate_grad_batches=2)
    log = Path(logger.log_dir, "metrics.csv")
    curves = read(log, columns={"updates": "step"}, size=6, seed=0, offset=1).dropna(subset="val")
    assert (curves["updates"] - (curves["val"] * 20).round()).tolist() == [1, 0]


def test_the_example_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("memlab.report.drawing.write_figures", lambda *_: {})
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "lightning_project.py"))
    summary = example["main"](tmp_path, sizes=(32, 512), seeds=(0, 1)).crossing_summary
    assert summary.query("split == 'val' and level == 0.9")["crossed"].tolist() == [0, 2]
