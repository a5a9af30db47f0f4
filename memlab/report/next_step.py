"""Turns the most pressing open question into the command to run next, with its cost."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from memlab.answers.formatting import listed, quantity
from memlab.answers.pairs import RAISED, superseded
from memlab.answers.statements import Changes, Need
from memlab.answers.tables import Configuration, Tables
from memlab.errors import MemlabError, counted
from memlab.store.trial import Command, Manifest
from memlab.training.components import built_in, make_task, stored_config

DEFAULT_MAX_SEEDS = 40  # as in conf/config.yaml
# What a next command can be for, the most pressing first: more seeds are wasted on runs that are
# too short or too coarsely measured.
PURPOSES = {
    "unfinished": "to finish the runs",
    "calibration": "to train them again, for calibrated bits",
    "rates": "to search for a better learning rate",
    "level": "to give the runs more time",
    "censored": "to let more runs reach an answer",
    "coarse": "to measure in finer steps",
    "range": "to try further sizes",
    "models": "to train more models",
    "seeds": "to add seeds until it is decided",
}
LIST_SETTINGS = ("size", "protocol.lr_search")  # those that take several values
IN_WORDS = {
    "size": "also N = {}",
    "protocol.max_updates": "a budget of {} updates",
    "protocol.eval_every": "an evaluation every {} updates",
}


@dataclass(frozen=True)
class NextStep:
    """What to do next: a sentence, and the command that does it."""

    text: str
    command: str | None = None  # None where memlab cannot make the runs, as for logs


def next_step(results: Tables, needs: Sequence[Need], running: Command | None) -> NextStep | None:
    """Returns the step for the most pressing need that some command can help with, if any.

    Args:
        results: The folder's tables.
        needs: The open questions. Unfinished runs are added to them here.
        running: The command that has just run. Without one, a stored command is varied.
    """
    configurations, replaced = results.configurations, superseded(results)
    waiting = [
        (key, trace.run.size)
        for key, configuration in configurations.items()
        for trace in configuration.traces
        if trace.missing and key not in results.earlier_versions
    ]
    needs = [need for need in needs if any(key not in replaced for key, _ in need.places)]
    if waiting:
        needs.append(Need("unfinished", tuple(waiting)))
    for reason in PURPOSES:
        pressing = [need for need in needs if need.reason == reason]
        if not pressing:
            continue
        keys = dict.fromkeys(key for need in pressing for key, _ in need.places)
        command = running or _widest_command(
            [configurations[k] for k in keys if k in configurations]
        )
        step = _as_command(results, pressing, command) if command else _as_advice(pressing)
        if step:
            return step
    return None


def _widest_command(configurations: Sequence[Configuration]) -> Command | None:
    """Of the commands behind some configurations, returns the one that asked for the most runs."""
    commands, runs = {}, Counter[str]()
    for job in (job for configuration in configurations for job in configuration.jobs):
        if job.command:
            commands[job.command.text()] = job.command
            runs[job.command.text()] += len(job.runs) + (job.max_seeds or 0)
    return commands[max(runs, key=runs.__getitem__)] if runs else None


def _merged_changes(needs: Sequence[Need]) -> Changes:
    """Merges the needs' changes of settings, taking the most demanding value of each."""
    wanted = defaultdict(list)
    for need in needs:
        for key, value in need.changes.items():
            wanted[key].append(value)
    if len(wanted) > 1 and needs[0].reason != "rates":  # some runs diverged, and others were slow
        wanted.pop("protocol.lr", None)
    changes: Changes = {}
    for key, values in wanted.items():
        if key in LIST_SETTINGS:
            changes[key] = sorted(set().union(*values))
        else:
            changes[key] = max(values) if key in RAISED else min(values)
    return changes


def _as_advice(needs: Sequence[Need]) -> NextStep | None:
    """Returns the next step in words, for another trainer's runs, which memlab cannot make."""
    if needs[0].reason == "seeds":
        return NextStep("To decide it, more runs are needed, with new seeds.")
    parts = []
    for key, value in _merged_changes(needs).items():
        if key in IN_WORDS:
            values = value if key in LIST_SETTINGS else [value]
            parts.append(IN_WORDS[key].format(listed([quantity(number) for number in values])))
    return NextStep(f"Next, {PURPOSES[needs[0].reason]}, try {listed(parts)}.") if parts else None


def _as_command(results: Tables, needs: Sequence[Need], command: Command) -> NextStep | None:
    """Returns the command as it was typed, with the changes that the needs ask for.

    The needs all have one reason. It returns None if none of their changes is possible.
    """
    reason = needs[0].reason
    if results.home and reason == "seeds":  # its own study would add seeds for its own question
        return _as_advice(needs)
    needy = {key: results.configurations[key] for need in needs for key, _ in need.places}
    swept = [
        configuration
        for key, configuration in results.configurations.items()
        if key in needy
        or (command in configuration.commands and key not in results.earlier_versions)
    ]
    changes: Changes = {}
    seconds = 0.0
    if reason == "seeds":
        are_searches = all(configuration.manifest.in_rounds for configuration in needy.values())
        if are_searches and all(len(dict(need.places)) > 1 for need in needs):
            return NextStep("To decide it, compare them at the same sizes with study=crossing.")
        changes, seconds = _more_seeds(needy, needs)
    elif reason not in ("unfinished", "calibration"):
        changes = _merged_changes(needs)
        if reason != "rates":
            changes = _possible_changes(changes, swept)
        if not changes:
            return None
        seconds = sum(_seconds_again(configuration, changes) for configuration in swept)

    words = {k: str(v).replace(" ", "") if k in LIST_SETTINGS else v for k, v in changes.items()}
    out = results.home or results.folder
    if out.resolve() != Path("results", swept[0].manifest.sweep or "default").resolve():
        words["out"] = out
    cost = f" (up to about {_duration(seconds)} of one worker)" if seconds else ""
    return NextStep(f"Next, {PURPOSES[reason]}{cost}:", command.text(words))


def _duration(seconds: float) -> str:
    """Writes a time in whole minutes, or from two hours on in hours."""
    minutes = math.ceil(seconds / 60)
    return f"{minutes / 60:,.0f} hours" if minutes >= 120 else counted(minutes, "minute")


def _more_seeds(needy: dict[str, Configuration], needs: Sequence[Need]) -> tuple[Changes, float]:
    """Returns the settings that add seeds until it is decided, and the most seconds that takes."""
    seconds_by_place = [
        [
            sum(trial.seconds for trial in trace.trials + trace.doubled)
            for trace in needy[key].traces
            if trace.run.size == size
        ]
        for key, size in {place for need in needs for place in need.places}
    ]
    earlier_limit = max(configuration.manifest.max_seeds or 0 for configuration in needy.values())
    reached = max(earlier_limit, *map(len, seconds_by_place))
    changes: Changes = {"until": "decided"}
    if earlier_limit or reached >= DEFAULT_MAX_SEEDS:
        changes["max_seeds"] = 2 * reached
    limit = changes.get("max_seeds", DEFAULT_MAX_SEEDS)
    seconds = sum(statistics.mean(runs) * (limit - len(runs)) for runs in seconds_by_place if runs)
    return changes, seconds


def _possible_changes(changes: Changes, swept: Sequence[Configuration]) -> Changes:
    """Keeps the changes that suit every configuration of a sweep, and fit within its task."""
    manifests = [configuration.manifest for configuration in swept]
    possible: Changes = {}
    for key, wanted in changes.items():
        present = {manifest.settings.get(key) for manifest in manifests}
        if key == "size":
            tried = {trace.run.size or 0 for c in swept for trace in c.traces}
            largest = _largest_size(manifests, max(wanted))
            if added := {min(size, largest) for size in wanted} - tried:
                possible[key] = sorted(tried | added)
        elif len(present) == 1:  # a setting that the sweep varies has to stay as it is
            (now,) = present
            if key == "study.max_size":
                wanted = _largest_size(manifests, wanted)
            if now and (wanted > now if key in RAISED else wanted < now):
                possible[key] = wanted
    return possible


def _largest_size(manifests: Iterable[Manifest], wanted: int) -> int:
    """Returns the largest size, up to `wanted`, that all of the tasks can supply."""
    for manifest in manifests:
        if stored := manifest.supply or manifest.largest_size:
            wanted = min(wanted, stored)
        elif manifest.recipe["task"]["name"] in built_in("task"):  # a report runs no user's code
            with suppress(MemlabError):
                task = make_task(stored_config(manifest, "task"))
                wanted = task.supply(min(wanted, task.size_limit))
    return wanted


def _seconds_again(configuration: Configuration, changes: Changes) -> float:
    """Returns roughly the most time that a configuration's runs would take with other settings."""
    trials = configuration.trials + configuration.doubled
    if "size" in changes:
        seeds = len({trace.run.seed for trace in configuration.traces})
        added = set(changes["size"]) - {trace.run.size for trace in configuration.traces}
        return seeds * len(added) * max((trial.seconds for trial in trials), default=0)
    settings = configuration.manifest.settings
    growth = max((changes[key] / settings[key] for key in RAISED if key in changes), default=1)
    return float(growth * sum(trial.seconds for trial in trials))
