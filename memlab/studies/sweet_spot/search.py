"""Which trials a sweet-spot study runs, round by round, and when it stops.

The search keeps no state: it is replayed over the trials that exist. A size's seeds are always
0, 1, 2, ... and sizes are round numbers, so a crossing study's grid holds many of the same trials.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from memlab.analysis import capacity
from memlab.studies.sweet_spot.look import MIN_SEEDS, Crossing, Look, Times

_RUNGS = (10, 20, 50)  # in tenths of a power of ten: the sizes of the scan
_BETWEEN = (15, 30, 70)
_SCAN_WIDTH = 3  # sizes a round
_FIRST_SHARE = 0.25  # each look spends this share of the error rate that is left

Round = list[tuple[int, int]]  # (size, seed) of trials that can run at once


class Outcome(NamedTuple):
    val: Crossing
    train: Crossing


@dataclass(frozen=True)
class Progress:
    """Where a search stands. It is over when `missing` is empty."""

    trials: Round  # all that it has asked for, the missing ones included
    missing: Round
    val: Times  # of the finished rounds
    look: Look | None  # the latest
    needed: int | None = None  # the `max_trials` that the next round takes, if that stopped it


def search(
    find: Callable[[int, int], Outcome | None],
    min_size: int,
    max_size: int,
    max_trials: int,
    all_claims: bool = False,
) -> Progress:
    """Follows the search as far as `find(size, seed)` knows the outcomes.

    `max_trials` only ends the sequence of rounds, and has no say in what they hold.
    """
    rungs = _lattice(_RUNGS, min_size, max_size)
    lattice = _lattice(_RUNGS + _BETWEEN, min_size, max_size)
    runs: dict[int, list[Outcome]] = {}
    trials: Round = []
    look, share = None, _FIRST_SHARE
    while True:
        val = Times({size: [run.val for run in own] for size, own in runs.items()})
        wanted = _scan(val, rungs) or _settle(val, lattice)
        if not wanted and val.fastest:
            train = Times({size: [run.train for run in own] for size, own in runs.items()})
            look, share = Look(val, train, share), share * (1 - _FIRST_SHARE)
            wanted = {size: _more(len(runs[size])) for size in look.sizes_to_repeat(all_claims)}
        if not (batch := _new_trials(wanted, val)):
            return Progress(trials, [], val, look if val.fastest else None)
        if (needed := len(trials) + len(batch)) > max_trials:
            return Progress(trials, [], val, look, needed)
        trials += batch
        found = {trial: outcome for trial in batch if (outcome := find(*trial))}
        if missing := [trial for trial in batch if trial not in found]:
            return Progress(trials, missing, val, look)
        for (size, _), outcome in found.items():
            runs.setdefault(size, []).append(outcome)


def critical_size(val: Times) -> tuple[float, float, float]:
    """The size that crosses within the budget half of the time, and its 95% limits."""
    # Beyond the fastest size a run may fail by being slow, which says nothing about too few data.
    sizes = [size for size in val.sizes if size <= (val.fastest or size)]
    runs = [(size, run) for size in sizes for run in val.runs[size]]
    # A capacity curve falls with size and this one rises, so estimate on the reciprocals.
    mirror = capacity.estimate([1 / size for size, _ in runs], [not r.censored for _, r in runs])
    low, high = 1 / mirror.n50_high, 1 / mirror.n50_low if mirror.n50_low else math.inf
    # A few runs that share their seeds make a gradual onset look sharp, so round outward.
    steps = _lattice(_RUNGS + _BETWEEN, 1, 10**12)
    return (
        1 / mirror.n50,
        max((size for size in steps if size <= round(low, 3)), default=0),
        min((size for size in steps if size >= round(high, 3)), default=math.inf),
    )


def _lattice(tenths: tuple[int, ...], min_size: int, max_size: int) -> list[int]:
    """Both ends, and the round sizes that lie clearly between them, from the largest down."""
    sizes = {tenth * 10**power // 10 for power in range(len(str(max_size))) for tenth in tenths}
    inner = {size for size in sizes if 6 * min_size <= 5 * size and 6 * size <= 5 * max_size}
    return sorted({min_size, max_size, *inner}, reverse=True)


def _scan(val: Times, rungs: list[int]) -> dict[int, int]:
    """One seed at each of the next rungs down, until the smallest fails and another crosses."""
    if val.reached and val.reached[0] != val.sizes[0]:
        return {}
    return dict.fromkeys([size for size in rungs if size not in val.runs][:_SCAN_WIDTH], 1)


def _settle(val: Times, lattice: list[int]) -> dict[int, int]:
    """Seeds for the sizes that a look will rest on, since one seed may have been luck."""
    wanted, key = {}, [lattice[0]]
    if val.fastest:
        if all(len(own) == 1 for own in val.runs.values()):
            place = lattice.index(val.fastest)
            wanted = dict.fromkeys(lattice[max(place - 1, 0) : place + 2], 1)
        edge = lattice.index(val.reached[0])
        key += [val.fastest, *lattice[edge : edge + 2]]
    return wanted | {size: MIN_SEEDS for size in key if len(val.runs.get(size, ())) < MIN_SEEDS}


def _more(seeds: int) -> int:
    """3, 5, 7, 11, 17, ...: odd, so that a median is the middle run."""
    return max(seeds * 3 // 2 | 1, MIN_SEEDS)


def _new_trials(wanted: Mapping[int, int], val: Times) -> Round:
    return [
        (size, seed)
        for size, seeds in sorted(wanted.items())
        for seed in range(len(val.runs.get(size, ())), seeds)
    ]
