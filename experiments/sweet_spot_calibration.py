"""Runs the whole sweet-spot search on simulated curves whose truth is known.

python -m experiments.sweet_spot_calibration [--repetitions 100] [TRUTH ...]

The textbook's way is beside it: `dunnett_slowdown` is how often Dunnett's test shows a slowdown on
the paper's grid with five seeds, and `updates` is the search's cost over that grid's.
"""

import functools
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from experiments import calibration as grid
from experiments.arguments import chosen, print_row
from experiments.comparison_calibration import kept_noise
from memlab.analysis.contrasts import NEGLIGIBLE
from memlab.analysis.findings import Claim, Crossing, TrialTimes
from memlab.analysis.survival import Floats
from memlab.studies.sweet_spot.search import NARROW, Search

PAPER_SIZES = (200, 500, 1000, 2000, 3000, 4000, 5000, 10_000, 50_000, 100_000)
PAPER_SEEDS = 5


@dataclass(frozen=True, eq=False)
class Truth:
    """Times at the last of the paper's sizes, joined by straight lines on log-log axes."""

    val: Sequence[float]
    train: Sequence[float] = tuple(grid.FLAT)
    budget: float = 100_000
    noise: float | Sequence[float] = 0.15  # deviation of log time
    shared: float = 0.0  # the share of variance that a seed carries to every size
    interval: int = 100  # between evaluations
    tail_dof: float | None = None  # Student's t noise instead of normal
    never: float = 0.0  # the chance that a run never generalizes, at any size
    onset: float | None = None  # the logistic scale in ln N of a further such chance below 1.2k
    kept: bool = False  # noise drawn from the kept Needleman-Wunsch runs, in place of `noise`
    max_trials: int = 60
    all_claims: bool = False

    @property
    def sizes(self) -> tuple[int, ...]:
        """The sizes at which the times are given."""
        return PAPER_SIZES[-len(self.val) :]

    def along(self, values: ArrayLike, sizes: ArrayLike) -> Floats:
        """Interpolates values that are given at the last of the paper's sizes, or one for all."""
        points = np.log(np.broadcast_to(values, 10) if np.ndim(values) == 0 else values)
        return np.exp(np.interp(np.log(sizes), np.log(PAPER_SIZES[-len(points) :]), points))

    def ever(self, sizes: ArrayLike) -> Floats:
        """Returns the chance that a run would generalize if it went on long enough."""
        above = np.log(np.divide(sizes, 1200))
        return (1 - self.never) * special.expit(above / self.onset if self.onset else above + 99)

    def times(self, sizes: ArrayLike, train: bool = False) -> Floats:
        """Returns one over the mean speed, which the search compares, up to a common factor."""
        typical = self.along(self.train if train else self.val, sizes)
        speed = np.exp(self.along(self.noise, sizes) ** 2 / 2) / typical
        ever = 1 if train else self.ever(sizes)
        return 1 / (ever * speed + (1 - ever) / np.maximum(self.budget, typical))

    def medians(self, sizes: ArrayLike) -> Floats:
        """Returns the median validation crossing, counting the runs that never cross."""
        z = special.ndtri(np.minimum(0.5 / self.ever(sizes), 1))
        return self.along(self.val, sizes) * np.exp(self.along(self.noise, sizes) * z)

    def draw(self, rng: np.random.Generator) -> Callable[[int, int], TrialTimes]:
        """Returns one study's outcomes, as a function of size and seed."""
        common = functools.cache(lambda seed: rng.standard_normal(3))

        def crossing(time: float) -> Crossing:
            """Returns a time as it is seen: at the next evaluation, or censored."""
            seen = math.ceil(min(time, 2 * self.budget) / self.interval) * self.interval
            return Crossing(int(min(seen, self.budget)), seen > self.budget)

        @functools.cache
        def outcome(size: int, seed: int) -> TrialTimes:
            """Draws one trial."""
            of_run = rng.standard_t(self.tail_dof, 3) if self.tail_dof else rng.standard_normal(3)
            error = math.sqrt(1 - self.shared) * of_run + math.sqrt(self.shared) * common(seed)
            val, train, noise, ever = _at(self, size)
            if ever < 1 and special.ndtr(error[2]) > ever:
                val = math.inf
            factors = np.exp(noise * error[:2])
            if self.kept:
                pool = np.sort(kept_noise("crossings"))
                factors = pool[(special.ndtr(error[:2]) * (pool.size - 1e-9)).astype(int)]
            return TrialTimes(*map(crossing, factors * (val, train)), rose=val < 5 * self.budget)

        return outcome

    def run(self, outcome: Callable[[int, int], TrialTimes | None]) -> Search:
        """Follows a search through some outcomes."""
        search = Search(self.sizes[0], self.sizes[-1], self.interval)
        return search.follow(outcome, self.max_trials, self.all_claims)


@functools.cache
def _at(truth: Truth, size: int) -> list[float]:
    """Returns at one size the two typical times, the noise, and the chance of ever crossing."""
    curves = (truth.val, truth.train, truth.noise)
    return [*(float(truth.along(curve, size)) for curve in curves), float(truth.ever(size))]


def _kept_valley(slowdown: float, shared: float) -> Truth:
    """Returns the shape and the noise of the kept Needleman-Wunsch runs, with a given slowdown.

    Nothing crosses up to 500, there is a floor from 1k to 3k, and then the time rises steadily.
    """
    along_the_rise = np.log(np.divide(PAPER_SIZES[2:], 3000)) / math.log(PAPER_SIZES[-1] / 3000)
    times = 1400 * slowdown ** np.clip(along_the_rise, 0, 1)
    return Truth([1e6, 2e4, *times], [1400] * 10, 4000, 0.3, shared, kept=True)


_NEVER = [grid.NEVER] * 3
_PUBLISHED = Truth([*_NEVER, *grid.PUBLISHED_VAL], grid.PUBLISHED_TRAIN, 50_000)
_THEN_FLAT = Truth([*_NEVER, *grid.FLAT[3:]], budget=50_000)
_SHALLOW = Truth([*_NEVER, 30_000, 20_000, *[15_000] * 3, 17_000, 18_900], budget=50_000)
TRUTHS = {
    "published": _PUBLISHED,
    "published, 2k and up": Truth(grid.PUBLISHED_VAL),
    "published, budget 30k": replace(_PUBLISHED, budget=30_000),
    "published, noise 40%": replace(_PUBLISHED, noise=0.4),
    "published, 15% never cross": replace(_PUBLISHED, never=0.15),
    "published, fitted twice as soon at twice the size": replace(
        _PUBLISHED, train=[*[40_000] * 2, 20_000, *[10_000] * 7], max_trials=500, all_claims=True
    ),
    "shallow valley": _SHALLOW,
    "kept noise, valley of 2": _kept_valley(2, shared=0.5),
    "kept noise, valley of 1.5": _kept_valley(1.5, shared=0.5),
    "kept noise, valley of 1.5, no seed effect": _kept_valley(1.5, shared=0),
    "kept noise, valley of 1": _kept_valley(1, shared=0.5),
    "flat": Truth(grid.FLAT),
    "flat, largest x3 as noisy": Truth(grid.FLAT, noise=[*[0.15] * 9, 0.45]),
    "flat, budget 15k": Truth(grid.FLAT, budget=15_000),
    "falling, budget 25k": Truth(grid.FALLING, budget=25_000),
    "last slow, heavy tails": Truth(grid.LAST_SLOW, tail_dof=3),
    "three never cross, then flat": _THEN_FLAT,
    "three never cross, then flat, noise 40%, seed effect 50%": replace(
        _THEN_FLAT, noise=0.4, shared=0.5
    ),
    "three never cross, then flat, 15% never cross": replace(_THEN_FLAT, never=0.15),
    "three never cross, then flat, 500 trials": replace(
        _THEN_FLAT, max_trials=500, all_claims=True
    ),
    "three never cross, then falling": Truth([*_NEVER, *grid.FALLING[3:]], budget=50_000),
    "gradual onset, then flat": Truth(grid.FLAT, budget=50_000, onset=0.3),
    "gradual onset, then rising": Truth(grid.FLAT_THEN_RISING, budget=50_000, onset=0.3),
}


def score(truth: Truth, rng: np.random.Generator) -> dict[str, float]:
    """Runs one search, and returns its verdicts, whether each is wrong, and its cost.

    What does not apply is NaN.
    """
    outcome = truth.draw(rng)
    search = truth.run(outcome)
    findings = search.findings
    everywhere = np.union1d(np.geomspace(truth.sizes[0], truth.sizes[-1], 400), truth.sizes)
    medians, times = truth.medians(everywhere), truth.times(everywhere)
    _, least, most = findings.critical
    critical = everywhere[np.argmax(medians < truth.budget)]
    has_critical_size = critical > everywhere[0] and medians[0] > 1.01 * truth.budget

    def ratio(claim: Claim, train: bool = False) -> float:
        """Returns the true ratio of a claim's two times."""
        return float(truth.times(claim.slow, train) / truth.times(claim.fast, train))

    def is_wrong(claim: Claim | None, largest_ratio: float = 0, train: bool = False) -> bool:
        """Says whether a claim is falsely shown, or ruled out despite the `largest_ratio`."""
        if not claim:
            return False
        if claim.shown:
            return ratio(claim, train) < 1.001
        return claim.ruled_out and (largest_ratio or ratio(claim, train)) > NEGLIGIBLE

    def updates(trials: Sequence[tuple[int, int]]) -> int:
        """Returns the updates that some trials take in all."""
        return sum(max(outcome(*trial)[:2]).updates for trial in trials)

    main = findings.slowdown
    above, train = findings.optional_test("val"), findings.optional_test("train")
    low, high = findings.fastest_range or (0, math.inf)
    tried = np.array(sorted({size for size, _ in search.runs}))
    best = tried[truth.times(tried) <= 1.001 * truth.times(tried).min()]
    paper = [(size, seed) for size in truth.sizes for seed in range(PAPER_SEEDS)]
    paper_times = np.reshape([outcome(*trial).val.updates for trial in paper], (-1, PAPER_SEEDS))
    return {
        "true_slowdown": times[-1] / times.min(),
        "slowdown": bool(main and main.shown),
        "dunnett_slowdown": grid.textbook(paper_times)["dunnett_slowdown"],
        "none": bool(main and main.ruled_out and not main.shown),
        "false": is_wrong(main, times[-1] / times.min()),
        "covered": not main
        or main.effect.ratio_low <= 1.001 * ratio(main) <= 1.002 * main.effect.ratio_high,
        "fastest_covered": any(low <= size <= high for size in best),
        "critical_covered": least <= critical <= most if has_critical_size else math.nan,
        "critical_narrow": most <= NARROW * least if has_critical_size else math.nan,
        "above": bool(above and above.shown),
        "false_above": is_wrong(above),
        "earlier": bool(train and train.shown),
        "false_earlier": is_wrong(train, train=True),
        "updates": updates(search.trials) / updates(paper),
        "trials": len(search.trials),
    }


def measure(name: str, repetitions: int) -> dict[str, float]:
    """Returns the mean of each score over so many searches of one truth."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    scores = [score(TRUTHS[name], rng) for _ in range(repetitions)]
    return {key: float(np.mean([search[key] for search in scores])) for key in scores[0]}


def main() -> None:
    """Prints a row of CSV for each truth."""
    arguments = chosen(__doc__, TRUTHS, 100)
    for name in arguments.scenarios:
        rates = measure(name, arguments.repetitions)
        print_row(name, rates, heading=name == arguments.scenarios[0])


if __name__ == "__main__":
    main()
