"""Runs the whole sweet-spot search on simulated curves whose truth is known.

python -m experiments.sweet_spot_calibration [--repetitions 400] [TRUTH ...]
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
from memlab.analysis.effects import NEGLIGIBLE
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
        return PAPER_SIZES[-len(self.val) :]

    def along(self, values: ArrayLike, sizes: ArrayLike) -> Floats:
        points = np.log(np.broadcast_to(values, 10) if np.ndim(values) == 0 else values)
        return np.exp(np.interp(np.log(sizes), np.log(PAPER_SIZES[-len(points) :]), points))

    def ever(self, sizes: ArrayLike) -> Floats:
        """The chance that a run would generalize if it went on long enough."""
        above = np.log(np.divide(sizes, 1200))
        return (1 - self.never) * special.expit(above / self.onset if self.onset else above + 99)

    def times(self, sizes: ArrayLike, train: bool = False) -> Floats:
        """One over the mean speed, which is what the search compares, up to a common factor."""
        typical = self.along(self.train if train else self.val, sizes)
        speed = np.exp(self.along(self.noise, sizes) ** 2 / 2) / typical
        ever = 1 if train else self.ever(sizes)
        return 1 / (ever * speed + (1 - ever) / np.maximum(self.budget, typical))

    def medians(self, sizes: ArrayLike) -> Floats:
        """Of the validation crossing, counting the runs that never cross."""
        z = special.ndtri(np.minimum(0.5 / self.ever(sizes), 1))
        return self.along(self.val, sizes) * np.exp(self.along(self.noise, sizes) * z)

    def draw(self, rng: np.random.Generator) -> Callable[[int, int], TrialTimes]:
        """One study's outcomes by size and seed."""
        common = functools.cache(lambda seed: rng.standard_normal(3))

        def crossing(time: float) -> Crossing:
            seen = math.ceil(min(time, 2 * self.budget) / self.interval) * self.interval
            return Crossing(int(min(seen, self.budget)), seen > self.budget)

        @functools.cache
        def outcome(size: int, seed: int) -> TrialTimes:
            own = rng.standard_t(self.tail_dof, 3) if self.tail_dof else rng.standard_normal(3)
            error = math.sqrt(1 - self.shared) * own + math.sqrt(self.shared) * common(seed)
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
        search = Search(self.sizes[0], self.sizes[-1], self.interval)
        return search.follow(outcome, self.max_trials, self.all_claims)


@functools.cache
def _at(truth: Truth, size: int) -> list[float]:
    curves = (truth.val, truth.train, truth.noise)
    return [*(float(truth.along(curve, size)) for curve in curves), float(truth.ever(size))]


def _from_grid(scenario: grid.Scenario) -> Truth:
    return Truth(
        scenario.medians, budget=min(np.max(scenario.budget), 100_000), noise=scenario.noise,
        shared=scenario.shared, interval=scenario.interval, tail_dof=scenario.tail_dof,
    )  # fmt: skip


# The search picks its own sizes and seeds, so the scenarios that only vary those are left out.
TRUTHS = {
    name: _from_grid(scenario)
    for name, scenario in grid.SCENARIOS.items()
    if len(scenario.medians) >= 7 and scenario.seeds == 5 and np.ndim(scenario.budget) == 0
}
_NEVER = [grid.NEVER] * 3
_HARD = {
    "published": replace(TRUTHS["published"], train=grid.PUBLISHED_TRAIN),
    "last slow": TRUTHS["last slow"],
    "three never cross, then flat": TRUTHS["three never cross, then flat"],
    "shallow valley": Truth(
        [*_NEVER, 30_000, 20_000, *[15_000] * 3, 17_000, 18_900], budget=50_000
    ),
    "three never cross, then falling": Truth([*_NEVER, *grid.FALLING[3:]], budget=50_000),
}
for _name, _truth in _HARD.items():
    TRUTHS |= {
        _name: _truth,
        f"{_name}, noise 40%": replace(_truth, noise=0.4),
        f"{_name}, noise 40%, seed effect 50%": replace(_truth, noise=0.4, shared=0.5),
        f"{_name}, 15% never cross": replace(_truth, never=0.15),
        f"{_name}, 500 trials": replace(_truth, max_trials=500, all_claims=True),
    }
TRUTHS |= {
    "falling, budget 25k, seed effect 50%": replace(TRUTHS["falling, budget 25k"], shared=0.5),
    "published, fitted twice as soon at twice the size": replace(
        TRUTHS["published, 500 trials"], train=[*[40_000] * 2, 20_000, *[10_000] * 7]
    ),
    "gradual onset, then flat": Truth(grid.FLAT, budget=50_000, onset=0.3),
    "gradual onset, seed effect 50%": Truth(grid.FLAT, budget=50_000, onset=0.3, shared=0.5),
    "gradual onset, then rising": Truth(grid.FLAT_THEN_RISING, budget=50_000, onset=0.3),
}

# The shape of the kept Needleman-Wunsch runs: no crossing up to 500, a floor from 1k to 3k, and
# then a steady rise. A seed carries half of the variance there.
for _slowdown in (1, 1.5, 2):
    _rise = 1400 * _slowdown ** np.clip(np.log(np.divide(PAPER_SIZES[2:], 3000)) / 3.5066, 0, 1)
    for _shared in (0.5, 0):
        TRUTHS[f"kept noise, valley of {_slowdown}" + ", no seed effect" * (not _shared)] = Truth(
            [1e6, 2e4, *_rise], [1400] * 10, 4000, 0.3, _shared, kept=True
        )


def score(truth: Truth, rng: np.random.Generator) -> dict[str, float]:
    """One search: its verdicts, whether each is wrong, and its cost. NaN where nothing applies."""
    outcome = truth.draw(rng)
    search = truth.run(outcome)
    found = search.findings
    everywhere = np.union1d(np.geomspace(truth.sizes[0], truth.sizes[-1], 400), truth.sizes)
    medians, times = truth.medians(everywhere), truth.times(everywhere)
    _, least, most = found.critical
    critical = everywhere[np.argmax(medians < truth.budget)]
    bracketed = critical > everywhere[0] and medians[0] > 1.01 * truth.budget

    def ratio(claim: Claim, train: bool = False) -> float:
        return float(truth.times(claim.slow, train) / truth.times(claim.fast, train))

    def wrong(claim: Claim | None, largest_ratio: float | None = None, train: bool = False) -> bool:
        if claim and claim.shown:
            return ratio(claim, train) < 1.001
        return bool(
            claim and claim.ruled_out and (largest_ratio or ratio(claim, train)) > NEGLIGIBLE
        )

    def updates(trials: Sequence[tuple[int, int]]) -> int:
        return sum(max(outcome(*trial)[:2]).updates for trial in trials)

    main, above, train = found.slowdown, found.further_claim("val"), found.further_claim("train")
    low, high = found.fastest_range or (0, math.inf)
    tried = np.array(sorted({size for size, _ in search.runs}))
    best = tried[truth.times(tried) <= 1.001 * truth.times(tried).min()]
    paper = [(size, seed) for size in truth.sizes for seed in range(PAPER_SEEDS)]
    return {
        "slowdown": bool(main and main.shown),
        "none": bool(main and main.ruled_out and not main.shown),
        "false": wrong(main, times[-1] / times.min()),
        "covered": not main
        or main.effect.ratio_low <= 1.001 * ratio(main) <= 1.002 * main.effect.ratio_high,
        "fastest_covered": any(low <= size <= high for size in best),
        "critical_covered": least <= critical <= most if bracketed else math.nan,
        "critical_narrow": most <= NARROW * least if bracketed else math.nan,
        "above": bool(above and above.shown),
        "false_above": wrong(above),
        "earlier": bool(train and train.shown),
        "false_earlier": wrong(train, train=True),
        "updates": updates(search.trials) / updates(paper),
        "trials": len(search.trials),
    }


def measure(name: str, repetitions: int) -> dict[str, float]:
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    scores = [score(TRUTHS[name], rng) for _ in range(repetitions)]
    return {key: float(np.mean([one[key] for one in scores])) for key in scores[0]}


def main() -> None:
    args = chosen(__doc__, TRUTHS, 400)
    for name in args.scenarios:
        print_row(name, measure(name, args.repetitions), heading=name == args.scenarios[0])


if __name__ == "__main__":
    main()
