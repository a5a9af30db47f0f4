"""Measure how often following the advice for an undecided result decides it, and how rightly.

python -m experiments.advice_calibration [--repetitions 200] [SCENARIO ...]
"""

import itertools
import math
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from experiments import capacity_calibration as n50
from experiments.arguments import chosen
from memlab.analysis import undecided
from memlab.analysis.comparison import Outcomes, Sample, compare, compare_n50
from memlab.analysis.sweet_spot import find_speedup, find_sweet_spot
from memlab.analysis.undecided import Advice

SIZES = (1000, 2000, 4000, 8000, 16_000)
NEVER = 1e7
VALLEY = (NEVER, NEVER, 17_000, 14_000, 15_000, 17_000, 20_000)  # at 250, 500 and then SIZES
FLAT = (15_000.0,) * 7
FALLING = (NEVER, NEVER, 17_000, 16_000, 15_000, 14_000, 13_000)


@dataclass(frozen=True)
class Crossings:
    question: str
    right: tuple[str, ...]  # the verdicts that are true
    medians: Sequence[float]
    ratio: float = 1  # of the second side, in a comparison
    sizes: tuple[float, ...] = SIZES
    seeds: int = 5
    budget: int = 50_000
    step: int = 100

    def ask(self, seed: int) -> tuple[str, Advice]:
        runs = self._sample(seed, 0)
        arrays = runs.sizes, runs.values, runs.censored
        if self.question == "sweet spot":
            return find_sweet_spot(*arrays).verdict, undecided.advise_sweet_spot(runs)
        if self.question == "speedup":
            return find_speedup(*arrays).verdict, undecided.advise_speedup(runs)
        other = self._sample(seed, 1)
        return compare(runs, other).verdict, undecided.advise_comparison(runs, other)

    def following(self, advice: Advice) -> "Crossings":
        changes = {
            name: value for name in ("seeds", "budget", "step") if (value := getattr(advice, name))
        }
        return replace(self, sizes=self.sizes + advice.sizes, **changes)

    def _sample(self, seed: int, side: int) -> Sample:
        """A run keeps its time when others are added, as a stored trial does."""
        errors = [
            np.random.default_rng([seed, side, size]).normal(0, 0.15, self.seeds)
            for size in self.sizes
        ]
        logs = np.interp(np.log2(self.sizes), np.log2((250, 500, *SIZES)), np.log(self.medians))
        times = self.ratio**side * np.exp(logs[:, None] + errors).ravel()
        times = np.ceil(times / self.step) * self.step
        seeds, sizes = (grid.ravel() for grid in np.meshgrid(range(self.seeds), self.sizes))
        return Sample.of(
            np.minimum(times, self.budget), times > self.budget, seeds, sizes, self.step
        )


@dataclass(frozen=True)
class Capacities:
    right: tuple[str, ...]
    ratio: float
    spread: float
    trials: int = 14  # for each seed
    seeds: int = 1

    def ask(self, seed: int) -> tuple[str, Advice]:
        sides = []
        for side in (0, 1):
            truth = n50.Truth(self.spread, 500 * self.ratio**side)
            rng = np.random.default_rng([seed, side])
            chains = [n50.run_chain(truth, 256, self.trials, rng) for _ in range(self.seeds)]
            sizes, fitted = zip(*itertools.chain(*chains), strict=True)
            sides.append(Outcomes(sizes, fitted, self.seeds))
        return compare_n50(*sides).verdict, undecided.advise_n50(*sides)

    def following(self, advice: Advice) -> "Capacities":
        return replace(self, seeds=advice.seeds or self.seeds)


SCENARIOS: dict[str, Crossings | Capacities] = {
    "sweet spot, valley": Crossings("sweet spot", ("interior",), VALLEY),
    "sweet spot, valley, budget 17k": Crossings(
        "sweet spot", ("interior",), VALLEY, sizes=(500, *SIZES), budget=17_000
    ),
    "sweet spot, valley, evaluated every 10k": Crossings(
        "sweet spot", ("interior",), VALLEY, sizes=(500, *SIZES), step=10_000
    ),
    "sweet spot, flat": Crossings("sweet spot", ("none",), FLAT),
    "sweet spot, falling": Crossings("sweet spot", ("none",), FALLING),
    "speedup, flat": Crossings("speedup", ("none",), FLAT),
    "speedup, falling": Crossings("speedup", ("earlier",), FALLING),
    "comparison, equal": Crossings("comparison", ("same",), FLAT, sizes=(1000,)),
    "comparison, 1.3": Crossings("comparison", ("higher",), FLAT, 1.3, sizes=(1000,)),
    "comparison, 1.3, budget 14k": Crossings("comparison", ("higher",), FLAT, 1.3, budget=14_000),
    "N50, 1.3, scale 0.05": Capacities(("higher",), 1.3, 0.05),
    "N50, 1.3, scale 0.15": Capacities(("higher",), 1.3, 0.15, 24),
}


def measure(name: str, repetitions: int) -> tuple[Counter[str], float, float, float, float]:
    """The reasons, the median seeds advised, and the shares decided once, twice and wrongly."""
    first_seed = zlib.crc32(name.encode())
    reasons: Counter[str] = Counter()
    seeds, rounds, wrong = [], [], 0
    for seed in range(first_seed, first_seed + repetitions):
        scenario, followed = SCENARIOS[name], 0
        verdict, advice = scenario.ask(seed)
        if verdict == "undecided":
            reasons[advice.reason] += 1
            seeds.append(advice.seeds or scenario.seeds)
            while verdict == "undecided" and followed < 2:
                scenario, followed = scenario.following(advice), followed + 1
                verdict, advice = scenario.ask(seed)
            rounds.append(math.inf if verdict == "undecided" else followed)
        wrong += verdict not in ("undecided", *scenario.right)
    once, twice = (float(np.mean(np.array(rounds) <= most)) for most in (1, 2))
    return reasons, float(np.median(seeds)), once, twice, wrong / repetitions


def main() -> None:
    args = chosen(__doc__, SCENARIOS, 200)
    print(
        "| Truth | Undecided | Usual reason | Seeds advised | Decided at once | Or next | Wrong |"
    )
    print("| --- | ---: | --- | ---: | ---: | ---: | ---: |")
    for name in args.scenarios:
        reasons, seeds, once, twice, wrong = measure(name, args.repetitions)
        share, usual = reasons.total() / args.repetitions, reasons.most_common(1)[0][0]
        cells = f"{share:.0%} | `{usual}` | {seeds:.0f} | {once:.0%} | {twice:.0%} | {wrong:.1%}"
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
