"""Writes a command as it was typed, with some settings changed, and says what it will cost."""

import itertools
import math
import shlex
from collections.abc import Sequence

from memlab.answers.summary import NextStep
from memlab.answers.superseded import BUDGETS
from memlab.answers.tables import Configuration, Tables
from memlab.next_step.changes import Changes, room_for
from memlab.next_step.price import NEW_TRIALS, added_seconds, is_constant
from memlab.store.files import Store
from memlab.store.trial import Manifest

_LISTED_SEEDS = 40  # more are written as a range


def priced(
    results: Tables, purpose: str, command: str, changes: Changes, seconds: float, sample: Manifest
) -> NextStep:
    """A command as it was typed, with some settings replaced, and what it will cost."""
    changes = changes | {"out": results.folder}
    kept = [w for w in shlex.split(command) if w.lstrip("+").partition("=")[0] not in changes]
    end = kept.index("--config-dir") if "--config-dir" in kept else len(kept)
    words = [*kept[:end], *(f"{key}={value}" for key, value in changes.items()), *kept[end:]]

    minutes = max(math.ceil(seconds / 60), 1)
    time = f"{minutes / 60:,.0f} hours" if minutes >= 120 else f"{minutes} min"
    note = ""
    if changes.keys() & BUDGETS and not is_constant(sample):
        note = "; the learning rate decays over the budget, so a new budget is a new trial"
    elif changes.keys() & NEW_TRIALS:
        note = "; every trial is trained again"
    elif changes.keys() & BUDGETS:
        note = "; trials that ended early are reused, and the rest "
        note += "carry on" if "keep_state=true" in words else "start again unless keep_state was on"
    return NextStep(purpose, f"run this (about {time} of one worker{note})", shlex.join(words))


def sweep_step(
    results: Tables, purpose: str, command: str, swept: Sequence[Configuration], changes: Changes
) -> NextStep:
    """A grid's or a search's command, which keeps every seed and size that its folder has."""
    seeds = {trace.run.seed for each in swept for trace in each.traces}
    unused = (seed for seed in itertools.count() if seed not in seeds)
    seeds.update([*itertools.islice(unused, max(changes.get("seed", 0) - len(seeds), 0))])
    tried = [{trace.run.size for trace in each.traces if trace.run.size} for each in swept]
    added = changes.get("size", set())

    words = {key: value for key, value in changes.items() if key not in ("seed", "size")}
    # The command as typed lacks the seeds and sizes that later ones have added.
    grown = any(len(each.commands) > 1 for each in swept)
    if grown or "seed" in changes:
        in_full = len(seeds) <= _LISTED_SEEDS or max(seeds) >= len(seeds)
        words["seed"] = str(sorted(seeds)).replace(" ", "") if in_full else f"range({len(seeds)})"
    sizes = [own | added for own in tried]
    if any(tried) and (grown or added):
        if all(each.manifest.supply for each in swept) and not added:
            shares = (
                _share(size, each.manifest.supply or size)
                for each, own in zip(swept, sizes, strict=True)
                for size in own
            )
            words["size"] = ",".join(f"{share:.12g}%" for share in sorted(set(shares)))
        else:
            every = set.union(*sizes)
            room = room_for((each.manifest for each in swept), max(every))
            sizes = [{size for size in every if size <= room}] * len(swept)
            words["size"] = ",".join(map(str, sorted(sizes[0])))
    seconds = sum(
        added_seconds(each, words, seeds, own, Store(results.folder))
        for each, own in zip(swept, sizes, strict=True)
    )
    return priced(results, purpose, command, words, seconds, swept[0].manifest)


def _share(size: int, supply: int) -> float:
    """The roundest percentage that gives a size."""
    shares = (round(100 * size / supply, digits) for digits in itertools.count())
    return next(share for share in shares if round(share * supply / 100) == size)
