"""Turns the advice for undecided results into the command to run next, with its estimated time."""

import itertools
import math
import shlex
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from memlab.analysis.undecided import Advice
from memlab.components import built_in, make_task, stored_config
from memlab.errors import MemlabError
from memlab.report.display import quantity
from memlab.report.measures import Remedies
from memlab.report.summary import NextStep
from memlab.results.manifest import Manifest
from memlab.results.store import Store
from memlab.results.tables import Configuration, Tables
from memlab.results.trace import Trace

Changes = dict[str, Any]

_BUDGETS = ("protocol.max_updates", "protocol.max_epochs")
_RAISED = (*_BUDGETS, "study.max_size")
_LOWERED = ("protocol.eval_every", "study.resolution")
_NEW_TRIALS = {"protocol.eval_every", "protocol.lr"}
_IN_WORDS = {
    "size": "also N = {}",
    "seed": "{} seeds",
    "protocol.max_updates": "a budget of {} updates",
    "protocol.eval_every": "an evaluation every {} updates",
}
_LISTED_SEEDS = 40  # more are written as a range


@dataclass(frozen=True)
class Need:
    """What one undecided result asks of the configurations behind it."""

    configurations: tuple[str, ...]
    advice: Advice
    remedies: Remedies
    compared: str | None = None  # the setting that the result is about, which must stay as it is


def next_steps(results: Tables, purpose: str, needs: Iterable[Need]) -> Iterator[NextStep]:
    """For each sweep behind the needs, one command that meets them all."""
    own = results.configurations
    covered = Counter(command for each in own.values() for command in each.commands)
    by_command: dict[str | None, list[Need]] = defaultdict(list)
    for need in _not_yet_met(results, needs):
        runnable = own.keys() >= set(need.configurations) and not need.remedies.elsewhere
        typed = [own[key].commands for key in need.configurations] if runnable else [[]]
        for command in dict.fromkeys(max(c, key=covered.__getitem__, default=None) for c in typed):
            by_command[command].append(need)
    for command, asked in by_command.items():
        if command is None:  # as when another trainer made the runs
            yield from _in_words(purpose, _wanted(asked), asked[0].remedies.elsewhere)
            continue
        swept = [each for each in own.values() if command in each.commands]
        if any(trace.missing for each in swept for trace in each.traces):
            yield _step(results, "finish the runs", command, swept, {})
        elif changes := _possible(results, asked, swept):
            yield _step(results, purpose, command, swept, changes)
        else:
            yield NextStep(purpose, "no more runs of these settings would help")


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
    if changes.keys() & _BUDGETS and not _is_constant(sample):
        note = "; the learning rate decays over the budget, so a new budget is a new trial"
    elif changes.keys() & _NEW_TRIALS:
        note = "; every trial is trained again"
    elif changes.keys() & _BUDGETS:
        note = "; trials that ended early are reused, and the rest "
        note += "carry on" if "keep_state=true" in words else "start again unless keep_state was on"
    return NextStep(purpose, f"run this (about {time} of one worker{note})", shlex.join(words))


def _not_yet_met(results: Tables, needs: Iterable[Need]) -> Iterator[Need]:
    """Leaves out configurations that the folder also has with a longer budget or a finer step."""
    settings = results.settings.astype(object)
    better = {key: 1 if key in _RAISED else -1 for key in (*_RAISED, *_LOWERED) if key in settings}
    merit = settings[list(better)].fillna(0 * settings.notna()).astype(float) * list(
        better.values()
    )
    rest = settings.drop(columns=[*better, "sweep"], errors="ignore").map(str).agg(tuple, axis=1)

    def superseded(key: str, compared: str | None) -> bool:
        gains = merit[rest == rest[key]] - merit.loc[key]
        alike = gains[compared] == 0 if compared in gains else True
        return bool(((gains >= 0).all(axis=1) & (gains > 0).any(axis=1) & alike).any())

    for need in needs:
        if not all(superseded(key, need.compared) for key in need.configurations):
            yield need


def _wanted(needs: Sequence[Need]) -> Changes:
    """The settings that meet every need. `seed` is a count, and `size` lists those to add."""
    advices, remedies = [need.advice for need in needs], needs[0].remedies
    values = {
        remedies.sizes: sorted({size for advice in advices for size in advice.sizes}),
        "seed": max(advice.seeds or 0 for advice in advices),
        remedies.budget: max(advice.budget or 0 for advice in advices),
        remedies.step: min((advice.step for advice in advices if advice.step), default=0),
    }
    return {key: value for key, value in values.items() if key and value}


def _in_words(purpose: str, changes: Changes, where: str) -> Iterator[NextStep]:
    parts = [
        _IN_WORDS.get(key, f"{key}={{}}").format(
            " and ".join(map(quantity, value if key == "size" else [value]))
        )
        for key, value in changes.items()
    ]
    if parts:
        yield NextStep(purpose, f"try {', and '.join(parts)} {where}".strip())


def _possible(results: Tables, needs: Sequence[Need], swept: Sequence[Configuration]) -> Changes:
    """The wanted changes that can be run and can help, none of which takes anything away."""
    changes, manifests = _wanted(needs), [each.manifest for each in swept]
    needy = {key for need in needs for key in need.configurations}
    outcomes = {trial.outcome for key in needy for trial in results.configurations[key].trials}
    outgrown = "study.max_size" in changes

    def present(key: str) -> set[Any]:
        return {manifest.settings.get(key) for manifest in manifests} - {None}

    if sizes := changes.pop("size", None):
        room = _room(manifests, max(sizes))
        tried = set.intersection(*({t.run.size for t in each.traces} for each in swept))
        changes["size"] = {min(size, room) for size in sizes} - tried
    if outgrown:
        changes["study.max_size"] = _room(manifests, changes["study.max_size"])
        if changes["study.max_size"] <= min(present("study.max_size")):
            del changes["study.max_size"]
    if "budget" not in outcomes:
        changes.pop("protocol.max_updates", None)
    stuck = any(need.advice.reason in ("censored", "level") for need in needs) and not outgrown
    if stuck and "diverged" in outcomes and "budget" not in outcomes and present("protocol.lr"):
        changes = {"protocol.lr": float(f"{min(present('protocol.lr')) / 3:.1g}")}
    elif "budget" in outcomes and not outgrown and not any(changes.values()):
        changes = {key: 2 * max(present(key)) for key in _BUDGETS if present(key)}

    for key in changes.keys() & {*_RAISED, *_LOWERED}:
        changes[key] = (max if key in _RAISED else min)(changes[key], *present(key))
    compared = {need.compared for need in needs}
    return {key: value for key, value in changes.items() if value and key not in compared}


def _room(manifests: Iterable[Manifest], wanted: int) -> int:
    """The largest size, up to `wanted`, that all of the tasks can supply."""
    for manifest in manifests:
        if stored := manifest.supply or manifest.room:
            wanted = min(wanted, stored)
        elif manifest.recipe["task"]["name"] in built_in("task"):  # a report runs no user's code
            with suppress(MemlabError):
                task = make_task(stored_config(manifest, "task"))
                wanted = task.supply(min(wanted, task.size_limit))
    return wanted


def _step(
    results: Tables, purpose: str, command: str, swept: Sequence[Configuration], changes: Changes
) -> NextStep:
    seeds = {trace.run.seed for each in swept for trace in each.traces}
    unused = (seed for seed in itertools.count() if seed not in seeds)
    seeds.update([*itertools.islice(unused, max(changes.get("seed", 0) - len(seeds), 0))])
    tried = [{trace.run.size for trace in each.traces if trace.run.size} for each in swept]
    added = changes.get("size", set())

    words = {key: value for key, value in changes.items() if key not in ("seed", "size")}
    # The command as typed lacks the seeds and sizes that later ones have added.
    grown = any(len(each.commands) > 1 for each in swept)
    if grown or "seed" in changes:
        listed = len(seeds) <= _LISTED_SEEDS or max(seeds) >= len(seeds)
        words["seed"] = str(sorted(seeds)).replace(" ", "") if listed else f"range({len(seeds)})"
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
            room = _room((each.manifest for each in swept), max(every))
            sizes = [{size for size in every if size <= room}] * len(swept)
            words["size"] = ",".join(map(str, sorted(sizes[0])))
    seconds = sum(
        _seconds(each, words, seeds, own, Store(results.folder))
        for each, own in zip(swept, sizes, strict=True)
    )
    return priced(results, purpose, command, words, seconds, swept[0].manifest)


def _share(size: int, supply: int) -> float:
    """The roundest percentage that gives a size."""
    shares = (round(100 * size / supply, digits) for digits in itertools.count())
    return next(share for share in shares if round(share * supply / 100) == size)


def _seconds(
    configuration: Configuration, changes: Mapping[str, Any], seeds: Collection[int],
    sizes: Collection[int], store: Store,
) -> float:  # fmt: skip
    """The training that a command adds to a configuration, at the speed of its stored trials."""
    costs, paid = defaultdict(list), 0.0
    for trace in configuration.traces:
        if not trace.missing:
            whole, kept = run_seconds(trace, configuration.manifest, changes, store)
            costs[trace.run.size].append(whole)
            paid += kept
    typical = {size: statistics.mean(times) for size, times in costs.items()}
    slowest = max(typical.values(), default=0)  # for a size not yet tried
    per_seed = sum(typical.get(size, slowest) for size in sizes) if sizes else slowest
    return len(seeds) * per_seed - paid


def run_seconds(
    trace: Trace, manifest: Manifest, changes: Mapping[str, Any], store: Store
) -> tuple[float, float]:
    """The time that a finished run would take under other settings, and the part that is stored."""

    def factor(key: str) -> float:
        return float(changes[key] / manifest.settings[key]) if key in changes else 1.0

    longer = max(factor(key) for key in _BUDGETS if manifest.settings.get(key))
    trials = trace.trials + trace.doubled
    whole = sum(t.seconds * (longer if t.outcome == "budget" else 1) for t in trials)
    if all(trial.fitted for trial in trace.trials):  # a probe's time grows about as its size
        whole *= factor("study.max_size")
    whole -= trials[-1].seconds * math.log2(factor("study.resolution"))  # a probe for each halving

    if changes.keys() & _NEW_TRIALS or (longer > 1 and not _is_constant(manifest)):
        return whole, 0
    return whole, sum(
        trial.seconds
        for trial in trials
        if longer == 1 or trial.outcome != "budget" or store.state_path(trial.spec.name).exists()
    )


def _is_constant(manifest: Manifest) -> bool:
    return bool(manifest.settings["protocol.schedule"] == "constant")
