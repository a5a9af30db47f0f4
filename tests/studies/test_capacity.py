"""The capacity study, the learning-rate search and the diagnosis, mostly on invented trials."""

import math
import random
import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import memlab
from memlab.analysis.separability import is_separable
from memlab.cli import main
from memlab.models.layers import Dropout
from memlab.models.specs import MLPSpec
from memlab.store.trial import TUNING_SEED, Trial
from memlab.training import rules
from tests.support import curves, fitting_up_to, invent, job_for, train

RATES = [3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 3.0]
TINY = (
    "model.hidden_size=4 task.length=3 task.vocabulary=4 protocol.batch_size=16 study.first_size=4 "
    "protocol.max_updates=60 protocol.eval_every=20 protocol.warmup_updates=5"
)


def ending(spec, limit, failure="budget"):
    """Fits up to `limit`; beyond it the loss grows."""
    loss = max(math.log(spec.size / limit), 0) / 10
    curve = {"updates": [100], "epochs": [1.0], "loss": [loss], "train": [float(not loss)]}
    return failure if loss else "fitted", curve


def noisy(spec, n50):
    share = random.Random(spec.seed).random()
    return ending(spec, n50 * (share / (1 - share)) ** 0.05)


def search_rate(find):
    job = job_for(f"study=capacity protocol.lr_search={RATES}".replace(", ", ","))
    return rules.search_rate(job.study, job.manifest, job.manifest.runs[0], find)


@settings(max_examples=60)
@given(st.integers(0, 8), st.integers(1, 5000), st.floats(1.05, 3))
def test_the_rate_search_finds_the_top_of_any_hill(best, limit, steepness):
    def find(spec):
        away = abs(RATES.index(spec.protocol["lr"]) - best)
        outcome, curve = ending(spec, limit / steepness**away)
        curve["updates"] = [100 + away]
        return Trial(spec, outcome, curve, 1, 1, None, 0, {})

    search = search_rate(find)
    assert search.chosen == RATES[best] and search.missing is None
    assert len({t.spec.name for t in search.trials}) == len(search.trials) < 40
    assert min(trial.spec.seed for trial in search.trials) == TUNING_SEED


def test_the_rate_search_goes_down_from_rates_that_diverge():
    def find(spec):
        outcome, curve = ending(spec, 100)
        return Trial(
            spec, "diverged" if spec.protocol["lr"] > 1e-3 else outcome, curve, 1, 1, None, 0, {}
        )

    assert search_rate(find).chosen <= 1e-3


def test_capacity_recovers_an_invented_truth_and_what_twice_the_budget_gains(tmp_path):
    def truth(spec):
        suited = 1 if spec.protocol["lr"] == 0.1 else 0.5
        return noisy(spec, 300 * suited * (spec.protocol["max_updates"] / 10_000) ** 0.5)

    invent("study=capacity seed=[0,1]", tmp_path, truth)
    results = memlab.load(tmp_path)
    (row,) = results.capacity.to_dict("records")
    assert 250 < row["n50_low"] < 300 < row["n50_high"] < 350 and row["protocol.lr"] == 0.1
    assert 1 < row["doubling_low"] < 2**0.5 < row["doubling_high"]
    assert row["set_by"] == "budget" and "twice the budget" in row["warning"]
    assert f"95% CI {row['doubling_low']:.2f} to {row['doubling_high']:.2f}" in row["warning"]
    assert row["bits_per_parameter"] == pytest.approx(row["n50"] * 33.219 / 1000, rel=1e-4)

    trials = results.trials
    assert trials["seed"].is_unique and not set(trials["seed"]) & set(results.lr_search["seed"])
    assert set(trials.query("doubled")["protocol.max_updates"]) == {20_000}
    assert row["trials"] == len(trials.query("not doubled")) and trials["size"].max() > 7 * 270


def test_asking_for_more_trials_keeps_those_near_the_transition(tmp_path):
    plain = "study=capacity protocol.lr=0.1 protocol.double_budget=false study.overload=null"
    invent(f"{plain} study.trials=8", tmp_path, lambda spec: noisy(spec, 100))
    (trace,) = job_for(f"{plain} study.trials=12", tmp_path).traces()
    assert len(trace.trials) == len(list(tmp_path.glob("trials/*"))) and trace.missing


@pytest.mark.parametrize(("limit", "side"), [(10**9, "n50_high"), (0.5, "n50_low")])
@pytest.mark.slow
def test_a_capacity_outside_the_sizes_allowed_is_left_open(limit, side, tmp_path, capsys):
    invent("study=capacity study.max_size=100", tmp_path, lambda spec: ending(spec, limit))
    row = memlab.load(tmp_path).capacity.iloc[0]
    assert math.isnan(row["n50"]) and row[side] in (0, math.inf)
    assert main(["report", str(tmp_path)]) == 0 and "N50 is not known" in capsys.readouterr().out


@pytest.mark.slow
def test_a_scaling_law_is_fitted_to_each_family(tmp_path, capsys):
    def truth(spec):
        model = spec.recipe["model"]
        return noisy(spec, 10 * model["hidden_size"] ** (1 / model["num_layers"]))

    swept = "study=capacity protocol.lr=0.1 model.num_layers=1,2 model.hidden_size=10,30,100,300"
    invent(swept, tmp_path, truth, parameters=lambda spec: spec.recipe["model"]["hidden_size"])
    assert main(["report", str(tmp_path)]) == 0 and "to the power" in capsys.readouterr().out
    laws = memlab.load(tmp_path).scaling.query("measure == 'n50'")
    assert laws["model.hidden_size"].isna().all() and laws["models"].tolist() == [4, 4]
    for law in laws.to_dict("records"):
        assert law["exponent_low"] < 1 / law["model.num_layers"] < law["exponent_high"]
        assert law["exponent_high"] - law["exponent_low"] < 0.2
    drawn = {path.stem for path in tmp_path.glob("figures/*.png")}
    assert drawn == {
        "by_settings",
        "capacity",
        "capacity_trials",
        "bits_stored",
        "scaling",
        "comparisons",
    }


def test_a_scaling_law_counts_a_model_once_and_never_mixes_revisions(tmp_path, monkeypatch):
    def add(models):
        invent(
            f"study=capacity protocol.lr=0.1 protocol.double_budget=false study.trials=8 {models}",
            tmp_path,
            lambda spec: noisy(spec, spec.recipe["model"]["hidden_size"]),
            parameters=lambda spec: spec.recipe["model"]["hidden_size"],
        )

    add("model.hidden_size=20,49,100")
    add("model.budget=10k")  # 49 wide
    monkeypatch.setattr(MLPSpec, "revision", 2)
    add("model.hidden_size=20,30,40,50")
    assert sorted(memlab.load(tmp_path).scaling.query("measure == 'n50'")["models"]) == [3, 4]


@pytest.mark.parametrize(
    ("overrides", "failure", "limit", "set_by", "words"),
    [
        ("", "plateau", 20, "plateau", "plateau rule stopped N=21"),
        ("", "budget", 20, "budget", "N=21 used up its budget"),
        ("", "plateau", 64, "plateau last_batch", "N=65 ends each epoch on a batch of 1"),
        ("", "diverged", 20, "diverged", "N=21 diverged"),
        ("protocol=converged", "budget", 64, "", ""),
        ("study.max_size=8", "budget", 20, "", ""),
    ],
)
def test_each_threshold_says_what_set_it(overrides, failure, limit, set_by, words, tmp_path):
    invent(overrides, tmp_path, lambda spec: ending(spec, limit, failure))
    results = memlab.load(tmp_path)
    row, failed = results.thresholds.iloc[0], results.trials.query("outcome != 'fitted' & ~doubled")
    assert (
        row["set_by"] == set_by and words in row["warning"] and bool(words) == bool(row["warning"])
    )
    assert row[f"failed_{failure}"] == len(failed)


def test_seeds_share_one_rate_search_and_a_trial_is_the_same_with_its_rate_given(tmp_path):
    job = job_for(f"{TINY} protocol=converged seed=[0,1,2]", tmp_path)
    finished = set()

    def heartbeat(study):
        assert len({slot.spec.name for slot in study.slots}) == len(study.slots)
        finished.add(study.finished_runs)
        return True

    trials = train(f"{TINY} protocol=converged seed=[0,1,2]", tmp_path, heartbeat)
    traces, lr = job.traces(), trials[0].spec.protocol["lr"]
    assert max(finished) == 3 and all(t.doubled and t.tuning == traces[0].tuning for t in traces)
    given = f"{TINY} protocol=converged seed=1 protocol.lr={lr} protocol.double_budget=false"
    assert curves(train(given, tmp_path / "given")) == curves(traces[1].trials)
    assert curves(train(f"{given} protocol.max_updates=120", tmp_path / "twice")) == curves(
        traces[1].doubled
    )


def test_raw_bits_are_entropy_less_code_length(tmp_path):
    trials = train(
        f"{TINY} study=capacity study.trials=4 protocol.lr=0.1 save_weights=true", tmp_path
    )
    table = memlab.load(tmp_path).trials.set_index("trial")
    job = job_for(f"{TINY} study=capacity", tmp_path)

    for trial in trials:
        model, data = (
            job.model.build(job.shape),
            job.task.training_set(trial.spec.seed, trial.spec.size),
        )
        model.load_state_dict(torch.load(job.store.weights_path(trial.spec.name)))
        inputs, targets = (torch.tensor(array).long() for array in (data.inputs, data.targets))
        chances = model(inputs, targets, Dropout()).softmax(2).gather(2, targets[..., None])
        expected = math.log2(math.perm(64, trial.spec.size)) + chances.log2().sum().item()
        assert table.at[trial.spec.name, "bits_raw"] == pytest.approx(expected, abs=1e-2)
        assert table.at[trial.spec.name, "bits_stored"] >= expected - 1.01  # a bit says "as it is"
    means = table.query("~doubled").groupby("size")["bits_stored"].mean()
    assert np.isclose(memlab.load(tmp_path).bits["peak_bits"].item(), means.max())


def test_converged_turns_dropout_off():
    assert job_for("model=transformer").model.dropout == 0.1
    for chosen in ("protocol=converged", "study=capacity"):
        assert job_for(f"model=transformer {chosen}").model.dropout == 0
    assert job_for("model=transformer study=capacity protocol=memorization").model.dropout == 0.1


@pytest.mark.parametrize(("most_fitted", "is_advised"), [(1000, False), (9, True)])
def test_more_training_is_advised_only_if_a_separable_set_was_not_fitted(
    most_fitted, is_advised, tmp_path
):
    words = "task=gaussian task.dimension=4 task.classes=2 model.num_layers=0 study=capacity"
    words += " protocol.lr=0.1 study.trials=14 study.overload=null"
    task = job_for(words).task

    def curve_for(spec):
        examples = task.draw(spec.seed, spec.size)
        separable = is_separable(task.vectors.values[examples.inputs[:, 0]], examples.targets)
        return ending(spec, most_fitted if separable else 0.5)

    invent(words, tmp_path, curve_for)
    results = memlab.load(tmp_path)
    summary, (row,) = results.summary(), results.capacity.itertuples()
    assert (results.cover["fitted"] < results.cover["separable"]).any() == is_advised
    assert row.doubling_verdict == "undecided" and "Cover's theorem" in summary.findings[1]
    assert bool(summary.next_steps) == ("Twice the budget" in str(summary)) == is_advised
    assert is_advised or row.set_by == ""


def test_a_sweeps_answer_is_its_scaling_law_and_its_table_has_each_n50(tmp_path):
    def width(spec):
        return spec.recipe["model"]["hidden_size"]

    words = "study=capacity protocol.lr=0.1 protocol.double_budget=false study.trials=8"
    fits = fitting_up_to(lambda spec: 10 * width(spec))
    invent(f"{words} model.hidden_size=10,40,160", tmp_path, fits, parameters=width)
    results = memlab.load(tmp_path)
    summary = results.summary()
    assert summary.findings[0].startswith("N50 grows as the parameters to the power 1.0")
    rows = results.capacity.sort_values("parameters").itertuples()
    assert [row[1:3] for row in summary.displays[0].rows] == [
        [f"{row.n50:,.0f} ({row.n50_low:,.0f} to {row.n50_high:,.0f})", str(row.parameters)]
        for row in rows
    ]


ONE_ROW = {
    "threshold": "study=threshold study.max_size=1",
    "capacity": "study=capacity protocol.lr=0.1 study.first_size=1 study.max_size=1 study.trials=2",
    "bits": "study=bits protocol.lr=0.1 size=1",
}


@pytest.mark.parametrize(
    "ended",
    [
        "nothing",
        "one trial",
        *(pytest.param(outcome, marks=pytest.mark.slow) for outcome in ("budget", "diverged")),
    ],
)
@pytest.mark.parametrize("study", ONE_ROW)
def test_empty_and_one_row_tables_give_an_answer_and_figures(study, ended, tmp_path):
    allowed = {"nothing": 0, "one trial": 1}.get(ended, math.inf)

    def curve_for(spec):
        outcome = "fitted" if ended == "one trial" else ended
        curve = {"updates": [1], "epochs": [1], "train": [float(outcome == "fitted")]}
        return outcome, curve | {"loss": [None if ended == "diverged" else 0.1]}

    def skip(spec):
        return len(list(tmp_path.glob("trials/*"))) >= allowed

    invent(ONE_ROW[study], tmp_path, curve_for, skip)
    results = memlab.load(tmp_path)
    summary = results.summary()
    assert 1 <= len(summary.findings) <= 3 and not re.search(r"(?i)\bnan\b", str(summary))
    if ended == "nothing":
        assert summary.findings == ["There is no result yet."] and not results.figures()
    else:
        assert results.figures() and summary.displays
