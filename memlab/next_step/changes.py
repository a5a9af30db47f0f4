"""Turns advice, such as "more seeds", into changes of settings that a sweep can take."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from memlab.analysis.undecided import Advice
from memlab.answers.measures import Remedies
from memlab.answers.superseded import BUDGETS, LOWERED, RAISED
from memlab.answers.tables import Configuration, Tables
from memlab.errors import MemlabError
from memlab.store.trial import Manifest
from memlab.training.components import built_in, make_task, stored_config

Changes = dict[str, Any]


@dataclass(frozen=True)
class Need:
    """What one undecided result asks of the configurations behind it."""

    configurations: tuple[str, ...]
    advice: Advice
    remedies: Remedies
    compared: str | None = None  # the setting that the result is about, which must stay as it is


def wanted_changes(needs: Sequence[Need]) -> Changes:
    """The settings that meet every need. `seed` is a count, and `size` lists those to add."""
    advices, remedies = [need.advice for need in needs], needs[0].remedies
    values = {
        remedies.sizes: sorted({size for advice in advices for size in advice.sizes}),
        "seed": max(advice.seeds or 0 for advice in advices),
        remedies.budget: max(advice.budget or 0 for advice in advices),
        remedies.step: min((advice.step for advice in advices if advice.step), default=0),
    }
    return {key: value for key, value in values.items() if key and value}


def possible_changes(
    results: Tables, needs: Sequence[Need], swept: Sequence[Configuration]
) -> Changes:
    """The wanted changes that can be run and can help, none of which takes anything away."""
    if not needs:
        return {}
    changes, manifests = wanted_changes(needs), [each.manifest for each in swept]
    needy = {key for need in needs for key in need.configurations}
    outcomes = {trial.outcome for key in needy for trial in results.configurations[key].trials}
    outgrown = "study.max_size" in changes

    def present(key: str) -> set[Any]:
        return {manifest.settings.get(key) for manifest in manifests} - {None}

    if sizes := changes.pop("size", None):
        room = room_for(manifests, max(sizes))
        tried = set.intersection(*({t.run.size for t in each.traces} for each in swept))
        changes["size"] = {min(size, room) for size in sizes} - tried
    if outgrown:
        changes["study.max_size"] = room_for(manifests, changes["study.max_size"])
        if changes["study.max_size"] <= min(present("study.max_size")):
            del changes["study.max_size"]
    if "budget" not in outcomes:
        changes.pop("protocol.max_updates", None)
    # For a search, `level` means that nothing was fitted, which more budget may mend.
    mendable = any(need.advice.reason != "level" or not need.remedies.sizes for need in needs)
    if "budget" in outcomes and mendable and not outgrown and not any(changes.values()):
        changes = {key: 2 * max(present(key)) for key in BUDGETS if present(key)}

    for key in changes.keys() & {*RAISED, *LOWERED}:
        changes[key] = (max if key in RAISED else min)(changes[key], *present(key))
    compared = {need.compared for need in needs}
    return {key: value for key, value in changes.items() if value and {key} != compared}


def room_for(manifests: Iterable[Manifest], wanted: int) -> int:
    """The largest size, up to `wanted`, that all of the tasks can supply."""
    for manifest in manifests:
        if stored := manifest.supply or manifest.room:
            wanted = min(wanted, stored)
        elif manifest.recipe["task"]["name"] in built_in("task"):  # a report runs no user's code
            with suppress(MemlabError):
                task = make_task(stored_config(manifest, "task"))
                wanted = task.supply(min(wanted, task.size_limit))
    return wanted


def only_diverged(configuration: Configuration) -> bool:
    """Whether divergence, and never the budget, is what stopped its trials short."""
    outcomes = {trial.outcome for trial in configuration.trials}
    return "diverged" in outcomes and "budget" not in outcomes


def lower_rate(rate: float) -> float:
    """A round number near a third of a learning rate."""
    return float(f"{rate / 3:.1g}")
