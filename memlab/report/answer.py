"""Puts the answer together: a few findings, the warnings, and at most one command to run next."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memlab.answers.labels import labels
from memlab.answers.pairs import RAISED, superseded
from memlab.answers.statements import (
    Aside,
    Caution,
    Changes,
    Display,
    Need,
    Statement,
    about,
    listed,
    quantity,
)
from memlab.answers.tables import Configuration, Tables
from memlab.errors import MemlabError, counted
from memlab.store.trial import Command, Manifest
from memlab.training.components import built_in, make_task, stored_config

MOST_FINDINGS = 8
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
    "seeds": "to add seeds until it is decided",
}
LISTS = ("size", "protocol.lr_search")  # the settings that take several values
IN_WORDS = {
    "size": "also N = {}",
    "protocol.max_updates": "a budget of {} updates",
    "protocol.eval_every": "an evaluation every {} updates",
}


@dataclass(frozen=True)
class NextStep:
    text: str
    command: str | None = None  # None where memlab cannot make the runs, as for logs


@dataclass(frozen=True)
class Summary:
    """The answer, and the tables that go with it. The terminal shows only the first table."""

    findings: list[str]
    warnings: list[str]
    next_steps: list[NextStep]  # one, or none
    displays: list[Display]


def summarize(
    results: Tables, statements: Iterable[Statement], command: Command | None = None
) -> Summary:
    """Sorts statements into findings, warnings, a next step and tables.

    `command` is the one that has just run, if any; the next step is a variation of it.
    """
    said = [*statements, *_general_warnings(results)]
    findings = [text for text in said if isinstance(text, str)]
    findings += [aside.text for aside in said if isinstance(aside, Aside)]
    if len(findings) > MOST_FINDINGS:
        findings[MOST_FINDINGS - 1 :] = [
            f"The tables hold {len(findings) - MOST_FINDINGS + 1} more results."
        ]
    waiting = "unfinished" in results.measured
    step = _next_step(results, [need for need in said if isinstance(need, Need)], command)
    return Summary(
        findings or ["There is no result yet." if waiting else "The results are in the tables."],
        list(_merged(caution for caution in said if isinstance(caution, Caution))),
        [step] if step else [],
        [shown for shown in said if isinstance(shown, Display)],
    )


def _merged(cautions: Iterable[Caution]) -> Iterator[str]:
    """One sentence for each warning, however many configurations it is about."""
    subjects: dict[str, list[str]] = defaultdict(list)
    for caution in cautions:
        subjects[caution.text] += [] if caution.label is None else [caution.label]
    for text, names in subjects.items():
        yield about(listed(names), text) if names else text


def _general_warnings(results: Tables) -> Iterator[Caution | Need]:
    """The warnings that hold for any study."""
    tables, own = results.measured, results.configurations
    if "unfinished" in tables:
        yield Caution(
            f"This is provisional, with {counted(len(tables['unfinished']), 'run')} unfinished."
        )
    yield from map(Caution, [*results.notes, *(note for c in own.values() for note in c.notes)])
    if own.keys() & results.code_variants:
        yield Caution(
            "This folder has results of equal settings under different versions of the code, "
            "which are never pooled."
        )
    if diverged := len(
        {t.spec.name for c in own.values() for t in c.trials if t.outcome == "diverged"}
    ):
        yield Caution(f"{counted(diverged, 'trial')} diverged, and so never got any further.")
    if "lr_search" in tables:
        names = labels(results.settings)
        for key, tried in tables["lr_search"].groupby("configuration", sort=False):
            rates, chosen = tried["protocol.lr"], set(tried["protocol.lr"][tried["chosen"]])
            offered = own[key].manifest.settings["protocol.lr_search"]  # not all may be tried
            for edge, word in (min(offered), "lowest"), (max(offered), "highest"):
                if edge in chosen and rates.nunique() > 1:
                    clause = f"the best learning rate is the {word} of protocol.lr_search, {edge:g}"
                    yield Caution(f"{clause}, so a better one may lie beyond", names[key])
                    beyond = float(f"{edge * (3 if word == 'highest' else 1 / 3):.1g}")
                    further = {"protocol.lr_search": sorted([*offered, beyond])}
                    yield Need("rates", ((key, None),), further)


# The next step


def _next_step(results: Tables, needs: list[Need], running: Command | None) -> NextStep | None:
    """The command to run next: for the most pressing need that some command can help with."""
    own, outdone = results.configurations, superseded(results)
    waiting = [(key, t.run.size) for key, each in own.items() for t in each.traces if t.missing]
    needs = [need for need in needs if not outdone.issuperset(key for key, _ in need.places)]
    needs += [Need("unfinished", tuple(waiting))] if waiting else []
    for reason in PURPOSES:
        if asked := [need for need in needs if need.reason == reason]:
            keys = [*dict.fromkeys(key for need in asked for key, _ in need.places)]
            command = running or _widest_command([own[key] for key in keys if key in own])
            if step := _to_run(results, asked, command) if command else _in_words(asked):
                return step
    return None


def _widest_command(configurations: Sequence[Configuration]) -> Command | None:
    """Of the commands behind some configurations, the one that asked for the most runs."""
    commands, runs = {}, Counter[str]()
    for job in (job for each in configurations for job in each.jobs):
        if job.command:
            commands[job.command.text()] = job.command
            runs[job.command.text()] += len(job.runs) + (job.max_seeds or 0)
    return commands[runs.most_common(1)[0][0]] if runs else None


def _wanted(needs: Sequence[Need]) -> Changes:
    """Merges the needs' changes of settings, taking the most demanding value of each."""
    values = defaultdict(list)
    for key, value in (change for need in needs for change in need.changes.items()):
        values[key].append(value)
    if len(values) > 1 and needs[0].reason != "rates":  # some runs diverged, and others were slow
        values.pop("protocol.lr", None)
    pick: dict[str, Any] = dict.fromkeys(LISTS, lambda sets: sorted(set().union(*sets)))
    return {key: pick.get(key, max if key in RAISED else min)(own) for key, own in values.items()}


def _in_words(needs: Sequence[Need]) -> NextStep | None:
    """The next step as advice, for another trainer's runs, which memlab has no command for."""
    if needs[0].reason == "seeds":
        return NextStep("To decide it, more runs are needed, with new seeds.")
    parts = [
        IN_WORDS[key].format(listed([*map(quantity, value if key == "size" else [value])]))
        for key, value in _wanted(needs).items()
        if key in IN_WORDS
    ]
    return NextStep(f"Next, {PURPOSES[needs[0].reason]}, try {listed(parts)}.") if parts else None


def _to_run(results: Tables, needs: Sequence[Need], command: Command) -> NextStep | None:
    """The command as it was typed, with the changes that the needs ask for, and its cost."""
    reason = needs[0].reason
    if results.home and reason == "seeds":  # its own study would add seeds for its own question
        return _in_words(needs)
    needy = {key: results.configurations[key] for need in needs for key, _ in need.places}
    swept = [
        c for key, c in results.configurations.items() if key in needy or command in c.commands
    ]
    changes: Changes = {}
    seconds = 0.0
    if reason == "seeds":
        searched = all(each.manifest.in_rounds for each in needy.values())
        if searched and all(len(dict(need.places)) > 1 for need in needs):  # each picks its sizes
            return NextStep("To decide it, compare them at the same sizes with study=crossing.")
        changes, seconds = _more_seeds(needy, needs)
    elif reason not in ("unfinished", "calibration"):
        changes = _wanted(needs) if reason == "rates" else _possible(_wanted(needs), swept)
        if not changes:
            return None
        seconds = sum(_seconds_again(each, changes) for each in swept)
    words = {k: str(v).replace(" ", "") if k in LISTS else v for k, v in changes.items()}
    out = results.home or results.folder
    if out.resolve() != Path("results", swept[0].manifest.sweep or "default").resolve():
        words["out"] = out
    minutes = math.ceil(seconds / 60)
    time = f"{minutes / 60:,.0f} hours" if minutes >= 120 else counted(minutes, "minute")
    cost = f" (up to about {time} of one worker)" if seconds else ""
    return NextStep(f"Next, {PURPOSES[reason]}{cost}:", command.text(words))


def _more_seeds(needy: dict[str, Configuration], needs: Sequence[Need]) -> tuple[Changes, float]:
    """The settings that add seeds until it is decided, and the most seconds that this may take."""
    times = [
        [
            sum(t.seconds for t in run.trials + run.doubled)
            for run in needy[key].traces
            if run.run.size == size
        ]
        for key, size in {place for need in needs for place in need.places}
    ]
    reached = max([*(each.manifest.max_seeds or 0 for each in needy.values()), *map(len, times)])
    changes: Changes = {"until": "decided"}
    if any(each.manifest.max_seeds for each in needy.values()) or reached >= DEFAULT_MAX_SEEDS:
        changes["max_seeds"] = 2 * reached
    most = changes.get("max_seeds", DEFAULT_MAX_SEEDS)
    return changes, sum(statistics.mean(own) * (most - len(own)) for own in times if own)


def _possible(changes: Changes, swept: Sequence[Configuration]) -> Changes:
    """Keeps the changes that suit every configuration of a sweep, and fit within its task."""
    manifests = [each.manifest for each in swept]
    kept: Changes = {}
    for key, value in changes.items():
        present = {manifest.settings.get(key) for manifest in manifests}
        if key == "size":
            tried = {trace.run.size or 0 for each in swept for trace in each.traces}
            room = _room(manifests, max(value))
            if added := {min(size, room) for size in value} - tried:
                kept[key] = sorted(tried | added)
        elif len(present) == 1:  # a setting that the sweep varies has to stay as it is
            value, now = (
                _room(manifests, value) if key == "study.max_size" else value,
                present.pop(),
            )
            if now and (value > now if key in RAISED else value < now):
                kept[key] = value
    return kept


def _room(manifests: Iterable[Manifest], wanted: int) -> int:
    """The largest size, up to `wanted`, that all of the tasks can supply."""
    for manifest in manifests:
        if stored := manifest.supply or manifest.largest_size:
            wanted = min(wanted, stored)
        elif manifest.recipe["task"]["name"] in built_in("task"):  # a report runs no user's code
            with suppress(MemlabError):
                task = make_task(stored_config(manifest, "task"))
                wanted = task.supply(min(wanted, task.size_limit))
    return wanted


def _seconds_again(configuration: Configuration, changes: Changes) -> float:
    """Roughly the most time that a configuration's runs would take with other settings."""
    trials, settings = configuration.trials + configuration.doubled, configuration.manifest.settings
    if "size" in changes:
        seeds = len({trace.run.seed for trace in configuration.traces})
        added = set(changes["size"]) - {trace.run.size for trace in configuration.traces}
        return seeds * len(added) * max((trial.seconds for trial in trials), default=0)
    growth = max((changes[key] / settings[key] for key in RAISED if key in changes), default=1)
    return float(growth * sum(trial.seconds for trial in trials))
