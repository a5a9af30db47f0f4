"""Searches for the dataset size that generalizes soonest: which trials to run next.

1. A pilot scans the sizes with a few seeds, and picks the one that looks fastest.
2. That size and the largest are trained on fresh seeds, in pairs, until the slowdown is decided.
3. Single trials near the critical size locate it.
4. On request, the two further claims are tested as the slowdown was.
5. The trials that are left narrow the critical size to a factor of 1.5, which may take many.

Sizes are picked on other seeds than they are tested on, so the tests need no allowance for the
choice. `memlab.analysis.findings` says what the trials show.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, count, islice

import numpy as np

from memlab.analysis.capacity import TAIL
from memlab.analysis.effects import more_seeds
from memlab.analysis.findings import (
    FIRST_TEST_SEEDS,
    LOCATING,
    PILOT,
    SEED_BLOCK,
    TEST,
    Claim,
    Findings,
    Split,
    TrialTimes,
    critical_size,
    times_of,
    two_digits,
)
from memlab.store.trial import Trial, crossings

NARROW = 1.5  # the critical size is narrowed until 95% of its posterior lies within this factor
_RUNGS = (10, 20, 50)  # in tenths of a power of ten: the sizes of the scan
_BETWEEN = (15, 30, 70)
_SCAN_WIDTH = 3  # sizes a round
_PILOT_SEEDS = 2
_CANDIDATES = 3  # sizes that get that many seeds
_LOCATING_ROUNDS = 6  # for the critical size, before the further claims

Round = list[tuple[int, int]]  # the size and seed of each trial that can run at once


class Search:
    """One configuration's search. `follow` takes it as far as the stored trials go."""

    def __init__(self, min_size: int, max_size: int, step: int) -> None:
        self.min_size, self.largest, self.step = min_size, max_size, step
        self.runs: dict[tuple[int, int], TrialTimes] = {}  # of finished rounds, by size and seed
        self.trials: Round = []  # all that it has asked for
        self.missing: Round = []
        self.needed: int | None = None  # if `max_trials` stopped it, what the next round needs
        self.rivals: list[int] = []  # the smaller sizes, the pilot's pick first
        self.further: dict[Split, tuple[int, int]] = {}  # the sizes of the two further claims

    @property
    def findings(self) -> Findings:
        """What the finished rounds show."""
        return Findings(self.runs, self.largest, self.step, self.rivals, self.further)

    @staticmethod
    def reader(
        find: Callable[[int, int], Trial | None], levels: Sequence[float]
    ) -> Callable[[int, int], TrialTimes | None]:
        """Turns a finder of stored trials into one of their times, as `follow` takes."""

        def times(size: int, seed: int) -> TrialTimes | None:
            trial = find(size, seed)
            return times_of(crossings(trial.curve, levels), trial.budget) if trial else None

        return times

    def follow(
        self, find: Callable[[int, int], TrialTimes | None], max_trials: int,
        all_claims: bool = False, max_seeds: int | None = None,
    ) -> "Search":  # fmt: skip
        """Takes the rounds until a trial is missing, the search is over, or a limit is met.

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
            self.runs = self.runs | found
        return self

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
            if len(tried) < len(rungs) and self._may_cross_below(tried, crossed):
                yield self._up_to(dict.fromkeys(rungs[len(tried) :][:_SCAN_WIDTH], 1), PILOT)
                continue
            # One failure may have been luck. A size next to the largest could show no slowdown.
            below = rungs[rungs.index(crossed[-1]) + 1 :][:1] if crossed else []
            apart = [size for size in tried if NARROW * size <= self.largest] or tried[1:]
            ranked = self._ranked(tried, [size for size in apart if size in crossed])
            repeated = below + ranked[:_CANDIDATES]
            if not (batch := self._up_to(dict.fromkeys(repeated, _PILOT_SEEDS), PILOT)):
                self.rivals = (ranked or apart[:1]) if crossed else []
                return
            yield batch

    def _may_cross_below(self, tried: Sequence[int], crossed: Sequence[int]) -> bool:
        """Whether to scan on. Where every crossing came late, a failure may be a slow run."""
        if not crossed or crossed[-1] == tried[-1]:
            return True
        soonest = min(self.findings.pilot_time("val", size) for size in crossed)
        budget = self.runs[tried[-1], 0].val.updates
        return 2 * soonest > budget and crossed[-1] in tried[-_SCAN_WIDTH:]

    def _ranked(self, tried: Sequence[int], candidates: Sequence[int]) -> list[int]:
        """Sorts sizes, fastest first. Neighbours count too, since a seed or two say little."""
        weights = np.array(
            [len(self.findings.seeds(size, PILOT)) * self._crossed(size) for size in tried]
        )
        speeds = np.array([1 / self.findings.pilot_time("val", size) for size in tried])
        near = np.eye(len(tried)) + (np.eye(len(tried), k=1) + np.eye(len(tried), k=-1)) / 2
        smoothed = near @ (weights * speeds) / np.maximum(near @ weights, 1)
        return sorted(candidates, key=lambda size: (-round(smoothed[tried.index(size)], 12), size))

    def _test_slowdown(self) -> Iterator[Round]:
        """Adds test seeds until the largest size is shown to be slower, or not to be."""
        while (claims := self.findings.slowdowns) and not any(claim.shown for claim in claims):
            # The other sizes matter only to rule a slowdown out, once the pick has shown none.
            open_ = [c for c in (claims if claims[0].ruled_out else claims[:1]) if c.wants_seeds]
            if not open_:
                return
            yield self._more_seeds(open_)

    def _narrow(self) -> Iterator[Round]:
        """Adds single trials near the critical size until its limits are close enough."""
        seeds, top, earlier = count(LOCATING * SEED_BLOCK), self.findings.fastest, dict(self.runs)
        while top:
            # Not the further claims' trials, so that asking for those later strands none of these.
            runs = earlier | {
                t: run for t, run in self.runs.items() if t[1] >= LOCATING * SEED_BLOCK
            }
            _, low, high = critical_size(runs, top, TAIL)
            low, high = max(low, self.min_size), min(high, top)
            if high <= NARROW * low or high - low <= 1:
                return
            low = max(low, min(size for size, _ in runs) / 2)
            sizes = (low * (high / low) ** share for share in (0.3, 0.45, 0.55, 0.7))
            yield [(min(max(two_digits(s, round), self.min_size), top), next(seeds)) for s in sizes]

    def _test_further_claims(self) -> Iterator[Round]:
        """Picks the sizes for the two further claims, and adds seeds until they are decided."""
        if not (fastest := self.findings.fastest):
            return
        sizes = round_sizes(self.min_size, self.largest)[::-1]
        _, low, high = critical_size(self.runs, fastest, TAIL)
        edge = next((s for s in sizes if s >= (high if low else 0)), self.largest)
        if edge < self.largest:
            beyond = next((size for size in sizes if size >= 2 * edge), self.largest)
            self.further["val"] = edge, fastest if fastest > edge else beyond

        # Validation first rises between the least size that reaches its lowest level and the edge.
        rose = [size for (size, seed), run in self.runs.items() if seed < SEED_BLOCK and run.rose]
        start = min([*rose, *[size for size in sizes if size < edge][-1:]])
        band = [size for size in sizes if start <= size <= max(edge, 2 * start)]
        if len(band) > 1:
            if batch := self._up_to(dict.fromkeys(band, _PILOT_SEEDS), PILOT):
                yield batch
            times = {size: self.findings.pilot_time("train", size) for size in band}
            self.further["train"] = max(
                combinations(band, 2), key=lambda p: times[p[0]] / times[p[1]]
            )

        while True:
            claims = [self.findings.claim(split, *sizes) for split, sizes in self.further.items()]
            if not (open_ := [claim for claim in claims if claim.wants_seeds]):
                return
            yield self._more_seeds(open_)

    def _more_seeds(self, claims: Sequence[Claim]) -> Round:
        """The next test seeds for both sizes of each claim."""
        wanted: dict[int, int] = {}
        for sizes in ((claim.slow, claim.fast) for claim in claims):
            pairs = min(len(self.findings.seeds(size, TEST)) for size in sizes)
            seeds = max(more_seeds(pairs), FIRST_TEST_SEEDS)
            wanted |= {size: max(seeds, wanted.get(size, 0)) for size in sizes}
        return self._up_to(wanted, TEST)

    def _up_to(self, seeds: Mapping[int, int], block: int) -> Round:
        """The trials that would give each size so many seeds of a block."""
        return [
            (size, block * SEED_BLOCK + seed)
            for size in sorted(seeds)
            for seed in range(len(self.findings.seeds(size, block)), seeds[size])
        ]

    def _crossed(self, size: int) -> bool:
        return any(
            not self.runs[size, seed].val.censored for seed in self.findings.seeds(size, PILOT)
        )


def round_sizes(least: int, most: int, tenths: Sequence[int] = _RUNGS + _BETWEEN) -> list[int]:
    """Both ends, and the round sizes that lie clearly between them, from the largest down."""
    sizes = {tenth * 10**power // 10 for power in range(len(str(most))) for tenth in tenths}
    inner = {size for size in sizes if 6 * least <= 5 * size and 6 * size <= 5 * most}
    return sorted({least, most, *inner}, reverse=True)
