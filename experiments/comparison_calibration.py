"""Measure the comparisons of configurations on simulated pairs whose true ratio is known.

python -m experiments.comparison_calibration [--repetitions 1000] [SCENARIO ...]
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from experiments import capacity_calibration as n50
from experiments.arguments import chosen
from memlab.analysis.comparison import Comparison, Outcomes, Sample, compare, compare_n50

CURVE = [30_000, 20_000, 15_000, 18_000, 24_000]
VERDICTS = ("higher", "lower", "same")


@dataclass(frozen=True)
class Pair:
    """Crossing times, or thresholds. The second side's are `ratio` times the first's."""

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

    def samples(self, rng: np.random.Generator) -> list[Sample]:
        common = rng.standard_normal(max(seeds.stop for seeds in self.seeds))
        return [self._sample(side, common, rng) for side in [0] + [1] * self.tests]

    def comparisons(self, rng: np.random.Generator) -> list[Comparison]:
        baseline, *others = self.samples(rng)
        return [compare(baseline, other, self.tests) for other in others]

    def _sample(self, side: int, common: np.ndarray, rng: np.random.Generator) -> Sample:
        size, seed = (
            grid.ravel() for grid in np.meshgrid(range(len(self.medians)), self.seeds[side])
        )
        dof, step, budget = self.tail_dof, self.steps[side], self.budgets[side]
        own = rng.standard_t(dof, size.size) if dof else rng.standard_normal(size.size)
        parts = common[seed], rng.standard_normal(common.size)[seed], own
        error = np.sqrt([self.shared, self.lasting, 1 - self.shared - self.lasting]) @ parts
        times = np.take(self.medians, size) * self.ratio**side * np.exp(self.noise[side] * error)
        times = np.where(rng.random(size.size) < self.never, np.inf, np.ceil(times / step) * step)
        return Sample.of(np.minimum(times, budget), times > budget, seed, size, step)


@dataclass(frozen=True)
class Capacities:
    """N50s, from trials placed as a capacity study places them."""

    ratio: float
    spread: float
    trials: int = 24
    tests: int = 1

    def comparisons(self, rng: np.random.Generator) -> list[Comparison]:
        truth, first_size = n50.draw(n50.Truth(self.spread), rng)
        truths = [truth] + [replace(truth, n50=truth.n50 * self.ratio)] * self.tests
        chains = [n50.run_chain(each, first_size, self.trials, rng) for each in truths]
        baseline, *others = (Outcomes(*zip(*chain, strict=True)) for chain in chains)
        return [compare_n50(baseline, other, self.tests) for other in others]


def _both(seeds: int) -> tuple[range, range]:
    return range(seeds), range(seeds)


APART = range(5), range(5, 10)
SCENARIOS: dict[str, Pair | Capacities] = {
    "equal": Pair(1),
    "equal, 2 seeds": Pair(1, seeds=_both(2)),
    "equal, 20 seeds": Pair(1, seeds=_both(20)),
    "equal, 6 pairs": Pair(1, tests=6),
    "equal, other seeds": Pair(1, seeds=APART),
    "equal, 3 and 8 seeds": Pair(1, seeds=(range(3), range(8)), shared=0.5),
    "equal, one side 3 times as noisy": Pair(1, noise=(0.15, 0.45)),
    "equal, heavy tails": Pair(1, tail_dof=3),
    "equal, half censored": Pair(1, budgets=(15_000, 15_000)),
    "equal, half censored, 20 seeds": Pair(1, seeds=_both(20), budgets=(15_000, 15_000)),
    "equal, half censored, one side 3 times as noisy": Pair(
        1, seeds=_both(10), noise=(0.15, 0.45), budgets=(15_000, 15_000)
    ),
    "equal, budgets 15k and 50k": Pair(1, budgets=(15_000, 50_000)),
    "equal, a fifth never cross": Pair(1, budgets=(50_000, 50_000), never=0.2),
    "equal, evaluated every 100 and 5k": Pair(1, seeds=_both(20), steps=(100, 5_000)),
    "1.1, seed effect 90%": Pair(1.1, shared=0.9),
    "1.26": Pair(1.26),
    "1.26, evaluated every 20k": Pair(
        1.26, seeds=_both(20), noise=(0.03, 0.03), steps=(20_000,) * 2
    ),
    "1.5": Pair(1.5),
    "1.5, second half censored": Pair(1.5, budgets=(22_500, 22_500)),
    "3, second all censored": Pair(3, budgets=(25_000, 25_000)),
    "5 sizes, equal": Pair(1, CURVE),
    "5 sizes, equal, lasting seed effect": Pair(1, CURVE, lasting=0.5),
    "5 sizes, equal, other seeds, seed effect": Pair(1, CURVE, APART, shared=0.5),
    "5 sizes, equal, budget 20k": Pair(1, CURVE, budgets=(20_000, 20_000)),
    "5 sizes, equal, budget 20k, one side 3 times as noisy": Pair(
        1, CURVE, noise=(0.15, 0.45), budgets=(20_000, 20_000)
    ),
    "5 sizes, 1.26": Pair(1.26, CURVE),
    "5 sizes, 1.26, budget 20k": Pair(1.26, CURVE, budgets=(20_000, 20_000)),
    "5 sizes, 1.5, 3 seeds": Pair(1.5, CURVE, _both(3)),
    "5 sizes, 1.5, 40% noise, budget 30k": Pair(
        1.5, CURVE, noise=(0.4, 0.4), budgets=(30_000,) * 2
    ),
    "N50, equal, scale 0.03": Capacities(1, 0.03),
    "N50, equal, scale 0.3": Capacities(1, 0.3),
    "N50, equal, scale 0.1, 4 pairs": Capacities(1, 0.1, tests=4),
    "N50, 1.26, scale 0.03": Capacities(1.26, 0.03),
    "N50, 2, scale 0.1": Capacities(2, 0.1),
}


def measure(name: str, repetitions: int) -> dict[str, float]:
    """How often any pair gets each verdict, and how often every interval holds the truth."""
    scenario = SCENARIOS[name]
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    outcomes = []
    for _ in range(repetitions):
        found = scenario.comparisons(rng)
        covered = all(pair.ratio_low <= scenario.ratio <= pair.ratio_high for pair in found)
        outcomes.append([*(any(p.verdict == v for p in found) for v in VERDICTS), covered])
    return dict(zip((*VERDICTS, "covered"), np.mean(outcomes, axis=0).tolist(), strict=True))


def main() -> None:
    args = chosen(__doc__, SCENARIOS, 1000)
    print("| True ratio | `higher` | `lower` | `same` | Covered |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name in args.scenarios:
        slow = isinstance(SCENARIOS[name], Capacities)
        rates = measure(name, math.ceil(args.repetitions / 5) if slow else args.repetitions)
        print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates.values())} |", flush=True)


if __name__ == "__main__":
    main()
