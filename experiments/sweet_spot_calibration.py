"""Run the whole sweet-spot search on simulated curves whose truth is known.

python -m experiments.sweet_spot_calibration [--repetitions 400] [TRUTH ...]
"""

import functools
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from experiments import calibration as grid
from experiments.arguments import chosen
from memlab.analysis.survival import Floats
from memlab.analysis.sweet_spot import NEGLIGIBLE
from memlab.studies.sweet_spot.look import Crossing
from memlab.studies.sweet_spot.search import Outcome, Progress, critical_size, search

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

    def medians(self, sizes: ArrayLike) -> Floats:
        """Of the validation crossing, counting the runs that never cross."""
        z = special.ndtri(np.minimum(0.5 / self.ever(sizes), 1))
        return self.along(self.val, sizes) * np.exp(self.along(self.noise, sizes) * z)

    def draw(self, rng: np.random.Generator) -> Callable[[int, int], Outcome]:
        """One study's outcomes by size and seed."""
        common = functools.cache(lambda seed: rng.standard_normal(3))

        def crossing(time: float) -> Crossing:
            seen = math.ceil(min(time, 2 * self.budget) / self.interval) * self.interval
            return Crossing(int(min(seen, self.budget)), seen > self.budget)

        @functools.cache
        def outcome(size: int, seed: int) -> Outcome:
            own = rng.standard_t(self.tail_dof, 3) if self.tail_dof else rng.standard_normal(3)
            error = math.sqrt(1 - self.shared) * own + math.sqrt(self.shared) * common(seed)
            val, train, noise, ever = _at(self, size)
            if ever < 1 and special.ndtr(error[2]) > ever:
                val = math.inf
            return Outcome(*map(crossing, np.exp(noise * error[:2]) * (val, train)))

        return outcome

    def run(self, outcome: Callable[[int, int], Outcome | None]) -> Progress:
        return search(outcome, self.sizes[0], self.sizes[-1], self.max_trials, self.all_claims)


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
    "gradual onset, then flat": Truth(grid.FLAT, budget=50_000, onset=0.3),
    "gradual onset, seed effect 50%": Truth(grid.FLAT, budget=50_000, onset=0.3, shared=0.5),
    "gradual onset, then rising": Truth(grid.FLAT_THEN_RISING, budget=50_000, onset=0.3),
}


def score(truth: Truth, rng: np.random.Generator) -> dict[str, float]:
    """One study: its verdicts, whether each is wrong, and its cost. NaN where nothing applies."""
    outcome = truth.draw(rng)
    progress = truth.run(outcome)
    everywhere = np.union1d(np.geomspace(truth.sizes[0], truth.sizes[-1], 400), truth.sizes)
    medians = truth.medians(everywhere)
    slowdown = medians[-1] / medians.min()
    valley = medians.min() < 0.999 * min(medians[0], medians[-1])

    look = progress.look
    verdict = look.verdict if look else "undecided"
    _, low, high = look.slowdown_interval() if look else (0, 1, math.inf)
    _, least, most = critical_size(progress.val)
    critical = everywhere[np.argmax(medians < truth.budget)]
    bracketed = critical > everywhere[0] and medians[0] > 1.01 * truth.budget

    wrong_above = wrong_speedup = False
    if look:
        fall = truth.medians(look.edge) / medians[everywhere >= look.edge].min(initial=math.inf)
        wrong_above = _wrong(look.above_verdict, fall)
        trains = truth.along(truth.train, look.train.sizes)
        fall = max(before / after for before, after in combinations(trains, 2))
        wrong_speedup = _wrong(look.speedup_verdict, fall)

    def updates(trials: Sequence[tuple[int, int]]) -> int:
        return sum(max(outcome(*trial)).updates for trial in trials)

    paper = [(size, seed) for size in truth.sizes for seed in range(PAPER_SEEDS)]
    return {
        "`interior`": verdict == "interior",
        "`none`": verdict == "none",
        "Wrong": not valley if verdict == "interior" else _wrong(verdict, slowdown),
        "Slowdown covered": low <= slowdown * 1.001 and slowdown <= high * 1.001,
        "Critical covered": least <= critical <= most if bracketed else math.nan,
        "`above`": bool(look and look.above_verdict == "above"),
        "Wrong above": wrong_above,
        "Wrong on train": wrong_speedup,
        "Updates": updates(progress.trials) / updates(paper),
        "Trials": len(progress.trials),
    }


def _wrong(verdict: str, ratio: float) -> bool:
    return ratio > NEGLIGIBLE if verdict == "none" else verdict != "undecided" and ratio < 1.001


def measure(name: str, repetitions: int) -> dict[str, float]:
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    scores = [score(TRUTHS[name], rng) for _ in range(repetitions)]
    return {key: float(np.mean([one[key] for one in scores])) for key in scores[0]}


def main() -> None:
    args = chosen(__doc__, TRUTHS, 400)
    for name in args.scenarios:
        rates = measure(name, args.repetitions)
        if name == args.scenarios[0]:
            print(f"| Truth | {' | '.join(rates)} |\n| --- |{' ---: |' * len(rates)}")
        trials = rates.pop("Trials")
        cells = ["" if math.isnan(rate) else f"{100 * rate:.1f}" for rate in rates.values()]
        print(f"| {name} | {' | '.join(cells)} | {trials:.0f} |", flush=True)


if __name__ == "__main__":
    main()
