"""Measure the sweet-spot and speedup tests on simulated curves whose truth is known.

python -m experiments.calibration [--repetitions 1000] [SCENARIO ...]
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from experiments.arguments import chosen, print_row
from memlab.analysis.survival import Flags, Floats
from memlab.analysis.sweet_spot import find_speedup, find_sweet_spot

NEVER = 1e7  # a median far beyond any budget
FLAT = [15_000.0] * 10
FALLING = np.geomspace(36_000, 14_000, 10).tolist()
RISING = FALLING[::-1]
FLAT_THEN_RISING = [*FLAT[:7], 20_000, 27_000, 36_000]
LAST_SLOW = [*FLAT[:9], 36_000]  # the hardest curve without a valley
# A dip that is real, in a curve that is nonetheless fastest at one end.
DIP_THEN_FASTEST = [36_000, 27_000, 20_000, 20_000, 27_000, 36_000, 27_000, 20_000, 17_000, 15_000]
DIP_THEN_AS_FAST = [36_000, 27_000, 15_000, 15_000, 27_000, 36_000, 27_000, 20_000, 15_000, 15_000]
# So, Lee and No (arXiv 2605.14659): depth 6, length 5, level 0.98, read from their figures.
PUBLISHED_VAL = [20_175, 17_840, 14_000, 15_180, 16_325, 24_200, 36_475]  # 2k to 100k
PUBLISHED_TRAIN = [10_960, 14_240, 11_460, 12_800, 13_540, 12_180, 13_540, 15_525, 24_160, 36_500]


@dataclass(frozen=True)
class Scenario:
    medians: Sequence[float]  # a noisier size gets a later one, to keep its mean speed
    budget: float | tuple[float, float] = math.inf  # a pair is a range, drawn from for each run
    noise: float | Sequence[float] = 0.15  # deviation of log time
    seeds: int | Sequence[int] = 5
    shared: float = 0.0  # the share of variance that a seed carries to every size
    interval: int = 100  # between evaluations
    tail_dof: float | None = None  # Student's t noise instead of normal
    never: float = 0.0  # the chance that a run never crosses, at any size


@dataclass(frozen=True)
class Rates:
    interior: float
    no_slowdown: float
    covered: float
    earlier: float
    no_speedup: float


def _noisy_start(factor: float) -> list[float]:
    return [0.15 * factor] * 2 + [0.15] * 8


SCENARIOS = {
    "flat": Scenario(FLAT),
    "falling": Scenario(FALLING),
    "rising": Scenario(RISING),
    "flat then rising": Scenario(FLAT_THEN_RISING),
    "last slow": Scenario(LAST_SLOW),
    "dip, then fastest": Scenario(DIP_THEN_FASTEST),
    "dip, then as fast": Scenario(DIP_THEN_AS_FAST),
    "as fast, then a dip": Scenario(DIP_THEN_AS_FAST[::-1]),
    "only the largest crosses, 2 seeds": Scenario([NEVER, 15_000], 50_000, noise=0.8, seeds=2),
    "three sizes, first slow": Scenario([36_000, 15_000, 15_000]),
    "three sizes, last slow": Scenario([15_000, 15_000, 36_000]),
    "flat, budget 15k": Scenario(FLAT, 15_000),
    "falling, budget 25k": Scenario(FALLING, 25_000),
    "rising, budget 25k": Scenario(RISING, 25_000),
    "flat then rising, budget 25k": Scenario(FLAT_THEN_RISING, 25_000),
    "last slow, budget 15k": Scenario(LAST_SLOW, 15_000),
    "last slow, budget 17k": Scenario(LAST_SLOW, 17_000),
    "last slow, budgets 10k to 30k": Scenario(LAST_SLOW, (10_000, 30_000)),
    "three never cross, then flat": Scenario([NEVER] * 3 + FLAT[:7], 50_000),
    "last slow, 2 seeds": Scenario(LAST_SLOW, seeds=2),
    "last slow, 2 to 10 seeds": Scenario(LAST_SLOW, seeds=[2, 2, 3, 3, 5, 5, 10, 10, 10, 3]),
    "last slow, evaluated every 5k": Scenario(LAST_SLOW, interval=5_000),
    "last slower by 1.26": Scenario([36_000] * 8 + [15_000, 18_900]),
    "published": Scenario([NEVER] * 3 + PUBLISHED_VAL, 50_000),
    "published, budget 30k": Scenario([NEVER] * 3 + PUBLISHED_VAL, 30_000),
    "published, 2k and up": Scenario(PUBLISHED_VAL),
    "published, 2k and up, budget 30k": Scenario(PUBLISHED_VAL, 30_000),
    "published train": Scenario(PUBLISHED_TRAIN, 50_000),
    "flat, noise x2 at start": Scenario(FLAT, noise=_noisy_start(2)),
    "flat then rising, noise x2 at start": Scenario(FLAT_THEN_RISING, noise=_noisy_start(2)),
    "flat then rising, noise x3 at start": Scenario(FLAT_THEN_RISING, noise=_noisy_start(3)),
    "last slow, noise x3 at start": Scenario(LAST_SLOW, noise=_noisy_start(3)),
    "last slow, noise x3 at start, budget 20k": Scenario(LAST_SLOW, 20_000, noise=_noisy_start(3)),
    "falling then flat, noise x3 at end": Scenario(LAST_SLOW[::-1], noise=_noisy_start(3)[::-1]),
    "three never cross, then flat, noise x3 at start": Scenario(
        [NEVER] * 3 + FLAT[:7], 50_000, noise=[0.15] * 3 + _noisy_start(3)[:7]
    ),
    "published, 2k and up, noise x2 at start": Scenario(PUBLISHED_VAL, noise=_noisy_start(2)[:7]),
    "last slow, seed effect 50%": Scenario(LAST_SLOW, shared=0.5),
    "last slow, seed effect 90%": Scenario(LAST_SLOW, shared=0.9),
    "published, 2k and up, seed effect 50%": Scenario(PUBLISHED_VAL, shared=0.5),
    "last slow, heavy tails": Scenario(LAST_SLOW, tail_dof=3),
    "last slow, 10 seeds, a fifth never cross": Scenario(LAST_SLOW, 50_000, seeds=10, never=0.2),
    "published, 2k and up, 10 seeds": Scenario(PUBLISHED_VAL, seeds=10),
}


def seeds_of(scenario: Scenario) -> NDArray[np.int64]:
    """The seed of each run that `simulate` gives."""
    counts = np.broadcast_to(scenario.seeds, len(scenario.medians))
    return np.concatenate([np.arange(count) for count in counts])


def simulate(
    scenario: Scenario, rng: np.random.Generator
) -> tuple[NDArray[np.int64], Floats, Flags]:
    """One study's sizes, updates and censored."""
    count = len(scenario.medians)
    seeds = np.broadcast_to(scenario.seeds, count)
    group = np.repeat(np.arange(count), seeds)
    seed = seeds_of(scenario)
    dof = scenario.tail_dof
    own = rng.standard_t(dof, group.size) if dof else rng.standard_normal(group.size)
    common = rng.standard_normal(seeds.max())[seed]
    error = math.sqrt(1 - scenario.shared) * own + math.sqrt(scenario.shared) * common
    noise = np.broadcast_to(scenario.noise, count)[group]
    times = np.asarray(scenario.medians)[group] * np.exp(
        noise * error + (noise**2 - noise.min() ** 2) / 2
    )
    if scenario.never:
        times[rng.random(times.size) < scenario.never] = NEVER
    times = np.ceil(times / scenario.interval) * scenario.interval
    budget = np.asarray(scenario.budget)
    if budget.ndim:
        budget = rng.uniform(budget[0], budget[1], group.size).round(-2)
    return 1000 * (group + 1), np.minimum(times, budget), times > budget


def measure(name: str, repetitions: int) -> Rates:
    """How often each verdict is given, and how often the interval holds the true slowdown."""
    scenario = SCENARIOS[name]
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    truth = scenario.medians[-1] / min(scenario.medians)
    outcomes, known = [], {"step": scenario.interval, "seeds": seeds_of(scenario)}
    for _ in range(repetitions):
        runs = simulate(scenario, rng)
        spot, speedup = (find(*runs, **known) for find in (find_sweet_spot, find_speedup))
        outcomes.append(
            (
                spot.verdict == "interior",
                spot.verdict == "none",
                spot.slowdown_low <= truth <= spot.slowdown_high,
                speedup.verdict == "earlier",
                speedup.verdict == "none",
            )
        )
    return Rates(*np.mean(outcomes, axis=0).tolist())


def main() -> None:
    args = chosen(__doc__, SCENARIOS, 1000)
    for name in args.scenarios:
        print_row(name, vars(measure(name, args.repetitions)), heading=name == args.scenarios[0])


if __name__ == "__main__":
    main()
