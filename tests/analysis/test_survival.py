import math

import numpy as np
import pytest

from memlab.analysis.survival import Flags, Floats, median, median_range, restricted_mean

pytestmark = pytest.mark.filterwarnings("error")


def runs(text: str) -> tuple[Floats, Flags]:
    """Times in the textbook notation, where + marks a censored one."""
    words = text.split()
    times = np.array([float(word.rstrip("+")) for word in words])
    return times, np.array([word.endswith("+") for word in words], dtype=bool)


# Weeks of remission: Freireich et al. (1963), Blood 21, 699-716.
SIX_MP = runs("6 6 6 6+ 7 9+ 10 10+ 11+ 13 16 17+ 19+ 20+ 22 23 25+ 32+ 32+ 34+ 35+")
PLACEBO = runs("1 1 2 2 3 4 4 5 5 8 8 8 8 11 11 12 12 15 17 22 23")
# The aml data of R's survival package, from Miller (1981), Survival Analysis.
MAINTAINED = runs("9 13 13+ 18 23 28+ 31 34 45+ 48 161+")
NONMAINTAINED = runs("5 5 8 8 12 16+ 23 27 30 33 43 45")


def test_freireich() -> None:
    assert median(*SIX_MP) == 23
    assert median(*PLACEBO) == 8
    assert restricted_mean(*SIX_MP, 35) == pytest.approx(23.29, abs=0.005)
    assert restricted_mean(*PLACEBO, 35) == pytest.approx(PLACEBO[0].mean())


def test_aml_matches_r_survfit() -> None:
    assert median(*MAINTAINED) == 31
    assert median(*NONMAINTAINED) == 23
    assert restricted_mean(*MAINTAINED, 161) == pytest.approx(52.6454545454545)
    assert restricted_mean(*NONMAINTAINED, 161) == pytest.approx(22.7083333333333)


@pytest.mark.parametrize("budget_at_half", [False, True])
def test_exactly_half_is_reached_despite_rounding(budget_at_half: bool) -> None:
    for half in range(1, 100):
        times = np.arange(1, 2 * half + 1)
        assert median(times, (times > half) & budget_at_half) == half


@pytest.mark.parametrize("text", ["", "5+", "5+ 5+", "1 2 5+ 5+ 5+"])
def test_median_not_reached(text: str) -> None:
    assert math.isnan(median(*runs(text)))
    assert np.isnan(median_range(*runs(text))).all()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("250 1200", (250, 1200)),
        ("250 1200+", (250, math.inf)),
        ("250 250", (250, 250)),
        ("1 2 3", (2, 2)),
        ("1 2 3+ 9", (2, 9)),
    ],
)
def test_both_ends_of_a_median(text: str, expected: tuple[float, float]) -> None:
    assert median_range(*runs(text)) == expected


def test_a_run_censored_at_a_crossing_time_was_still_at_risk() -> None:
    assert math.isnan(median(*runs("5 5+ 5+")))
    assert median(*runs("5 4+ 4+")) == 5


@pytest.mark.parametrize("horizon", [0, 50, 100, 250, 500])
def test_restricted_mean_under_one_budget_is_the_mean_of_capped_times(horizon: int) -> None:
    times, censored = runs("100 200 400 500+ 500+")
    expected = np.minimum(times, horizon).mean()
    assert restricted_mean(times, censored, horizon) == pytest.approx(expected)


def test_restricted_mean_does_not_extrapolate() -> None:
    assert restricted_mean(*runs("5+ 5+"), 5) == 5
    assert math.isnan(restricted_mean(*runs("1 5+"), 6))
    assert math.isnan(restricted_mean(*runs(""), 6))


@pytest.mark.parametrize(
    ("updates", "censored"),
    [([1, 2], [True]), ([math.nan], [True]), ([-1], [False]), ([1], ["False"]), ([1], [math.nan])],
)
def test_bad_runs_are_refused(updates: list[float], censored: list[bool]) -> None:
    with pytest.raises(ValueError, match="must"):
        median(updates, censored)


@pytest.mark.parametrize("horizon", [-1, math.inf, math.nan])
def test_bad_horizons_are_refused(horizon: float) -> None:
    with pytest.raises(ValueError, match="horizon"):
        restricted_mean(*PLACEBO, horizon)
