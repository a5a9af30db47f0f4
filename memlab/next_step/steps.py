"""Gathers what the undecided results need into one step for each sweep."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from memlab.answers.labels import labels
from memlab.answers.summary import NextStep, listed, quantity
from memlab.answers.superseded import BUDGETS, superseded
from memlab.answers.tables import Tables
from memlab.next_step.changes import (
    Changes,
    Need,
    lower_rate,
    only_diverged,
    possible_changes,
    wanted_changes,
)
from memlab.next_step.command import sweep_step

_IN_WORDS = {
    "size": "also N = {}",
    "seed": "{} seeds",
    "protocol.max_updates": "a budget of {} updates",
    "protocol.eval_every": "an evaluation every {} updates",
}


def next_steps(results: Tables, purpose: str, needs: Iterable[Need]) -> Iterator[NextStep]:
    """For each sweep behind the needs, one command that meets them all."""
    own, outdone = results.configurations, superseded(results)
    covered = Counter(command for each in own.values() for command in each.commands)
    by_command: dict[str | None, list[Need]] = defaultdict(list)
    for need in needs:
        if outdone.issuperset(need.configurations):
            continue
        runnable = own.keys() >= set(need.configurations) and not need.remedies.elsewhere
        typed = [own[key].commands for key in need.configurations] if runnable else [[]]
        for command in dict.fromkeys(max(c, key=covered.__getitem__, default=None) for c in typed):
            by_command[command].append(need)
    for command, asked in by_command.items():
        if command is None:  # as when another trainer made the runs
            yield from _in_words(purpose, wanted_changes(asked), asked[0].remedies.elsewhere)
        else:
            yield from _steps_of_a_sweep(results, purpose, command, asked)


def _steps_of_a_sweep(
    results: Tables, purpose: str, command: str, needs: Sequence[Need]
) -> Iterator[NextStep]:
    """A change that no one value could make for the whole sweep is given in words."""
    own = results.configurations
    swept = [each for each in own.values() if command in each.commands]
    if any(trace.missing for each in swept for trace in each.traces):
        yield sweep_step(results, "finish the runs", command, swept, {})
        return

    def values(key: str) -> set[Any]:
        return {each.manifest.settings.get(key) for each in swept}

    stuck = [need for need in needs if need.advice.reason in ("censored", "level")]
    diverged = {key for need in stuck for key in need.configurations if only_diverged(own[key])}
    rate, *other_rates = values("protocol.lr")
    if diverged and rate and not other_rates and len(diverged) == len(swept):
        yield sweep_step(results, purpose, command, swept, {"protocol.lr": lower_rate(rate)})
        return
    if diverged:
        names = listed(labels(results.settings)[sorted(diverged)].tolist())
        yield NextStep(purpose, f"lower protocol.lr where runs diverged{names and f' ({names})'}")
    changes = possible_changes(
        results, [n for n in needs if diverged.isdisjoint(n.configurations)], swept
    )
    unlike = len(values("protocol")) > 1 and changes.keys() & BUDGETS
    if unlike:
        changes = {key: value for key, value in changes.items() if key not in BUDGETS}
        yield NextStep(purpose, "run each protocol alone, with twice its budget")
    if changes:
        yield sweep_step(results, purpose, command, swept, changes)
    elif not diverged and not unlike:
        yield NextStep(purpose, "ask something else: no more runs of these settings would help")


def _in_words(purpose: str, changes: Changes, where: str) -> Iterator[NextStep]:
    parts = [
        _IN_WORDS.get(key, f"{key}={{}}").format(
            " and ".join(map(quantity, value if key == "size" else [value]))
        )
        for key, value in changes.items()
    ]
    if parts:
        yield NextStep(purpose, f"try {', and '.join(parts)} {where}".strip())
