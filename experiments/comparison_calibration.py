"""Measures the comparisons on simulated sweeps whose true ratio is known.

python -m experiments.comparison_calibration [--repetitions 1000] [SCENARIO ...]
"""

import functools
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from experiments import capacity_calibration as n50
from experiments.arguments import chosen, print_row
from memlab.analysis.effects import (
    FIRST_SEEDS,
    NEGLIGIBLE,
    NEGLIGIBLE_DIFFERENCE,
    Effect,
    Sample,
    effect,
    mean_interval,
    more_seeds,
    pair,
)
from memlab.answers.effects import find_effects, matched
from memlab.answers.pairs import Pair
from memlab.answers.tables import Tables
from memlab.measure import Measure

CURVE = [30_000, 20_000, 15_000, 18_000, 24_000]
VERDICTS = ("higher", "lower", "same")
KEPT = Path(__file__).parent
QUANTILES = special.ndtri(np.arange(0.5, 10_000) / 10_000)  # of a normal, to average over


@dataclass(frozen=True)
class Times:
    """Log-normal crossing times. The second side's mean speed is the first's over `ratio`."""

    ratio: float
    medians: Sequence[float] = (15_000,)  # of the first side, at each size
    seeds: tuple[range, range] = (range(5), range(5))
    noise: tuple[float, float] = (0.15, 0.15)  # deviation of log time
    shared: float = 0.0  # the share of variance that a seed carries to both sides and every size
    lasting: float = 0.0  # and the share that it carries to every size of one side
    budgets: tuple[float, float] = (math.inf, math.inf)
    steps: tuple[int, int] = (100, 100)
    never: float = 0.0  # the chance that a run never crosses
    tail_dof: float | None = None  # Student's t noise instead of normal
    tests: int = 1  # how many second sides are compared with the one baseline

    def sides(self, rng: np.random.Generator) -> list[list[Sample]]:
        """The baseline and each other side, with a sample for each size."""
        common = rng.standard_normal(max(seeds.stop for seeds in self.seeds))
        return [self._side(side, common, rng) for side in [0] + [1] * self.tests]

    def effects(self, rng: np.random.Generator) -> list[Effect]:
        baseline, *others = self.sides(rng)
        return [effect(blocks(baseline, other), self.tests) for other in others]

    def _side(self, side: int, common: np.ndarray, rng: np.random.Generator) -> list[Sample]:
        seeds, shape = np.array(self.seeds[side]), (len(self.medians), len(self.seeds[side]))
        dof, step, budget = self.tail_dof, self.steps[side], self.budgets[side]
        error = (
            math.sqrt(self.shared) * common[seeds]
            + math.sqrt(self.lasting) * rng.standard_normal(seeds.size)
            + math.sqrt(1 - self.shared - self.lasting)
            * (rng.standard_t(dof, shape) if dof else rng.standard_normal(shape))
        )
        # More noise alone would raise the mean speed.
        factor = self.ratio**side * math.exp((self.noise[side] ** 2 - self.noise[0] ** 2) / 2)
        times = np.c_[self.medians] * factor * np.exp(self.noise[side] * error)
        times = np.where(rng.random(shape) < self.never, np.inf, np.ceil(times / step) * step)
        return [Sample.of(np.minimum(t, budget), t > budget, seeds, step, True) for t in times]


def blocks(first: Sequence[Sample], second: Sequence[Sample]) -> list[list[tuple[int, Sample]]]:
    return [[(0, a), (1, b)] for a, b in zip(first, second, strict=True)]


@functools.cache
def kept_noise(name: str) -> np.ndarray:
    """Each kept run's result over the typical one of its configuration; inf if it was censored."""
    if name == "crossings":
        runs = pd.read_csv(KEPT / "calibration_tables" / "crossing_noise.csv")
        times = runs["updates"].mask(runs["censored"], math.inf)
        return (times / times.groupby(runs["size"]).transform("median")).to_numpy()
    pattern, rows = {
        "transformers": ("transformer_*k", "threshold > 0"),
        "deep MLPs": ("mlp_*k", "`model.num_layers` == 4"),
        "shallow MLPs": ("mlp_*k", "1 <= `model.num_layers` <= 3"),
    }[name]
    tables = [pd.read_csv(path) for path in sorted(KEPT.glob(f"{pattern}/thresholds.csv"))]
    runs = pd.concat(tables, ignore_index=True).query(rows)
    values = runs["threshold"]
    return (values / values.groupby(runs["configuration"]).transform("mean")).to_numpy()


@dataclass(frozen=True)
class Resampled:
    """Two sides whose noise is drawn from the kept results, or else is log-normal."""

    ratio: float
    noise: str | float
    collapsed: float = 0.0  # the chance that a search ends at 1

    def draw(self, rng: np.random.Generator, seeds: int) -> np.ndarray:
        if isinstance(self.noise, float):
            factors = np.exp(self.noise * rng.standard_normal((2, seeds)))
        else:
            factors = rng.choice(kept_noise(self.noise), (2, seeds))
        typical = 1400 if self.noise == "crossings" else 30 if self.noise == "transformers" else 300
        values = typical * factors * [[1], [self.ratio]]
        return np.where(rng.random(values.shape) < self.collapsed, 1, values)

    def compare(self, values: np.ndarray, anytime: bool = False) -> Effect:
        times, seeds = self.noise == "crossings", np.arange(values.shape[1])
        step, budget = (100, 4000) if times else (1, math.inf)
        values = np.ceil(values / step) * step if times else np.maximum(values.round(), 1)
        a, b = (Sample.of(np.minimum(v, budget), v > budget, seeds, step, times) for v in values)
        return pair(a, b, anytime=anytime)

    def effects(self, rng: np.random.Generator) -> list[Effect]:
        return [self.compare(self.draw(rng, 5))]


@dataclass(frozen=True)
class UntilDecided:
    """Seeds are added as `until=decided` adds them, maybe after an ordinary look at five."""

    truth: Resampled
    looked: bool = False
    max_seeds: int = 200

    @property
    def ratio(self) -> float:
        return self.truth.ratio

    def run(self, rng: np.random.Generator) -> tuple[Effect, int]:
        values, seeds = self.truth.draw(rng, self.max_seeds), FIRST_SEEDS
        if self.looked and not (found := self.truth.compare(values[:, :seeds])).reason:
            return found, seeds
        while (found := self.truth.compare(values[:, :seeds], True)).reason == "seeds":
            if seeds == self.max_seeds:
                break
            seeds = min(more_seeds(seeds), self.max_seeds)
        return found, seeds


@dataclass(frozen=True)
class Capacities:
    """N50s, from trials placed as a capacity study places them."""

    ratio: float
    spread: float
    trials: int = 24
    tests: int = 1

    def effects(self, rng: np.random.Generator) -> list[Effect]:
        truth, first_size = n50.draw(n50.Truth(self.spread), rng)
        truths = [truth] + [replace(truth, n50=truth.n50 * self.ratio)] * self.tests
        chains = [n50.run_chain(each, first_size, self.trials, rng) for each in truths]
        baseline, *others = (n50.as_estimate(*zip(*chain, strict=True)) for chain in chains)
        return [pair(baseline, other, self.tests) for other in others]


@dataclass(frozen=True)
class Swept:
    """A numeric setting with no effect, of which the answer picks a trend or a best value."""

    values: int
    noise: str | float
    anytime: bool = False  # with seeds added, up to 40, while any stated effect is open
    ratio: float = 1

    def effects(self, rng: np.random.Generator) -> list[Effect]:
        columns = [Resampled(1, self.noise).draw(rng, 40)[0].round() for _ in range(self.values)]
        keys = [str(2**place) for place in range(self.values)]
        own = dict.fromkeys(keys, SimpleNamespace(is_sequential=self.anytime))
        results = Tables(KEPT, pd.DataFrame({"x": map(int, keys)}, keys), {}, own)
        pairs, seeds = [Pair("x", "1", key, 1, int(key)) for key in keys[1:]], FIRST_SEEDS
        while True:
            samples = [Sample.of(c[:seeds], [False] * seeds, range(seeds)) for c in columns]
            measures = [Measure(k, "x", {None: s}) for k, s in zip(keys, samples, strict=True)]
            (found,) = find_effects(results, matched(pairs, measures), {})
            stated = [each.effect for each in found.stated]
            if not self.anytime or seeds == 40 or all(e.reason != "seeds" for e in stated):
                return stated
            seeds = min(more_seeds(seeds), 40)


@dataclass(frozen=True)
class Accuracies:
    """Each run has its own chance of a right answer, and is scored on so many examples."""

    typical: tuple[float, float]  # each side's median chance
    noise: float = 0.3  # deviation of the log odds
    examples: int = 1000
    collapsed: tuple[float, float] = (0, 0)  # each side's chance that a run ends at 0

    def mean(self, side: int) -> float:
        return (1 - self.collapsed[side]) * float(self._chances(side, QUANTILES).mean())

    def sample(self, side: int, rng: np.random.Generator) -> Sample:
        right = rng.binomial(self.examples, self._chances(side, rng.standard_normal(5)))
        right *= rng.random(5) >= self.collapsed[side]
        return Sample.of(right / self.examples, False, range(5), 1 / self.examples, shares=True)

    def effects(self, rng: np.random.Generator) -> list[Effect]:
        return [pair(self.sample(0, rng), self.sample(1, rng))]

    def _chances(self, side: int, luck: np.ndarray) -> np.ndarray:
        return special.expit(special.logit(self.typical[side]) + self.noise * luck)


@dataclass(frozen=True)
class LogNormal:
    """Losses, or else counts or times in whole steps."""

    ratio: float
    noise: float
    typical: float = 0.001
    step: float = 0
    times: bool = False

    def mean(self, side: int) -> float:
        power = -1 if self.times else 1
        return float(np.mean(self._values(side, QUANTILES) ** power) ** power)

    def sample(self, side: int, rng: np.random.Generator) -> Sample:
        values = self._values(side, rng.standard_normal(5))
        return Sample.of(values, False, range(5), self.step, self.times)

    def effects(self, rng: np.random.Generator) -> list[Effect]:
        return [pair(self.sample(0, rng), self.sample(1, rng))]

    def _values(self, side: int, luck: np.ndarray) -> np.ndarray:
        values = self.typical * self.ratio**side * np.exp(self.noise * luck)
        return np.ceil(values / self.step) * self.step if self.step else values


@dataclass(frozen=True)
class Mean:
    """The interval of the second side's own mean, with no comparison."""

    truth: Accuracies | LogNormal


def _both(seeds: int) -> tuple[range, range]:
    return range(seeds), range(seeds)


APART = range(5), range(5, 10)
SCENARIOS: dict[str, Any] = {
    "equal": Times(1),
    "equal, 2 seeds": Times(1, seeds=_both(2)),
    "equal, 20 seeds": Times(1, seeds=_both(20)),
    "equal, 6 pairs": Times(1, tests=6),
    "equal, other seeds": Times(1, seeds=APART),
    "equal, 3 and 8 seeds": Times(1, seeds=(range(3), range(8)), shared=0.5),
    "equal, one side 3 times as noisy": Times(1, noise=(0.15, 0.45)),
    "equal, heavy tails": Times(1, tail_dof=3),
    "equal, half censored": Times(1, budgets=(15_000, 15_000)),
    "equal, half censored, 20 seeds": Times(1, seeds=_both(20), budgets=(15_000, 15_000)),
    "equal, half censored, one side 3 times as noisy": Times(
        1, seeds=_both(10), noise=(0.15, 0.45), budgets=(15_000, 15_000)
    ),
    "equal, half censored, one side 3 times as noisy, 40 seeds": Times(
        1, seeds=_both(40), noise=(0.15, 0.45), budgets=(15_000, 15_000)
    ),
    "equal, most censored, one side 3 times as noisy": Times(
        1, seeds=_both(20), noise=(0.15, 0.45), budgets=(13_000, 13_000)
    ),
    "equal, a fifth censored, one side 3 times as noisy": Times(
        1, seeds=_both(40), noise=(0.15, 0.45), budgets=(24_000, 24_000)
    ),
    "equal, budgets 15k and 50k": Times(1, budgets=(15_000, 50_000)),
    "equal, a fifth never cross": Times(1, budgets=(50_000, 50_000), never=0.2),
    "equal, evaluated every 100 and 5k": Times(1, seeds=_both(20), steps=(100, 5_000)),
    "1.1, seed effect 90%": Times(1.1, shared=0.9),
    "1.26": Times(1.26),
    "1.26, evaluated every 20k": Times(
        1.26, seeds=_both(20), noise=(0.03, 0.03), steps=(20_000,) * 2
    ),
    "1.5": Times(1.5),
    "1.5, second half censored": Times(1.5, budgets=(22_500, 22_500)),
    "1.5, the slower noisier and half censored, 40 seeds": Times(
        1.5, seeds=_both(40), noise=(0.15, 0.45), budgets=(21_000, 21_000)
    ),
    "2, the faster noisier, the slower mostly censored, 40 seeds": Times(
        2, seeds=_both(40), noise=(0.45, 0.15), budgets=(25_000, 25_000)
    ),
    "3, second all censored": Times(3, budgets=(25_000, 25_000)),
    "5 sizes, equal": Times(1, CURVE),
    "5 sizes, equal, lasting seed effect": Times(1, CURVE, lasting=0.5),
    "5 sizes, equal, other seeds, seed effect": Times(1, CURVE, APART, shared=0.5),
    "5 sizes, equal, budget 20k": Times(1, CURVE, budgets=(20_000, 20_000)),
    "5 sizes, equal, budget 20k, one side 3 times as noisy": Times(
        1, CURVE, noise=(0.15, 0.45), budgets=(20_000, 20_000)
    ),
    "5 sizes, 1.26": Times(1.26, CURVE),
    "5 sizes, 1.26, budget 20k": Times(1.26, CURVE, budgets=(20_000, 20_000)),
    "5 sizes, 1.5, 3 seeds": Times(1.5, CURVE, _both(3)),
    "5 sizes, 1.5, 40% noise, budget 30k": Times(
        1.5, CURVE, noise=(0.4, 0.4), budgets=(30_000,) * 2
    ),
    "N50, equal, scale 0.03": Capacities(1, 0.03),
    "N50, equal, scale 0.3": Capacities(1, 0.3),
    "N50, equal, scale 0.1, 4 pairs": Capacities(1, 0.1, tests=4),
    "N50, 1.26, scale 0.03": Capacities(1.26, 0.03),
    "N50, 2, scale 0.1": Capacities(2, 0.1),
}
for _ratio in (1, 2):
    for _noise in ("transformers", "shallow MLPs"):
        SCENARIOS[f"{_noise}, {_ratio}, a fifth collapsed"] = Resampled(_ratio, _noise, 0.2)
    for _noise in ("transformers", "deep MLPs", "crossings"):
        SCENARIOS[f"{_noise}, {_ratio}"] = Resampled(_ratio, _noise)
for _noise in (0.3, "crossings", "transformers", "deep MLPs"):
    _name = f"until decided, {'log-normal' if _noise == 0.3 else _noise}"
    for _ratio in (1, 1.26, 1.5, 2):
        SCENARIOS[f"{_name}, {_ratio}"] = UntilDecided(Resampled(_ratio, _noise))
    SCENARIOS[f"{_name}, 1, after a look"] = UntilDecided(Resampled(1, _noise), looked=True)
for _values in (3, 6):
    for _noise, _name in (0.3, "log-normal"), ("transformers", "transformers"):
        SCENARIOS[f"{_values} equal values, {_name}"] = Swept(_values, _noise)
    SCENARIOS[f"until decided, {_values} equal values"] = Swept(_values, "transformers", True)
_MEASURES = {
    "accuracy 50% and 50%": Accuracies((0.5, 0.5)),
    "accuracy 50% and 56%, quiet": Accuracies((0.5, 0.56), 0.05),
    "accuracy 50% and 80%": Accuracies((0.5, 0.8)),
    "accuracy 50% and 80%, 16 examples": Accuracies((0.5, 0.8), examples=16),
    "accuracy 1% and 2%": Accuracies((0.01, 0.02)),
    "accuracy 0.1% and 0.1%, 200 examples": Accuracies((0.001, 0.001), examples=200),
    "accuracy 0% and 1%, 60 examples": Accuracies((0, 0.01), examples=60),
    "accuracy 99% and 99%, skewed": Accuracies((0.99, 0.99), 1),
    "accuracy 100% and 97%, skewed": Accuracies((1, 0.97), 1),
    "accuracy 100% and 99.9%": Accuracies((1, 0.999)),
    "accuracy 90% and 90%, a fifth collapsed": Accuracies((0.9, 0.9), collapsed=(0.2, 0.2)),
    "accuracy 60% and 99%, a fifth collapsed": Accuracies((0.6, 0.99), 0.1, collapsed=(0.2, 0.2)),
    "accuracy 60% and 99%, a tenth collapsed": Accuracies((0.6, 0.99), 0.1, collapsed=(0.1, 0.1)),
    "accuracy 90% and 90%, a fifth of one side collapsed": Accuracies(
        (0.9, 0.9), collapsed=(0, 0.2)
    ),
    "losses, 1, noise 0.05": LogNormal(1, 0.05),
    "losses, 2, noise 0.3": LogNormal(2, 0.3),
    "losses, 1, noise 1": LogNormal(1, 1),
    "losses, 1000, noise 1": LogNormal(1000, 1),
}
SCENARIOS |= _MEASURES | {f"one mean, {name}": Mean(truth) for name, truth in _MEASURES.items()}
SCENARIOS |= {
    "one mean, counts that mostly tie": Mean(LogNormal(1, 0.02, 13.8, 1)),
    "one mean, counts": Mean(LogNormal(1, 0.3, 300, 1)),
    "one mean, times that mostly tie": Mean(LogNormal(1, 0.03, 970, 100, True)),
    "one mean, times": Mean(LogNormal(1, 0.5, 15_000, 100, True)),
}


def judged(found: Effect, scenario: Any) -> tuple[bool, bool]:
    """Whether the verdict is false, and whether the interval holds the truth."""
    if found.by_difference:
        change, negligible = scenario.mean(1) - scenario.mean(0), NEGLIGIBLE_DIFFERENCE
        covered = found.difference_low <= change <= found.difference_high
    else:
        change, negligible = math.log(scenario.ratio), math.log(NEGLIGIBLE)
        covered = found.ratio_low <= scenario.ratio <= found.ratio_high
    true = {"higher": change > 0, "lower": change < 0, "same": abs(change) <= negligible}
    return not true.get(found.verdict, True), covered


def measure(name: str, repetitions: int) -> dict[str, float]:
    """How often any pair gets each verdict or a false one, and how often every interval holds."""
    scenario = SCENARIOS[name]
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    names, outcomes = (*VERDICTS, "false", "covered", "seeds"), []
    if isinstance(scenario, Mean):
        truth, mean = scenario.truth, scenario.truth.mean(1)
        low, high = np.transpose([mean_interval(truth.sample(1, rng)) for _ in range(repetitions)])
        return dict.fromkeys(names, math.nan) | {"covered": np.mean((low <= mean) & (mean <= high))}
    for _ in range(repetitions):
        if isinstance(scenario, UntilDecided):
            *found, seeds = scenario.run(rng)
        else:
            found, seeds = scenario.effects(rng), math.nan
        verdicts = [judged(one, scenario) for one in found]
        outcomes.append(
            [
                *(any(one.verdict == verdict for one in found) for verdict in VERDICTS),
                any(false for false, _ in verdicts),
                all(covered for _, covered in verdicts),
                seeds,
            ]
        )
    return dict(zip(names, np.mean(outcomes, axis=0).tolist(), strict=True))


def main() -> None:
    args = chosen(__doc__, SCENARIOS, 1000)
    for name in args.scenarios:
        slow = isinstance(SCENARIOS[name], Capacities) or name.startswith("until decided, 6")
        rates = measure(name, math.ceil(args.repetitions / 5) if slow else args.repetitions)
        print_row(name, rates, heading=name == args.scenarios[0])


if __name__ == "__main__":
    main()
