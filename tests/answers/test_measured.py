"""Scores as a study may give them: zeros, coarse times, diverged and unfinished runs."""

import pytest

import memlab
from memlab import AtLeast, Measure
from memlab.answers.measured import per_trial
from memlab.answers.overview import overviews
from memlab.errors import SettingError
from tests.support import invent

TWO_RATES = "study=final size=50 seed=[0,1,2] study.measure=loss protocol.lr=0.01,10"


def sweep(out, diverges=lambda spec: False, **options):
    def curve_for(spec):
        loss = 0.5 + spec.seed / 100 if spec.protocol["lr"] < 1 else 0.01
        losses = [2.0, None if diverges(spec) else loss]
        curve = {"updates": [100, 200], "epochs": [1, 2], "loss": losses, "train": [0.0, 0.5]}
        return "diverged" if diverges(spec) else "budget", curve

    invent(TWO_RATES, out, curve_for, **options)
    return memlab.load(out)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("sweep"))


def cell_of(results, measure, by_seed):
    measured = per_trial(results, lambda job, trial: {measure: by_seed[trial.spec.seed]})
    return overviews(results, measured)[0].cells[0]


@pytest.mark.parametrize(("counts", "mean"), [([0, 0, 0], 0), ([0, 0, 1], 1 / 3), ([0, 1, 2], 1)])
def test_a_mean_of_counts_with_zeros_is_the_plain_mean(results, counts, mean):
    cell = cell_of(results, Measure("n", "count"), counts)
    assert cell.value == pytest.approx(mean) and 0 <= cell.low <= mean <= cell.high


def test_a_time_is_known_no_better_than_its_evaluations_are_spaced(results):
    time = Measure("t", "time")
    read, interpolated = (cell_of(results, time, [value] * 3) for value in (200, 150))
    assert read.high - read.low > 50 and interpolated.high - interpolated.low < 5


def test_one_time_of_zero_does_not_stand_for_the_others(results):
    assert cell_of(results, Measure("t", "time"), [0, 440, 450]).in_a_table() == "440"


@pytest.mark.parametrize(
    ("kind", "value"), [("accuracy", 97), ("loss", -1), ("accuracy", AtLeast(1))]
)
def test_a_value_that_its_kind_rules_out_is_refused_by_name(results, kind, value):
    with pytest.raises(SettingError, match=r"^mine: "):
        cell_of(results, Measure("mine", kind), [value] * 3)


@pytest.mark.parametrize("seeds", [{0}, {0, 1, 2}])
def test_a_setting_that_diverges_keeps_its_row_and_does_not_win(seeds, tmp_path):
    summary = sweep(tmp_path, lambda s: s.protocol["lr"] == 10 and s.seed in seeds).summary()
    rate, loss, diverged = summary.displays[0].rows[1]
    assert (rate, diverged) == ("10", f"{len(seeds)} of 3") and loss.startswith("at least")
    assert "lr=10 is better" not in str(summary.findings) and "(lr=10)" in summary.warnings[0]


def test_an_unfinished_sweep_says_which_setting_its_result_is_of(tmp_path):
    summary = sweep(tmp_path, skip=lambda spec: spec.protocol["lr"] == 10).summary()
    assert summary.findings[0].startswith("For lr=0.01, after 200 updates, training loss is 0.510")
    assert summary.displays[0].headings[0] == "lr"
