"""Searches for the dataset size that generalizes soonest: which trials to run next.

1. A pilot scans the sizes with a few seeds, and picks the one that looks fastest.
2. That size and the largest are trained on fresh seeds, in pairs, until the slowdown is decided.
3. Single trials near the critical size locate it. If a verdict on the slowdown is still far off
   after 40 trials, this comes first, and then that test goes on.
4. On request, the two further claims are tested as the slowdown was.
5. The trials that are left narrow the critical size to a factor of 1.5, which may take many.

Sizes are picked on other seeds than they are tested on, so the tests need no allowance for the
choice. `memlab.analysis.findings` says what the trials show.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, count, islice

import numpy as np

from memlab.analysis.critical_values import more_seeds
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
    two_digits,
)

NARROW = 1.5  # the critical size is narrowed until its 95% limits lie within this factor
_RUNGS = (10, 20, 50)  # in tenths of a power of ten: the sizes of the scan
_BETWEEN = (15, 30, 70)  # and those that the further claims may also use
_APART = 1.2  # sizes that are closer than this factor are not worth telling apart
_SCAN_WIDTH = 3  # sizes a round
_PILOT_SEEDS = 2
_CANDIDATES = 3  # sizes that get that many seeds
_PATIENCE = 40  # trials, after which a slow test of the slowdown lets the critical size go first
_LOCATING_ROUNDS = 6  # for the critical size, before anything else goes on
_LOCATING_PLACES = (0.3, 0.45, 0.55, 0.7)  # of a round's sizes between its limits, on a log scale

Round = list[tuple[int, int]]  # the size and seed of each trial that can run at once


class Search:
    """One configuration's search. `follow` takes it as far as the stored trials go.

    Attributes:
        min_size: The least size that it may try.
        largest: The greatest, whose slowdown is in question.
        step: The updates between evaluations.
        runs: The times of the whole rounds' trials, by size and seed.
        trials: All the trials that it has asked for, in order.
        missing: Those of the latest round that are not stored yet.
        needed: If `max_trials` stopped it, the least value that buys the next round.
        rivals: The sizes that the largest is tested against, the pilot's pick first.
        further: The slow and the fast size of each further claim.
    """

    def __init__(self, min_size: int, max_size: int, step: int) -> None:
        self.min_size = min_size
        self.largest = max_size
        self.step = step
        self.runs: dict[tuple[int, int], TrialTimes] = {}
        self.trials: Round = []
        self.missing: Round = []
        self.needed: int | None = None
        self.rivals: list[int] = []
        self.further: dict[Split, tuple[int, int]] = {}

    @property
    def findings(self) -> Findings:
        """What the finished rounds show."""
        return Findings(self.runs, self.largest, self.step, self.rivals, self.further)

    def follow(
        self,
        find: Callable[[int, int], TrialTimes | None],
        max_trials: int,
        all_claims: bool = False,
        max_seeds: int | None = None,
    ) -> "Search":
        """Takes the rounds until a trial is missing, the search is over, or a limit is met.

        The limits only end the rounds, and have no say in what they hold.

        Args:
            find: Gives the times of the trial with a size and a seed, or None if it is not stored.
            max_trials: The most trials in all.
            all_claims: Whether to test the two further claims too.
            max_seeds: Lets it go on past `max_trials`, until a stage would take more seeds.

        Returns:
            The search itself.
        """
        for batch in self._rounds(all_claims):
            needed = len(self.trials) + len(batch)
            seeds = max(seed % SEED_BLOCK for _, seed in batch) + 1
            if needed > max_trials and seeds > (max_seeds or 0):
                self.needed = needed
                break
            self.trials += batch
            stored = {trial: times for trial in batch if (times := find(*trial))}
            if len(stored) < len(batch):
                self.missing = [trial for trial in batch if trial not in stored]
                break
            self.runs = self.runs | stored
        return self

    def _rounds(self, all_claims: bool) -> Iterator[Round]:
        """Yields every round of the search. Each is chosen once the one before is in `runs`."""
        yield from self._pilot()
        yield from self._test_slowdown(may_pause=True)
        narrowing = self._narrow()
        yield from islice(narrowing, _LOCATING_ROUNDS)
        self._add_a_rival_that_generalizes()
        yield from self._test_slowdown(may_pause=False)
        if all_claims:
            yield from self._test_optional_tests()
        yield from narrowing

    def _pilot(self) -> Iterator[Round]:
        """Scans the sizes from the largest down, and ranks the `rivals` by their speed."""
        rungs = round_sizes(self.min_size, self.largest, _RUNGS)
        while True:
            tried = [size for size in rungs if (size, 0) in self.runs]
            crossed = [size for size in tried if self.findings.has_crossed(size)]
            if len(tried) < len(rungs) and self._may_cross_below(tried, crossed):
                yield self._up_to(dict.fromkeys(rungs[len(tried) :][:_SCAN_WIDTH], 1), PILOT)
                continue
            # One failure may have been luck. A size next to the largest could show no slowdown.
            first_failure = rungs[rungs.index(crossed[-1]) + 1 :][:1] if crossed else rungs[:1]
            apart = [size for size in tried if NARROW * size <= self.largest] or tried[1:]
            ranked = self._ranked(tried, [size for size in apart if size in crossed])
            repeated = first_failure + ranked[:_CANDIDATES]
            batch = self._up_to(dict.fromkeys(repeated, _PILOT_SEEDS), PILOT)
            if not batch:
                if crossed:
                    self.rivals = ranked or apart[:1]
                return
            yield batch

    def _may_cross_below(self, tried: Sequence[int], crossed: Sequence[int]) -> bool:
        """Says whether to scan on. Where every crossing came late, a failure may be a slow run."""
        if not crossed or crossed[-1] == tried[-1]:
            return True
        soonest = min(self.findings.pilot_time("val", size) for size in crossed)
        budget = self.runs[tried[-1], 0].val.updates
        return 2 * soonest > budget and crossed[-1] in tried[-_SCAN_WIDTH:]

    def _ranked(self, tried: Sequence[int], candidates: Sequence[int]) -> list[int]:
        """Sorts sizes, fastest first. Neighbours count half, since a seed or two say little."""
        findings = self.findings
        seeds = np.array([len(findings.seeds(size, PILOT)) for size in tried])
        weights = np.where([findings.has_crossed(size) for size in tried], seeds, 0)
        speeds = np.array([1 / findings.pilot_time("val", size) for size in tried])
        kernel = np.eye(len(tried)) + (np.eye(len(tried), k=1) + np.eye(len(tried), k=-1)) / 2
        smoothed = kernel @ (weights * speeds) / np.maximum(kernel @ weights, 1)
        return sorted(candidates, key=lambda size: (-round(smoothed[tried.index(size)], 12), size))

    def _test_slowdown(self, may_pause: bool) -> Iterator[Round]:
        """Adds test seeds until the largest size is shown to be slower, or not to be.

        With `may_pause`, it also stops once it has taken many trials and a verdict is still far
        off: that is, even an ordinary confidence interval, which is narrower, would give none.
        """
        while open_claims := _open_slowdowns(self.findings):
            is_late = may_pause and len(self.trials) >= _PATIENCE
            if is_late and _open_slowdowns(replace(self.findings, anytime=False)):
                return
            yield self._more_seeds(open_claims)

    def _add_a_rival_that_generalizes(self) -> None:
        """If no rival has crossed, adds one halfway between the critical size and the largest.

        Beating sizes that never generalize would say nothing about a slowdown.
        """
        findings = self.findings
        if not self.rivals or any(map(findings.has_crossed, self.rivals)):
            return
        _, _, critical_high = findings.critical
        if _APART * critical_high <= self.largest:
            size = two_digits(math.sqrt(critical_high * self.largest), round)
            if size < self.largest and size not in self.rivals:
                self.rivals = [*self.rivals, size]

    def _narrow(self) -> Iterator[Round]:
        """Adds single trials near the critical size until its limits are close enough."""
        fastest = self.findings.fastest
        if not fastest:
            return
        seeds = count(LOCATING * SEED_BLOCK)
        # It goes by no later stage's trials, so that asking for those strands none of its own.
        runs = dict(self.runs)
        while True:
            _, low, high = critical_size(runs, fastest)
            low = max(low, self.min_size)
            high = min(high, fastest)
            if high <= NARROW * low or high - low <= 1:
                return
            low = max(low, min(size for size, _ in runs) / 2)
            sizes = [two_digits(low * (high / low) ** place, round) for place in _LOCATING_PLACES]
            batch = [(min(max(size, self.min_size), fastest), next(seeds)) for size in sizes]
            yield batch
            runs |= {trial: self.runs[trial] for trial in batch}

    def _test_optional_tests(self) -> Iterator[Round]:
        """Picks the sizes for the two further claims, and adds seeds until they are decided."""
        fastest = self.findings.fastest
        if not fastest:
            return
        sizes = round_sizes(self.min_size, self.largest)[::-1]
        _, low, high = critical_size(self.runs, fastest)
        # The least size that surely generalizes.
        edge = next((size for size in sizes if size >= (high if low else 0)), self.largest)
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
                combinations(band, 2), key=lambda sides: times[sides[0]] / times[sides[1]]
            )

        while True:
            claims = [self.findings.claim(split, *sides) for split, sides in self.further.items()]
            open_claims = [claim for claim in claims if claim.wants_seeds]
            if not open_claims:
                return
            yield self._more_seeds(open_claims)

    def _more_seeds(self, claims: Sequence[Claim]) -> Round:
        """Returns the next test seeds for both sizes of each claim."""
        wanted: dict[int, int] = {}
        for claim in claims:
            sizes = claim.slow, claim.fast
            pairs = min(len(self.findings.seeds(size, TEST)) for size in sizes)
            seeds = max(more_seeds(pairs), FIRST_TEST_SEEDS)
            wanted |= {size: max(seeds, wanted.get(size, 0)) for size in sizes}
        return self._up_to(wanted, TEST)

    def _up_to(self, seeds: Mapping[int, int], block: int) -> Round:
        """Returns the trials that would give each size so many seeds of one stage's block."""
        return [
            (size, block * SEED_BLOCK + seed)
            for size in sorted(seeds)
            for seed in range(len(self.findings.seeds(size, block)), seeds[size])
        ]


def _open_slowdowns(findings: Findings) -> list[Claim]:
    """Returns the tests of the slowdown that should get more seeds; none once one has shown it."""
    claims = findings.slowdowns
    if not claims or any(claim.shown for claim in claims):
        return []
    if not claims[0].ruled_out:  # the other sizes matter only once the pick has shown no slowdown
        claims = claims[:1]
    return [claim for claim in claims if claim.wants_seeds]


def round_sizes(least: int, most: int, tenths: Sequence[int] = _RUNGS + _BETWEEN) -> list[int]:
    """Returns both ends, and the round sizes clearly between them, from the largest down.

    A round size is one of `tenths`, as tenths of a power of ten: 15 gives 15, 150, 1,500 and so on.
    """
    sizes = {tenth * 10**power // 10 for power in range(len(str(most))) for tenth in tenths}
    inner = {size for size in sizes if 6 * least <= 5 * size and 6 * size <= 5 * most}
    return sorted({least, most, *inner}, reverse=True)
