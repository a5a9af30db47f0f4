"""Metrics, callbacks, the profiler and kept models."""

import copy
import pickle
import sys
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure
from torch.nn import functional as F

import memlab
from memlab.cli import main
from memlab.errors import SettingError, StoreError
from tests.support import CROSSING, SEARCH, count_updates, curves, job_for, stop_after, train

ONE = f"{CROSSING} size=150 model.dropout=0.1"
STOCK = "lightning.pytorch.callbacks"
OWN = """
import torch
from lightning import Callback
import memlab

def constant(model, inputs, targets):
    return 1

def vandal(model, inputs, targets):
    for parameter in model.parameters():
        parameter.data.normal_()
    inputs.zero_(), targets.zero_(), model.train(), torch.set_grad_enabled(False)
    return {"drawn": torch.rand(()), "infinite": float("inf")}

def curvature(model, inputs, targets):
    loss = model(inputs, targets).square().mean()
    (gradient,) = torch.autograd.grad(loss, model.head.weight, create_graph=True)
    return torch.autograd.grad(gradient.sum(), model.head.weight)[0].norm()

def loss(model, inputs, targets):
    return 0

def vector(model, inputs, targets):
    return inputs

class Watch(Callback):
    seen, steps = [], []

    def __init__(self, tag):
        self.tag = tag

    def on_train_batch_end(self, trainer, pl_module, *_):
        self.steps.append(trainer.global_step)
        for trial in memlab.live_trials(pl_module):
            model = trial.model
            bias = model.head.bias.tolist()
            self.seen.append((self.tag, trial.seed, trial.updates, trial.curve["loss"][-1], bias))
            model.head.bias.data.zero_()

class Clips(Callback):
    def on_before_optimizer_step(self, *_):
        pass

class Validates(Callback):
    def on_validation_end(self, *_):
        pass
"""


@pytest.fixture(autouse=True)
def own_file(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("probes.py").write_text(f"{OWN}# {tmp_path}")
    job_for.cache_clear()


def run(overrides, out="out"):
    return memlab.run([*overrides.split(), "logger=none", "workers=1", f"out={out}"])


def as_tensors(examples):
    return torch.tensor(examples.inputs).long(), torch.tensor(examples.targets).long()


def test_metrics_agree_with_the_kept_model_and_change_nothing(tmp_path):
    (plain,) = train(ONE, tmp_path / "plain")
    metrics = "metrics=[val_loss,weight_norm,matrix_norm,probes.vandal,probes.curvature]"
    results = run(f"{ONE} {metrics} save_weights=true")
    (row,), last = results.trials.itertuples(), results.curves.iloc[-1]
    assert row.trial == plain.spec.name and results.curves["loss"].tolist() == plain.curve["loss"]
    model, (inputs, targets) = results.model(row), as_tensors(job_for(ONE).task.validation_set())
    logits = model(inputs, targets)
    loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
    norm = torch.cat([parameter.flatten() for parameter in model.parameters()]).norm()
    assert [last["val_loss"], last["weight_norm"]] == pytest.approx(
        [loss.item(), norm.item()], 1e-4
    )
    matrices = torch.cat([p.flatten() for p in model.parameters() if p.ndim == 2])
    assert last["matrix_norm"] == pytest.approx(matrices.norm().item(), 1e-4)
    assert (
        last["curvature"] > 0 and 0 < last["drawn"] < 1 and results.curves["infinite"].isna().all()
    )
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(twin(inputs=inputs, targets=targets), logits)
    figures = results.figures()
    assert all(isinstance(figure, Figure) for figure in figures.values())
    titles = {axes.get_title() for axes in figures["metrics"].axes}
    assert titles == {"val_loss", "weight_norm", "matrix_norm", "drawn", "curvature"}


@pytest.mark.slow
def test_a_trial_is_trained_again_only_for_a_metric_that_it_lacks(monkeypatch):
    counts = count_updates(monkeypatch)

    def trains(metrics):
        counts.clear()
        results = run(f"{ONE} metrics=[{metrics}]")
        return bool(counts), results.curves

    assert trains("")[0] and trains("probes.constant")[0] and trains("val_loss")[0]
    assert not trains("")[0] and not trains("probes.constant,val_loss")[0]
    Path("probes.py").write_text(OWN.replace("return 1", "return 2"))
    retrained, table = trains("probes.constant")
    assert retrained and set(table["constant"]) == {2} and table["val_loss"].notna().all()


@pytest.mark.parametrize(
    ("before", "after"), [("", "val_loss"), ("val_loss", ""), ("val_loss",) * 2]
)
def test_a_resumed_trial_has_whole_columns(before, after, tmp_path):
    train(f"{ONE} metrics=[{before}]", tmp_path, stop_after(2))
    resumed, whole = (train(f"{ONE} metrics=[{after}]", tmp_path / p) for p in ("", "whole"))
    assert curves(resumed) == curves(whole) and resumed[0].metrics == whole[0].metrics


def test_a_search_with_a_metric_gets_curves():
    results = run(f"{SEARCH} study.max_size=4 metrics=[weight_norm]")
    last = results.curves.groupby("trial").last()
    assert set(last.index) == set(results.trials["trial"]) and (last["weight_norm"] > 0).all()


@pytest.mark.slow
def test_the_weights_kept_at_each_crossing_score_what_the_curve_says():
    overrides = f"{ONE} study.levels=[0.05,0.15,1] protocol.max_updates=80"
    run(overrides)
    results = run(f"{overrides} save_weights=crossings")
    (name,), crossed = results.trials["trial"], results.crossings.query("not censored")
    inputs, targets = as_tensors(job_for(ONE).task.validation_set())
    assert crossed["updates"].nunique() > 1
    for updates in crossed["updates"]:
        right = results.model(name, updates)(inputs, targets).argmax(-1) == targets
        assert right.all(1).double().mean() == results.curves.set_index("updates")["val"][updates]
    with pytest.raises(StoreError, match="no weights at update 11, only at"):
        results.model(name, 11)
    with pytest.raises(SettingError, match="one row"):
        results.model(results.trials)


def test_a_callback_sees_every_evaluation_of_every_live_trial(tmp_path):
    overrides = f"{ONE} seed=[0,1] save_weights=true"
    results = run(f"{overrides} +callbacks.mine._target_=probes.Watch +callbacks.mine.tag=x")
    seen, table = sys.modules["probes"].Watch.seen, results.curves
    wanted = [("x", *row) for row in table[["seed", "updates", "loss"]].itertuples(index=False)]
    assert sys.modules["probes"].Watch.steps == [1, 2, 3, 4, 5]
    assert sorted(row[:4] for row in seen) == wanted
    assert max(seen)[4] == results.model(results.trials.iloc[1]).head.bias.tolist()
    unwatched = train(overrides, tmp_path / "unwatched")
    assert table["loss"].tolist() == [loss for trial in unwatched for loss in trial.curve["loss"]]


@pytest.mark.slow
def test_the_timer_stops_a_job_and_the_same_command_carries_on(tmp_path, caplog):
    timed = f"{ONE} callbacks=timer callbacks.timer.duration.minutes=1e-7 profiler=simple"
    assert len(run(timed).unfinished) == 1 and "a callback stopped 1 job" in caplog.text
    assert "training_step" in next(Path("out/profiles").glob("*.txt")).read_text()
    for _ in range(4):
        results = run(timed)
    assert results.curves["loss"].tolist() == train(ONE, tmp_path / "whole")[0].curve["loss"]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (f"+callbacks.x._target_={STOCK}.ModelCheckpoint", "use save_weights"),
        (f"+callbacks.x._target_={STOCK}.EarlyStopping", "every trial in the stack"),
        (f"+callbacks.x._target_={STOCK}.LearningRateMonitor", "no optimizer"),
        (f"+callbacks.x._target_={STOCK}.StochasticWeightAveraging", "as one model"),
        ("+callbacks.x._target_=memlab.CrossingRecorder", "study=crossing"),
        ("+callbacks.x._target_=probes.Clips", "on_before_optimizer_step is never called"),
        ("+callbacks.x._target_=probes.Validates", "on_validation_end is never called"),
        ("+callbacks.x._target_=probes.Watch", "building it failed"),
        ("+callbacks.x._target_=probes.constant", "subclass of lightning.Callback"),
        ("callbacks=[timer,device_stats]", "needs a logger"),
        ("callbacks=timr", "did you mean timer"),
        ("metrics=[val_los]", "did you mean val_loss"),
        ("metrics=[val_loss]", "no validation set"),
        ("metrics=[probes.nothing]", "metrics=probes.nothing: importing it failed"),
        ("metrics=[probes.loss]", "'loss' needs a name of its own"),
        ("metrics=[probes.vector]", "metrics=probes.vector: calling it failed"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(words, reason, capsys):
    assert main([*SEARCH.split(), words, "logger=none", "out=out"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert reason in line and not Path("out").exists()
