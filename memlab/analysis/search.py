"""Searches for the dataset size that generalizes soonest: which trials to run, and what they show.

1. A pilot scans the sizes with a few seeds, and picks the one that looks fastest.
2. That size and the largest are trained on fresh seeds, in pairs, until the slowdown is decided.
3. Single trials near the critical size locate it.
4. On request, the two further claims are tested as the slowdown was.
5. The trials that are left narrow the critical size to a factor of 1.5, which may take many.

Sizes are picked on other seeds than they are tested on, so the tests need no allowance for the
choice. The search keeps no state: it is replayed over the stored trials, so a change to these rules
strands them.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, count, islice
from typing import Literal, NamedTuple

import numpy as np

from memlab.analysis import capacity
from memlab.analysis.effects import NEGLIGIBLE, Effect, Sample, more_seeds, pair

# Each stage has its own block of seeds: 0 for the pilot, 1 for the tests, 2 for the critical size.
SEED_BLOCK = 10_000
NARROW = 1.5  # the critical size is narrowed until its limits are within this factor
_RUNGS = (10, 20, 50)  # in tenths of a power of ten: the sizes of the scan
_BETWEEN = (15, 30, 70)
_SCAN_WIDTH = 3  # sizes a round
_PILOT_SEEDS = 2
_CANDIDATES = 3  # sizes that get that many seeds
FIRST_TEST_SEEDS = 4
_LOCATING_ROUNDS = 6  # for the critical size, before the further claims
_FIRST_SHARE = 0.9  # of the 5% of errors goes to the pilot's pick; the other sizes share the rest

Round = list[tuple[int, int]]  # the size and seed of each trial that can run at once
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


class Search:
    """One configuration's search. `follow` takes it as far as the stored trials go."""

    def __init__(self, min_size: int, max_size: int, step: int) -> None:
        self.min_size, self.largest, self.step = min_size, max_size, step
        self.runs: dict[tuple[int, int], TrialTimes] = {}  # of finished rounds, by size and seed
        self.trials: Round = []  # all that it has asked for
        self.missing: Round = []
        self.needed: int | None = None  # if `max_trials` stopped it, what the next round needs
        self.rivals: list[int] = []  # the smaller sizes, the pilot's pick first
        self._further: dict[Split, tuple[int, int]] = {}  # the sizes of the two further claims
        self._claims: dict[tuple[object, ...], Claim] = {}  # each round asks for most of them again

    def follow(
        self, find: Callable[[int, int], TrialTimes | None], max_trials: int,
        all_claims: bool = False, max_seeds: int | None = None,
    ) -> "Search":  # fmt: skip
        """Replays the rounds until a trial is missing, the search is over, or a limit is met.

        `max_trials` and `max_seeds` only end the rounds, and have no say in what they hold.
        """
        for batch in self._rounds(all_claims):
            needed = len(self.trials) + len(batch)
            seeds = max(seed % SEED_BLOCK for _, seed in batch) + 1
            if needed > max_trials and seeds > (max_seeds or 0):
                self.needed = needed
                break
            self.trials += batch
            found = {trial: times for trial in batch if (times := find(*trial))}
            if len(found) < len(batch):
                self.missing = [trial for trial in batch if trial not in found]
                break
            self.runs |= found
        return self

    # What the trials show

    @property
    def slowdowns(self) -> list[Claim]:
        """For each rival, the test of whether the largest size is slower than it."""
        others = (len(self.rivals) - 1) / (1 - _FIRST_SHARE)
        return [
            self._claim("val", self.largest, size, others if place else 1 / _FIRST_SHARE)
            for place, size in enumerate(self.rivals)
        ]

    @property
    def slowdown(self) -> Claim | None:
        """The claim to report: one that is shown, or else the first that is still open."""
        if not (claims := self.slowdowns):
            return None
        if all(claim.ruled_out for claim in claims):  # all must pass, so none is widened
            plain = (self._claim("val", claim.slow, claim.fast) for claim in claims)
            return max(plain, key=lambda claim: claim.effect.ratio_high)
        return min(claims, key=lambda claim: (not claim.shown, claim.ruled_out))

    @property
    def fastest(self) -> int | None:
        """The size that looks fastest: the reported rival, unless the largest was no slower."""
        if not (claim := self.slowdown):
            return None
        slower = claim.shown or claim.effect.ratio > 1 or not self._tested(claim.fast)
        return claim.fast if slower else self.largest

    @property
    def critical(self) -> tuple[float, float, float]:
        return critical_size(self.runs, self.fastest or self.largest)

    def further(self, split: Split) -> Claim | None:
        """One of the two optional tests; None until it has trials.

        For `val`: is the smallest size that generalizes slower than a larger one? For `train`: is
        more data fitted sooner, among the sizes at which validation first rises?
        """
        sizes = self._further.get(split)
        return self._claim(split, *sizes) if sizes and self._tested(sizes[0]) else None

    @property
    def fastest_range(self) -> tuple[int, int] | None:
        """The sizes tried that may be the fastest, if the time falls and then rises just once."""
        if not (best := self.fastest):
            return None
        sizes = sorted({size for size, _ in self.runs if size > self.critical[1]} | {best})
        tests = max(sum(bool(self._tested(size)) for size in sizes) - 1, 1)
        slower = {s for s in sizes if s != best and self._claim("val", s, best, tests).shown}
        slower |= {c.slow for c in (self.slowdown, self.further("val")) if c and c.shown}
        below = max((size for size in slower if size < best), default=0)
        above = min((size for size in slower if size > best), default=math.inf)
        possible = [size for size in sizes if below < size < above]
        return possible[0], possible[-1]

    def _claim(self, split: Split, slow: int, fast: int, tests: float = 1) -> Claim:
        seeds = self._tested(fast), self._tested(slow)
        if not all(seeds):
            return Claim(slow, fast, Effect(), False)
        if (key := (split, slow, fast, tests, *map(len, seeds))) not in self._claims:
            sides = self._sample(split, fast, seeds[0]), self._sample(split, slow, seeds[1])
            found = pair(*sides, tests, anytime=True)
            if len(seeds[0]) < 2 * FIRST_TEST_SEEDS and found.reason == "censored":
                found = replace(found, reason="seeds")  # so few may have failed by chance
            plain = found if tests == 1 else self._claim(split, slow, fast).effect
            self._claims[key] = Claim(slow, fast, found, plain.ratio_high <= NEGLIGIBLE)
        return self._claims[key]

    def _sample(self, split: Split, size: int, seeds: Sequence[int]) -> Sample:
        updates, censored = zip(*(getattr(self.runs[size, s], split) for s in seeds), strict=True)
        return Sample.of(updates, censored, seeds, self.step, times=True)

    def _seeds(self, size: int, block: int) -> list[int]:
        return [seed for own, seed in self.runs if own == size and seed // SEED_BLOCK == block]

    def _tested(self, size: int) -> list[int]:
        return self._seeds(size, 1)

    def _pilot_time(self, split: Split, size: int) -> float:
        return self._sample(split, size, self._seeds(size, 0)).value

    # Which trials come next

    def _rounds(self, all_claims: bool) -> Iterator[Round]:
        yield from self._pilot()
        yield from self._test_slowdown()
        narrowing = self._narrow()
        yield from islice(narrowing, _LOCATING_ROUNDS)
        if all_claims:
            yield from self._test_further_claims()
        yield from narrowing

    def _pilot(self) -> Iterator[Round]:
        """Scans the sizes from the largest down, and ranks the `rivals` by their speed."""
        rungs = round_sizes(self.min_size, self.largest, _RUNGS)
        while True:
            tried = [size for size in rungs if (size, 0) in self.runs]
            crossed = [size for size in tried if self._crossed(size)]
            if len(tried) < len(rungs) and (not crossed or crossed[-1] == tried[-1]):
                yield self._up_to(dict.fromkeys(rungs[len(tried) :][:_SCAN_WIDTH], 1), 0)
                continue
            # One failure may have been luck. A size next to the largest could show no slowdown.
            below = rungs[rungs.index(crossed[-1]) + 1 :][:1] if crossed else []
            apart = [size for size in tried if NARROW * size <= self.largest] or tried[1:]
            ranked = self._ranked(tried, [size for size in apart if size in crossed])
            repeated = below + ranked[:_CANDIDATES]
            if not (batch := self._up_to(dict.fromkeys(repeated, _PILOT_SEEDS), 0)):
                self.rivals = (ranked or apart[:1]) if crossed else []
                return
            yield batch

    def _ranked(self, tried: Sequence[int], candidates: Sequence[int]) -> list[int]:
        """Sorts sizes, fastest first. Neighbours count too, since a seed or two say little."""
        weights = np.array([len(self._seeds(size, 0)) * self._crossed(size) for size in tried])
        speeds = np.array([1 / self._pilot_time("val", size) for size in tried])
        near = np.eye(len(tried)) + (np.eye(len(tried), k=1) + np.eye(len(tried), k=-1)) / 2
        smoothed = near @ (weights * speeds) / np.maximum(near @ weights, 1)
        return sorted(candidates, key=lambda size: (-round(smoothed[tried.index(size)], 12), size))

    def _test_slowdown(self) -> Iterator[Round]:
        """Adds test seeds until the largest size is shown to be slower, or not to be."""
        while (claims := self.slowdowns) and not any(claim.shown for claim in claims):
            # The other sizes matter only to rule a slowdown out, once the pick has shown none.
            open_ = [c for c in (claims if claims[0].ruled_out else claims[:1]) if c.wants_seeds]
            if not open_:
                return
            yield self._more_seeds(open_)

    def _narrow(self) -> Iterator[Round]:
        """Adds single trials near the critical size until its limits are close enough."""
        seeds, top, earlier = count(2 * SEED_BLOCK), self.fastest, dict(self.runs)
        while top:
            # Not the further claims' trials, so that asking for those later strands none of these.
            runs = earlier | {t: run for t, run in self.runs.items() if t[1] >= 2 * SEED_BLOCK}
            _, low, high = critical_size(runs, top)
            low, high = max(low, self.min_size), min(high, top)
            if high <= NARROW * low or high - low <= 1:
                return
            low = max(low, min(size for size, _ in runs) / 2)
            sizes = (low * (high / low) ** share for share in (0.3, 0.45, 0.55, 0.7))
            yield [
                (min(max(_two_digits(s, round), self.min_size), top), next(seeds)) for s in sizes
            ]

    def _test_further_claims(self) -> Iterator[Round]:
        """Picks the sizes for the two tests of `further`, and adds seeds until they are decided."""
        if not (fastest := self.fastest):
            return
        sizes = round_sizes(self.min_size, self.largest)[::-1]
        _, low, high = self.critical
        edge = next((s for s in sizes if s >= (high if low else 0)), self.largest)
        if edge < self.largest:
            beyond = next((size for size in sizes if size >= 2 * edge), self.largest)
            self._further["val"] = edge, fastest if fastest > edge else beyond

        # Validation first rises between the least size that reaches its lowest level and the edge.
        rose = [size for (size, seed), run in self.runs.items() if seed < SEED_BLOCK and run.rose]
        start = min([*rose, *[size for size in sizes if size < edge][-1:]])
        band = [size for size in sizes if start <= size <= max(edge, 2 * start)]
        if len(band) > 1:
            if batch := self._up_to(dict.fromkeys(band, _PILOT_SEEDS), 0):
                yield batch
            times = {size: self._pilot_time("train", size) for size in band}
            self._further["train"] = max(
                combinations(band, 2), key=lambda p: times[p[0]] / times[p[1]]
            )

        while True:
            claims = [self._claim(split, *sizes) for split, sizes in self._further.items()]
            if not (open_ := [claim for claim in claims if claim.wants_seeds]):
                return
            yield self._more_seeds(open_)

    def _more_seeds(self, claims: Sequence[Claim]) -> Round:
        """The next test seeds for both sizes of each claim."""
        wanted: dict[int, int] = {}
        for sizes in ((claim.slow, claim.fast) for claim in claims):
            pairs = min(len(self._tested(size)) for size in sizes)
            seeds = max(more_seeds(pairs), FIRST_TEST_SEEDS)
            wanted |= {size: max(seeds, wanted.get(size, 0)) for size in sizes}
        return self._up_to(wanted, 1)

    def _up_to(self, seeds: Mapping[int, int], block: int) -> Round:
        """The trials that would give each size so many seeds of a block."""
        return [
            (size, block * SEED_BLOCK + seed)
            for size in sorted(seeds)
            for seed in range(len(self._seeds(size, block)), seeds[size])
        ]

    def _crossed(self, size: int) -> bool:
        return any(not self.runs[size, seed].val.censored for seed in self._seeds(size, 0))


def critical_size(
    runs: Mapping[tuple[int, int], TrialTimes], fastest: int
) -> tuple[float, float, float]:
    """The size that generalizes within the budget half of the time, and its 95% limits."""
    # Beyond the fastest size a run may fail by being slow, which says nothing about too few data.
    used = [(size, not run.val.censored) for (size, _), run in runs.items() if size <= fastest]
    # N50's curve falls with size and this one rises, so it is estimated on the reciprocals.
    mirror = capacity.estimate([1 / size for size, _ in used], [crossed for _, crossed in used])
    low = _two_digits(1 / mirror.n50_high, math.floor) if mirror.n50_high < math.inf else 0
    high = _two_digits(1 / mirror.n50_low, math.ceil) if mirror.n50_low else math.inf
    return 1 / mirror.n50, low, high


def round_sizes(least: int, most: int, tenths: Sequence[int] = _RUNGS + _BETWEEN) -> list[int]:
    """Both ends, and the round sizes that lie clearly between them, from the largest down."""
    sizes = {tenth * 10**power // 10 for power in range(len(str(most))) for tenth in tenths}
    inner = {size for size in sizes if 6 * least <= 5 * size and 6 * size <= 5 * most}
    return sorted({least, most, *inner}, reverse=True)


def _two_digits(size: float, rounded: Callable[[float], int]) -> int:
    unit: int = 10 ** max(len(str(int(size))) - 2, 0)
    return rounded(round(size / unit, 6)) * unit
