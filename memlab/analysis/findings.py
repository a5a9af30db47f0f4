"""What the trials of a sweet-spot search show: the slowdown, the fastest and the critical size.

`Findings` is built from plain data, and knows nothing of the rule that picked the trials.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from memlab.analysis import capacity
from memlab.analysis.effects import NEGLIGIBLE, Effect, Sample, pair

# Each stage of a search has its own block of seeds, so a trial's seed says what it was for.
SEED_BLOCK = 10_000
PILOT, TEST, LOCATING = range(3)
FIRST_TEST_SEEDS = 4
_FIRST_SHARE = 0.9  # of the 5% of errors goes to the pilot's pick; the other sizes share the rest
# The chance of generalizing may rise far more slowly with size than N50's prior expects, so the
# critical size's limits must leave out less of the posterior to hold 95% of the time.
_CRITICAL_TAIL = 0.005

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


def times_of(crossings: Iterable[Mapping[str, Any]], budget: int) -> TrialTimes:
    """From a trial's row for each split and level, with the levels in rising order."""
    rows = list(crossings)
    # A run that diverged could never have crossed, so it counts as watched to the end.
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
        return self.effect.ratio_low > 1

    @property
    def wants_seeds(self) -> bool:
        return not (self.shown or self.ruled_out) and self.effect.reason in ("seeds", None)


_Crossings = tuple[tuple[int, Crossing], ...]  # of one size, each with its seed


@dataclass(frozen=True)
class Findings:
    """The claims that follow from a search's runs, and from the sizes that it chose to compare."""

    # By size and seed. Only whole rounds, since the runs that end first are the fast ones.
    runs: Mapping[tuple[int, int], TrialTimes]
    largest: int  # the size whose slowdown is in question
    step: int  # updates between evaluations
    rivals: Sequence[int]  # the smaller sizes that it is tested against, the pilot's pick first
    further: Mapping[Split, tuple[int, int]]  # the slow and the fast size of each further claim

    @property
    def slowdowns(self) -> list[Claim]:
        """For each rival, the test of whether the largest size is slower than it."""
        others = (len(self.rivals) - 1) / (1 - _FIRST_SHARE)
        return [
            self.claim("val", self.largest, size, others if place else 1 / _FIRST_SHARE)
            for place, size in enumerate(self.rivals)
        ]

    @property
    def slowdown(self) -> Claim | None:
        """The claim to report: one that is shown, or else the first that is still open."""
        if not (claims := self.slowdowns):
            return None
        if all(claim.ruled_out for claim in claims):  # all must pass, so none is widened
            plain = (self.claim("val", claim.slow, claim.fast) for claim in claims)
            return max(plain, key=lambda claim: claim.effect.ratio_high)
        return min(claims, key=lambda claim: (not claim.shown, claim.ruled_out))

    @property
    def fastest(self) -> int | None:
        """The size that looks fastest: the reported rival, unless the largest was no slower."""
        if not (claim := self.slowdown):
            return None
        if claim.shown or not (self._tested(claim.fast) and self._tested(claim.slow)):
            return claim.fast
        ratio = claim.effect.ratio
        if math.isnan(ratio):  # one of them has only a bound
            ratio = self._time("val", claim.slow, TEST) / self._time("val", claim.fast, TEST)
        return claim.fast if ratio > 1 else self.largest

    @property
    def critical(self) -> tuple[float, float, float]:
        return critical_size(self.runs, self.fastest or self.largest)

    def further_claim(self, split: Split) -> Claim | None:
        """One of the two optional tests; None until it has trials.

        For `val`: is the smallest size that generalizes slower than a larger one? For `train`: is
        more data fitted sooner, among the sizes at which validation first rises?
        """
        sizes = self.further.get(split)
        return self.claim(split, *sizes) if sizes and self._tested(sizes[0]) else None

    @property
    def fastest_range(self) -> tuple[int, int] | None:
        """The sizes tried that may be the fastest, if the time falls and then rises just once."""
        if not (best := self.fastest):
            return None
        sizes = sorted({size for size, _ in self.runs if size > self.critical[1]} | {best})
        tests = max(sum(bool(self._tested(size)) for size in sizes) - 1, 1)
        slower = {s for s in sizes if s != best and self.claim("val", s, best, tests).shown}
        slower |= {c.slow for c in (self.slowdown, self.further_claim("val")) if c and c.shown}
        below = max((size for size in slower if size < best), default=0)
        above = min((size for size in slower if size > best), default=math.inf)
        possible = [size for size in sizes if below < size < above]
        return possible[0], possible[-1]

    def claim(self, split: Split, slow: int, fast: int, tests: float = 1) -> Claim:
        """Compares two sizes on their test seeds, as one of so many `tests`."""
        if not (self._tested(fast) and self._tested(slow)):
            return Claim(slow, fast, Effect(), False)
        sides = [self._crossings(split, size, TEST) for size in (fast, slow)]
        plain = _compare(*sides, self.step, 1)
        return Claim(slow, fast, _compare(*sides, self.step, tests), plain.ratio_high <= NEGLIGIBLE)

    def seeds(self, size: int, block: int) -> list[int]:
        """The seeds of one stage that a size was trained on."""
        return [seed for own, seed in self.runs if own == size and seed // SEED_BLOCK == block]

    def pilot_time(self, split: Split, size: int) -> float:
        return self._time(split, size, PILOT)

    def _time(self, split: Split, size: int, block: int) -> float:
        return _sample(self._crossings(split, size, block), self.step).value

    def _tested(self, size: int) -> list[int]:
        return self.seeds(size, TEST)

    def _crossings(self, split: Split, size: int, block: int) -> _Crossings:
        return tuple((s, getattr(self.runs[size, s], split)) for s in self.seeds(size, block))


@lru_cache(maxsize=256)  # each round of a search asks for most of its comparisons again
def _compare(fast: _Crossings, slow: _Crossings, step: int, tests: float) -> Effect:
    found = pair(_sample(fast, step), _sample(slow, step), tests, anytime=True)
    if len(fast) < 2 * FIRST_TEST_SEEDS and found.reason == "censored":
        return replace(found, reason="seeds")  # so few may have failed by chance
    return found


def _sample(crossings: _Crossings, step: int) -> Sample:
    seeds, updates, censored = zip(*((seed, *found) for seed, found in crossings), strict=True)
    return Sample.of(updates, censored, seeds, step, times=True)


def critical_size(
    runs: Mapping[tuple[int, int], TrialTimes], fastest: int, tail: float = _CRITICAL_TAIL
) -> tuple[float, float, float]:
    """The size that generalizes within the budget half of the time, and its 95% limits."""
    # Beyond the fastest size a run may fail by being slow, which says nothing about too few data.
    used = [(size, not run.val.censored) for (size, _), run in runs.items() if size <= fastest]
    # N50's curve falls with size and this one rises, so it is estimated on the reciprocals.
    mirror = capacity.estimate([1 / size for size, _ in used], [ok for _, ok in used], tail)
    low = two_digits(1 / mirror.n50_high, math.floor) if mirror.n50_high < math.inf else 0
    high = two_digits(1 / mirror.n50_low, math.ceil) if mirror.n50_low else math.inf
    return 1 / mirror.n50, low, high


def two_digits(size: float, rounded: Callable[[float], int]) -> int:
    """A size rounded to two significant digits."""
    unit: int = 10 ** max(len(str(int(size))) - 2, 0)
    return rounded(round(size / unit, 6)) * unit
