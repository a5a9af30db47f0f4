import dataclasses
import math
import random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import memlab
from memlab.answers.overview import overviews
from memlab.store.trial import Run, Trial
from memlab.studies.fitting import on_plateau
from memlab.studies.threshold.tables import search_result
from memlab.training import rules
from tests.support import fitting_up_to, invent, job_for


def search(outcome, **settings):
    job = job_for("")

    def find(spec):
        return Trial(spec, outcome(spec), {}, 1, 1, None, 0, {})

    study = dataclasses.replace(job.study, **settings)
    trials = study.search(job.manifest.recipe, Run(0, None), find).trials
    return [trial.spec.size for trial in trials], search_result(trials)


def up_to(truth):
    return lambda spec: "fitted" if spec.size <= truth else "plateau"


def test_it_doubles_then_bisects():
    sizes, result = search(up_to(11))
    assert sizes == [1, 2, 4, 8, 16, 12, 10, 11]
    assert result == {
        "threshold": 11,
        "first_failure": 12,
        "lower_bound": False,
    }


@given(
    truth=st.integers(0, 5000),
    first=st.integers(1, 300),
    extra=st.integers(0, 6000),
    resolution=st.integers(1, 40),
)
def test_a_monotone_truth_is_bracketed_to_the_resolution(truth, first, extra, resolution):
    largest = first + extra
    sizes, result = search(up_to(truth), first_size=first, max_size=largest, resolution=resolution)
    assert sizes[0] == first and max(sizes) <= largest and len(sizes) <= 2 * math.log2(largest) + 2
    if truth >= largest:
        assert (result["threshold"], result["first_failure"], result["lower_bound"]) == (
            largest,
            None,
            True,
        )
    else:
        assert (
            result["threshold"]
            <= truth
            < result["first_failure"]
            <= result["threshold"] + resolution
        )


@given(seed=st.integers(), chance=st.floats(0, 1), first=st.integers(1, 50))
def test_any_truth_ends_on_a_fitted_size_beside_a_failed_one(seed, chance, first):
    def fits(size):
        return random.Random(f"{seed} {size}").random() < chance

    sizes, result = search(
        lambda s: "fitted" if fits(s.size) else "diverged", first_size=first, max_size=999
    )
    assert len(set(sizes)) == len(sizes)
    assert result["threshold"] == max(filter(fits, sizes), default=0)
    if not result["lower_bound"]:
        assert result["first_failure"] == result["threshold"] + 1 and not fits(
            result["first_failure"]
        )


def test_a_capped_probe_fails_unless_its_rerun_settles_it():
    def outcome(spec):
        if spec.size > 6:
            return "plateau"
        return "fitted" if spec.size <= 4 or spec.protocol["max_epochs"] == 2000 else "budget"

    _, capped = search(outcome)
    sizes, rerun = search(outcome, rerun_epochs=2000)
    assert (capped["threshold"], rerun["threshold"]) == (4, 6)
    assert sizes == [1, 2, 4, 8, 6, 6, 7]
    assert search(outcome, rerun_epochs=1000)[1]["threshold"] == 4


@pytest.mark.parametrize(
    ("losses", "train", "expected"),
    [
        ([1.0, 1.0, 1.0], 0.9, None),
        ([1.0, 1.1, 1.05, 1.01], 0.9, "plateau"),
        ([1.0, 0.99992, 0.99984, 0.99976], 0.9, "plateau"),  # the best moves on tiny gains
        ([1.0, 1.1, 0.9, 1.0, 1.0], 0.9, None),
        ([1.0, 1.0, 1.0, 1.0], 1.0, "fitted"),
        ([6.0, 5.0, 4.0, 3.0, 2.0, 1.0], 0.9, "budget"),
        ([1.0, None], 0.0, "diverged"),
    ],
)
def test_the_verdict_after_an_epoch(losses, train, expected):
    job, curve = job_for(""), {"loss": losses, "train": [train], "updates": [len(losses)]}
    assert rules.outcome(job.study, curve, job.protocol, budget=6) == expected


def test_fit_accuracy_sets_what_counts_as_fitted():
    job, curve = job_for("study.fit_accuracy=0.9"), {"loss": [1], "train": [9 / 10], "updates": [1]}
    assert rules.outcome(job.study, curve, job.protocol, budget=6) == "fitted"


@pytest.mark.slow
def test_the_plateau_rule_is_hugging_faces():
    transformers = pytest.importorskip("transformers")
    rng = random.Random(0)
    for _ in range(300):
        theirs = transformers.EarlyStoppingCallback(3, 1e-4)
        state, losses = SimpleNamespace(best_metric=None), [1.0]
        while theirs.early_stopping_patience_counter < 3:
            losses.append(losses[-1] + rng.gauss(-1.5e-4, 2e-4))
            theirs.check_metric_value(
                SimpleNamespace(greater_is_better=False), state, None, losses[-1]
            )
            state.best_metric = min(losses[1:])
            assert on_plateau(losses[1:], 3, 1e-4) == (theirs.early_stopping_patience_counter >= 3)


def test_the_first_presets_answer_names_the_most_and_the_recipe_beside_the_papers_table(tmp_path):
    limits = {0: 270, 1: 540, 2: 460}
    fits = fitting_up_to(lambda spec: limits[spec.recipe["model"]["num_layers"]] + 2 * spec.seed)
    invent("+sweep=mlp_10k model.num_layers=0,1,2 seed=[0,1,2]", tmp_path, fits)
    summary = memlab.load(tmp_path).summary()
    first, comparison, recipe = summary.findings
    assert first == (
        "Under the paper's recipe, the most that a model memorizes is 542 examples "
        "(95% CI 537 to 547), or 18 bits a parameter, with num_layers=1."
    )
    assert "num_layers=1 is best" in comparison and "so more may fit" in recipe
    table = summary.displays[0]
    assert table.headings[2:] == ["parameters", "bits a parameter", "published mean"]
    assert table.rows[1] == ["1", "542 (537 to 547)", "1,000", "18", "467"]
    assert table.best == {(1, 1)}


@pytest.mark.parametrize("limits", [(1, 20, 3), (0, 0, 1), (0, 0, 0), (1, 60, 60)])
def test_the_mean_is_the_tables_and_its_limits_are_possible_thresholds(limits, tmp_path):
    fits = fitting_up_to(lambda spec: limits[spec.seed])
    invent("seed=[0,1,2] task.length=3 task.vocabulary=4", tmp_path, fits)  # 64 inputs in all
    results = memlab.load(tmp_path)
    (overview,) = overviews(results, results.measures())
    (cell,) = overview.cells
    assert cell.value == pytest.approx(sum(limits) / 3)
    if any(limits):
        assert 0 < cell.low <= cell.value <= cell.high <= 64
    else:
        assert "memorizes 0 examples, or" in results.summary().findings[0]


def test_a_coarse_search_that_fitted_nothing_claims_nothing(tmp_path):
    invent("study.first_size=100 study.resolution=1e6", tmp_path, fitting_up_to(lambda spec: 50))
    summary = memlab.load(tmp_path).summary()
    assert summary.displays[0].rows[0][0] == "at least 0"
    assert "study.resolution" in summary.warnings[0]
