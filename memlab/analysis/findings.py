"""What the trials of a sweet-spot search show: the slowdown, the fastest and the critical size.

`Findings` is built from plain data, and knows nothing of the rule that picked the trials.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

from memlab.analysis import capacity
from memlab.analysis.contrasts import NEGLIGIBLE, Effect
from memlab.analysis.effects import Family
from memlab.analysis.samples import Sample
from memlab.analysis.sweet_spot import time_ratio

# Each stage of a search has its own block of seeds, so a trial's seed says what it was for.
SEED_BLOCK = 10_000
PILOT, TEST, LOCATING = range(3)
FIRST_TEST_SEEDS = 4
_FIRST_SHARE = 0.9  # of the 5% of errors goes to the pilot's pick; the other sizes share the rest

Split = Literal["val", "train"]


class Crossing(NamedTuple):
    """When a run first reached the level."""

    updates: int  # the budget, if censored
    censored: bool


class TrialTimes(NamedTuple):
    """What the search needs of one trial: when each split crossed."""

    val: Crossing
    train: Crossing
    rose: bool  # whether validation reached its lowest level


Runs = Mapping[tuple[int, int], TrialTimes]  # by size and seed
_AtOneSize = tuple[tuple[int, Crossing], ...]  # each seed, with its crossing


def times_of(crossings: Iterable[Mapping[str, Any]], budget: int) -> TrialTimes:
    """Returns when a trial reached its highest level.

    Args:
        crossings: The trial's row for each split and level, with the levels in rising order.
        budget: Its budget. A run that diverged could never have crossed, so a censored run always
            counts as watched for this long.
    """
    rows = list(crossings)
    highest = {
        row["split"]: Crossing(budget if row["censored"] else row["updates"], row["censored"])
        for row in rows
    }
    rose = not all(row["censored"] for row in rows if row["split"] == "val")
    return TrialTimes(highest["val"], highest["train"], rose)


@dataclass(frozen=True)
class Claim:
    """The test of whether size `slow` takes longer than size `fast`. `effect` is their ratio."""

    slow: int
    fast: int
    effect: Effect
    ruled_out: bool  # whether the ratio is shown to be at most negligible

    @property
    def shown(self) -> bool:
        """Whether `slow` is shown to take longer."""
        return self.effect.ratio_low > 1

    @property
    def wants_seeds(self) -> bool:
        """Whether the claim is open, and more seeds could decide it."""
        return not (self.shown or self.ruled_out) and self.effect.reason in ("seeds", None)


@dataclass(frozen=True)
class Findings:
    """The claims that follow from a search's runs, and from the sizes that it chose to compare.

    Attributes:
        runs: Those of whole rounds only, since the runs that end first are the fast ones.
        largest: The size whose slowdown is in question.
        step: The updates between evaluations.
        rivals: The smaller sizes that the largest is tested against, the pilot's pick first.
        further: The slow and the fast size of the optional claim about each split.
        anytime: Whether the intervals allow for a look after every round, as a verdict's must.
    """

    runs: Runs
    largest: int
    step: int
    rivals: Sequence[int]
    further: Mapping[Split, tuple[int, int]]
    anytime: bool = True

    @cached_property
    def slowdowns(self) -> list[Claim]:
        """For each rival, the test of whether the largest size is slower than it."""
        for_the_others = (len(self.rivals) - 1) / (1 - _FIRST_SHARE)
        return [
            self.claim("val", self.largest, size, for_the_others if rank else 1 / _FIRST_SHARE)
            for rank, size in enumerate(self.rivals)
        ]

    @cached_property
    def slowdown(self) -> Claim | None:
        """The claim to report: one that is shown, or else the first that is still open."""
        claims = self.slowdowns
        if not claims:
            return None
        if all(claim.ruled_out for claim in claims):  # all must pass, so none is widened
            plain = (self.claim("val", claim.slow, claim.fast) for claim in claims)
            return max(plain, key=lambda claim: claim.effect.ratio_high)
        return min(claims, key=lambda claim: (not claim.shown, claim.ruled_out))

    @cached_property
    def fastest(self) -> int | None:
        """The size that looks fastest: the reported rival, unless the largest was no slower.

        If that rival never crossed, it is the largest size that did.
        """
        claim = self.slowdown
        if not claim:
            return None
        if not self.has_crossed(claim.fast):
            return max(self.runs, key=lambda trial: (self.has_crossed(trial[0]), trial))[0]
        if claim.shown or not {claim.slow, claim.fast} <= set(self._tested_sizes):
            return claim.fast
        ratio = claim.effect.ratio
        if math.isnan(ratio):  # one of them has only a bound
            ratio = self._time("val", claim.slow, TEST) / self._time("val", claim.fast, TEST)
        return claim.fast if ratio > 1 else self.largest

    @cached_property
    def critical(self) -> tuple[float, float, float]:
        """The critical size and its 95% limits, as `critical_size` gives them.

        The upper limit is never a size beyond the largest. It is the largest itself if half of the
        runs at the fastest size crossed, and otherwise open, since there may be no such size.
        """
        fastest = self.fastest or self.largest
        estimate, low, high = critical_size(self.runs, fastest)
        if high > self.largest:
            high = self.largest if self.share_crossed(fastest) >= 0.5 else math.inf
        return estimate, low, high

    @property
    def fastest_range(self) -> tuple[int, int] | None:
        """The least and the greatest size that crossed, and that may be the fastest.

        It takes the time to fall and then rise just once, so a size that is shown to be slower
        also rules out those beyond it. So does a size near the critical one that never crossed.
        """
        best = self.fastest
        if not best:
            return None
        _, critical_low, critical_high = self.critical
        sizes = sorted({size for size, _ in self.runs if size > critical_low} | {best})
        others = [size for size in sizes if size != best]
        comparisons = max(len(set(others) & set(self._tested_sizes)), 1)
        slower = {size for size in others if self.claim("val", size, best, comparisons).shown}
        slower |= {
            claim.slow
            for claim in (self.slowdown, self.optional_test("val"))
            if claim and claim.shown
        }
        slower |= {size for size in others if size <= critical_high and not self.has_crossed(size)}
        below = max((size for size in slower if size < best), default=0)
        above = min((size for size in slower if size > best), default=math.inf)
        possible = [size for size in others if below < size < above and self.has_crossed(size)]
        return min([best, *possible]), max([best, *possible])

    def optional_test(self, split: Split) -> Claim | None:
        """Returns one of the two optional tests, or None until it has trials.

        For `val`: is the smallest size that generalizes slower than a larger one? For `train`: is
        more data fitted sooner, among the sizes at which validation first rises?
        """
        if split not in self.further or self.further[split][0] not in self._tested_sizes:
            return None
        return self.claim(split, *self.further[split])

    def claim(self, split: Split, slow: int, fast: int, comparisons: float = 1) -> Claim:
        """Compares two sizes on their test seeds, as one of so many `comparisons`."""
        sizes = self._tested_sizes
        if slow not in sizes or fast not in sizes:
            return Claim(slow, fast, Effect(), False)
        crossings = tuple(self._crossings(split, size, TEST) for size in sizes)
        family = _family(crossings, self.step, self.anytime)
        sides = sizes.index(slow), sizes.index(fast)
        effect = time_ratio(family, *sides, comparisons)
        if effect.reason == "censored" and len(self.seeds(fast, TEST)) < 2 * FIRST_TEST_SEEDS:
            effect = replace(effect, reason="seeds")  # so few may have failed by chance
        ruled_out = time_ratio(family, *sides).ratio_high <= NEGLIGIBLE
        return Claim(slow, fast, effect, ruled_out)

    def seeds(self, size: int, block: int) -> list[int]:
        """Returns the seeds of one stage, such as `PILOT`, that a size was trained on."""
        return [
            seed for run_size, seed in self.runs if run_size == size and seed // SEED_BLOCK == block
        ]

    def share_crossed(self, size: int) -> float:
        """Returns the share of a size's runs whose validation crossed; 0 if it has none."""
        crossed = [not run.val.censored for trial, run in self.runs.items() if trial[0] == size]
        return sum(crossed) / max(len(crossed), 1)

    def has_crossed(self, size: int) -> bool:
        """Says whether validation crossed in any run at a size."""
        return self.share_crossed(size) > 0

    def pilot_time(self, split: Split, size: int) -> float:
        """Returns one over the mean speed of the pilot's runs at a size."""
        return self._time(split, size, PILOT)

    @cached_property
    def _tested_sizes(self) -> list[int]:
        """The sizes that have test seeds, from the smallest up."""
        return sorted({size for size, seed in self.runs if seed // SEED_BLOCK == TEST})

    def _time(self, split: Split, size: int, block: int) -> float:
        """Returns one over the mean speed of one stage's runs at a size."""
        return _sample(self._crossings(split, size, block), self.step).value

    def _crossings(self, split: Split, size: int, block: int) -> _AtOneSize:
        """Returns when one split crossed in each of one stage's runs at a size."""
        seeds = self.seeds(size, block)
        return tuple((seed, getattr(self.runs[size, seed], split)) for seed in seeds)


@lru_cache(maxsize=256)  # a search is followed from its start again after each round
def _family(by_size: tuple[_AtOneSize, ...], step: int, anytime: bool) -> Family:
    """Returns the crossing times at several sizes, ready to be compared with each other."""
    return Family([_sample(crossings, step) for crossings in by_size], anytime)


def _sample(crossings: _AtOneSize, step: int) -> Sample:
    """Returns the crossings at one size as a sample of times, measured every `step` updates."""
    return Sample.of(
        [crossing.updates for _, crossing in crossings],
        [crossing.censored for _, crossing in crossings],
        [seed for seed, _ in crossings],
        step,
        kind="time",
    )


def critical_size(runs: Runs, fastest: int) -> tuple[float, float, float]:
    """Estimates the size at which half of the runs generalize within the budget.

    Args:
        runs: A search's runs.
        fastest: Runs at larger sizes are left out, since they may fail by being slow, which says
            nothing about too few data.

    Returns:
        The estimate, which is NaN unless it lies among the sizes tried, and its 95% limits, rounded
        outward to two digits. An unknown limit is 0 or inf.
    """
    used = {trial: run for trial, run in runs.items() if trial[0] <= fastest}
    # N50's curve falls with size and this one rises, so it is estimated on the reciprocals.
    mirror = capacity.estimate(
        [1 / size for size, _ in used], [not run.val.censored for run in used.values()]
    )
    low = two_digits(1 / mirror.n50_high, math.floor) if mirror.n50_high < math.inf else 0
    high = two_digits(1 / mirror.n50_low, math.ceil) if mirror.n50_low else math.inf
    return 1 / mirror.n50, low, high


def two_digits(size: float, rounded: Callable[[float], int]) -> int:
    """Rounds a size to two significant digits, with `round`, `math.floor` or `math.ceil`."""
    unit: int = 10 ** max(len(str(int(size))) - 2, 0)
    return rounded(round(size / unit, 6)) * unit
