"""Measures the tests of a grid of sizes, and the textbook's, on curves whose truth is known.

python -m experiments.calibration [--repetitions 150] [SCENARIO ...]

`valley` and `fall` say whether the true curve has a sweet spot, and a size that is faster than a
smaller one. Where they are 1, the rates of `interior` and `earlier` are powers; where they are 0,
error rates. The textbook tests take log times, with a censored run at its budget, and have the
same error rates as memlab's. `paired_t` is a paired t-test for each pair, under Bonferroni.
`dunnett` and `hayter` pool the noise of all sizes, with the seeds as blocks. `width` is that of
memlab's interval of the log slowdown, over Dunnett's.
"""

import functools
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from experiments.arguments import chosen, print_row
from memlab.analysis.survival import Flags, Floats
from memlab.analysis.sweet_spot import find_speedup, find_sweet_spot

NEVER = 1e7  # a median far beyond any budget
FLAT = [15_000.0] * 10
FALLING = np.geomspace(36_000, 14_000, 10).tolist()
RISING = FALLING[::-1]
FLAT_THEN_RISING = [*FLAT[:7], 20_000, 27_000, 36_000]
LAST_SLOW = [*FLAT[:9], 36_000]  # the hardest curve without a valley
SEVEN = LAST_SLOW[3:]  # the same, with as many sizes as generalize in the paper
# A dip that is real, in a curve that is nonetheless fastest at one end.
DIP_THEN_FASTEST = [36_000, 27_000, 20_000, 20_000, 27_000, 36_000, 27_000, 20_000, 17_000, 15_000]
DIP_THEN_AS_FAST = [36_000, 27_000, 15_000, 15_000, 27_000, 36_000, 27_000, 20_000, 15_000, 15_000]
# So, Lee and No (arXiv 2605.14659): depth 6, length 5, level 0.98, read from their figures.
PUBLISHED_VAL = [20_175, 17_840, 14_000, 15_180, 16_325, 24_200, 36_475]  # 2k to 100k
PUBLISHED_TRAIN = [10_960, 14_240, 11_460, 12_800, 13_540, 12_180, 13_540, 15_525, 24_160, 36_500]
NOISE = 0.15  # the usual standard deviation of a log time


@dataclass(frozen=True)
class Scenario:
    """A true curve of crossing times, and how it is measured."""

    medians: Sequence[float]  # a noisier size gets a later one, to keep its mean speed
    budget: float | tuple[float, float] = math.inf  # a pair is a range, drawn from for each run
    noise: float | Sequence[float] = NOISE
    seeds: int | Sequence[int] = 5
    shared: float = 0.0  # the share of variance that a seed carries to every size
    interval: int = 100  # between evaluations
    tail_dof: float | None = None  # Student's t noise instead of normal
    never: float = 0.0  # the chance that a run never crosses, at any size


def _noisier(factor: float, *noisy: int, sizes: int = 7) -> list[float]:
    """Returns each size's noise, which is so many times the usual one at the indices `noisy`."""
    return [factor * NOISE if index in noisy else NOISE for index in range(sizes)]


SCENARIOS = {
    "published, 2k and up": Scenario(PUBLISHED_VAL),
    "seven sizes, last slow": Scenario(SEVEN),
    "seven sizes, last slow, first x3 as noisy": Scenario(SEVEN, noise=_noisier(3, 0)),
    "seven sizes, last slow, middle x3 as noisy": Scenario(SEVEN, noise=_noisier(3, 3)),
    "seven sizes, first slow, last x3 as noisy": Scenario(SEVEN[::-1], noise=_noisier(3, 6)),
    "seven sizes, last slow, first x2 as noisy": Scenario(SEVEN, noise=_noisier(2, 0)),
    "published, 2k and up, 3 seeds": Scenario(PUBLISHED_VAL, seeds=3),
    "published, 2k and up, 10 seeds": Scenario(PUBLISHED_VAL, seeds=10),
    "published, 2k and up, first x2 as noisy": Scenario(PUBLISHED_VAL, noise=_noisier(2, 0)),
    "published, 2k and up, seed effect 50%": Scenario(PUBLISHED_VAL, shared=0.5),
    "published, 2k and up, heavy tails": Scenario(PUBLISHED_VAL, tail_dof=3),
    "published, 2k and up, budget 30k": Scenario(PUBLISHED_VAL, 30_000),
    "published": Scenario([NEVER] * 3 + PUBLISHED_VAL, 50_000),
    "published, budget 30k": Scenario([NEVER] * 3 + PUBLISHED_VAL, 30_000),
    "published train": Scenario(PUBLISHED_TRAIN, 50_000),
    "seven sizes, last slow, 3 seeds": Scenario(SEVEN, seeds=3),
    "seven sizes, last slow, 10 seeds": Scenario(SEVEN, seeds=10),
    "seven sizes, last slow, first x3 as noisy, 3 seeds": Scenario(
        SEVEN, noise=_noisier(3, 0), seeds=3
    ),
    "seven sizes, last slow, first x3 as noisy, 10 seeds": Scenario(
        SEVEN, noise=_noisier(3, 0), seeds=10
    ),
    "seven sizes, last slow, first x3 as noisy, budget 20k": Scenario(
        SEVEN, 20_000, _noisier(3, 0)
    ),
    "seven sizes, last slow, seed effect 90%": Scenario(SEVEN, shared=0.9),
    "seven sizes, last slow, heavy tails": Scenario(SEVEN, tail_dof=3),
    "seven sizes, last slow, evaluated every 5k": Scenario(SEVEN, interval=5_000),
    "seven sizes, last slow, 10 seeds, a fifth never cross": Scenario(
        SEVEN, 50_000, seeds=10, never=0.2
    ),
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
    "falling, budget 25k": Scenario(FALLING, 25_000),
    "flat then rising, budget 25k": Scenario(FLAT_THEN_RISING, 25_000),
    "last slow, budget 15k": Scenario(LAST_SLOW, 15_000),
    "last slow, budgets 10k to 30k": Scenario(LAST_SLOW, (10_000, 30_000)),
    "three never cross, then flat": Scenario([NEVER] * 3 + FLAT[:7], 50_000),
    "last slow, 2 seeds": Scenario(LAST_SLOW, seeds=2),
    "last slow, 2 to 10 seeds": Scenario(LAST_SLOW, seeds=[2, 2, 3, 3, 5, 5, 10, 10, 10, 3]),
    "last slow, noise x3 at start": Scenario(LAST_SLOW, noise=_noisier(3, 0, 1, sizes=10)),
    "last slower by 1.26": Scenario([36_000] * 8 + [15_000, 18_900]),
}


def seeds_of(scenario: Scenario) -> NDArray[np.int64]:
    """Returns the seed of each run that `simulate` gives."""
    counts = np.broadcast_to(scenario.seeds, len(scenario.medians))
    return np.concatenate([np.arange(count) for count in counts])


def simulate(
    scenario: Scenario, rng: np.random.Generator
) -> tuple[NDArray[np.int64], Floats, Flags]:
    """Draws one study: each run's size, its updates, and whether it is censored."""
    count = len(scenario.medians)
    size_index = np.repeat(np.arange(count), np.broadcast_to(scenario.seeds, count))
    seeds = seeds_of(scenario)
    if scenario.tail_dof:
        of_run = rng.standard_t(scenario.tail_dof, seeds.size)
    else:
        of_run = rng.standard_normal(seeds.size)
    of_seed = rng.standard_normal(seeds.max() + 1)[seeds]
    error = math.sqrt(1 - scenario.shared) * of_run + math.sqrt(scenario.shared) * of_seed
    noise = np.broadcast_to(scenario.noise, count)[size_index]
    medians = np.asarray(scenario.medians)[size_index] * np.exp((noise**2 - noise.min() ** 2) / 2)
    times = medians * np.exp(noise * error)
    if scenario.never:
        times[rng.random(times.size) < scenario.never] = NEVER
    times = np.ceil(times / scenario.interval) * scenario.interval
    budget = np.asarray(scenario.budget)
    if budget.ndim:
        budget = rng.uniform(budget[0], budget[1], times.size).round(-2)
    return 1000 * (size_index + 1), np.minimum(times, budget), times > budget


def textbook(times: Floats) -> dict[str, float]:
    """Applies the textbook tests to a study's times, which have a row a size and a column a seed.

    Returns:
        Each test's verdict, and `width`: that of Dunnett's interval of the log slowdown.
    """
    logs = np.log(times)
    sizes, seeds = logs.shape
    differences = logs[:, None] - logs  # [slow, fast, seed]
    means = differences.mean(2)
    ordered = np.triu_indices(sizes, 1)

    errors = np.maximum(differences.std(2, ddof=1), 1e-9) / math.sqrt(seeds)
    p_values = special.stdtr(seeds - 1, -means / errors)  # one-sided
    small_end = p_values[0, 1:-1].min(initial=1) * max(sizes - 2, 1) < 0.05
    large_end = p_values[-1, :-1].min() * (sizes - 1) < 0.025

    residuals = logs - logs.mean(0) - logs.mean(1, keepdims=True) + logs.mean()
    dof = (sizes - 1) * (seeds - 1)
    error = max(math.sqrt(2 * (residuals**2).sum() / dof / seeds), 1e-9)
    small_critical, large_critical, hayter = _critical_values(sizes, dof)
    slowdown, margin = means[-1, :-1].max(), large_critical * error
    is_valley = means[0, 1:-1].max(initial=0) > small_critical * error and slowdown > margin
    return {
        "paired_t_interior": small_end and large_end,
        "dunnett_interior": is_valley,
        "dunnett_slowdown": slowdown > margin,
        "paired_t_earlier": p_values[ordered].min() * ordered[0].size < 0.05,
        "hayter_earlier": means[ordered].max() > hayter * error,
        "width": max(slowdown + margin, 0) - max(slowdown - margin, 0),
    }


@functools.cache
def _critical_values(sizes: int, dof: int) -> tuple[float, float, float]:
    """Simulates the critical t of Dunnett's test of the small and the large end, and Hayter's."""
    rng = np.random.default_rng(1)
    draws = 100_000
    t = rng.standard_normal((sizes, draws)) / np.sqrt(2 * rng.chisquare(dof, draws) / dof)
    small_end = t[0] - t[1 : max(sizes - 1, 2)].min(0)
    large_end = t[-1] - t[:-1].min(0)
    largest_fall = (np.maximum.accumulate(t)[:-1] - t[1:]).max(0)
    return (
        float(np.quantile(small_end, 0.95)),
        float(np.quantile(large_end, 0.975)),
        float(np.quantile(largest_fall, 0.95)),
    )


def score(scenario: Scenario, rng: np.random.Generator) -> dict[str, float]:
    """Tests one simulated study, and returns each verdict. The textbook's need equal seeds."""
    sizes, times, censored = simulate(scenario, rng)
    known = {"step": scenario.interval, "seeds": seeds_of(scenario)}
    spot = find_sweet_spot(sizes, times, censored, **known)
    speedup = find_speedup(sizes, times, censored, **known)
    medians = np.asarray(scenario.medians)
    fastest = np.unique(sizes)[medians == medians.min()]
    usual = textbook(np.resize(times, (medians.size, seeds_of(scenario).max() + 1)))
    if np.ndim(scenario.seeds):
        usual = dict.fromkeys(usual, math.nan)
    width = math.log(spot.slowdown_high / spot.slowdown_low)
    return {
        "valley": medians.min() < min(medians[0], medians[-1]),
        "interior": spot.verdict == "interior",
        "paired_t_interior": usual["paired_t_interior"],
        "dunnett_interior": usual["dunnett_interior"],
        "fall": bool((np.diff(medians) < 0).any()),
        "earlier": speedup.verdict == "earlier",
        "paired_t_earlier": usual["paired_t_earlier"],
        "hayter_earlier": usual["hayter_earlier"],
        "no_slowdown": spot.verdict == "none",
        "no_speedup": speedup.verdict == "none",
        "covered": spot.slowdown_low <= medians[-1] / medians.min() <= spot.slowdown_high,
        "fastest_covered": any(
            (spot.fastest_low or 0) <= size <= (spot.fastest_high or math.inf) for size in fastest
        ),
        "width": width if math.isfinite(width) else math.nan,
        "dunnett_width": usual["width"],
    }


def measure(name: str, repetitions: int) -> dict[str, float]:
    """Returns how often each verdict is given in one scenario, and each interval covers."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    scores = [score(SCENARIOS[name], rng) for _ in range(repetitions)]
    rates = {key: float(np.mean([study[key] for study in scores])) for key in scores[0]}
    rates["width"] /= rates.pop("dunnett_width") or math.nan
    return rates


def main() -> None:
    """Prints a row of CSV for each scenario."""
    arguments = chosen(__doc__, SCENARIOS, 150)
    for name in arguments.scenarios:
        rates = measure(name, arguments.repetitions)
        print_row(name, rates, heading=name == arguments.scenarios[0])


if __name__ == "__main__":
    main()
