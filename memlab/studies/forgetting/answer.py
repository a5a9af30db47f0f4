"""The sentences of a forgetting study: what was kept, for how long, and whether it was erased."""

from collections.abc import Iterable, Iterator

import pandas as pd

from memlab.analysis.samples import MOST_CENSORED, Sample
from memlab.answers.formatting import about, percent, span
from memlab.answers.measured import Measured
from memlab.answers.overview import Cell, overviews
from memlab.answers.pairs import superseded
from memlab.answers.statements import Aside, Caution, Need, Statement
from memlab.answers.tables import BUDGET_SETTINGS, Tables
from memlab.errors import counted
from memlab.studies.forgetting.retention import GONE, LEARNED

NOTICEABLE = 0.05  # a difference in recall that is worth telling


def current_runs(results: Tables) -> pd.DataFrame:
    """Returns the rows of `forgetting` that no later command has replaced."""
    runs = results.measured["forgetting"]
    return runs[~runs["configuration"].isin(superseded(results))]


def asked_measures(results: Tables) -> list[str]:
    """Returns the measure to compare for each set: its recall at the end, or else its time.

    The half-life is asked about if no setting keeps anything, and the time to learn the new set if
    every setting learns it.
    """
    if "forgetting" not in results.measured:
        return []
    by_setting = current_runs(results).query("old_learned").groupby(["configuration", "size"])
    most = by_setting[["old", "guessing", "new_censored"]].mean().max()
    return [
        "old" if most["old"] > most["guessing"] + NOTICEABLE else "half_life",
        "new" if most["new_censored"] > MOST_CENSORED else "new_learned_after",
    ]


def describe(results: Tables, measures: Iterable[Measured]) -> Iterator[Statement]:
    """Tells what became of both sets. Of a sweep, it tells the setting that forgets most."""
    if "forgetting" not in results.measured:
        return
    runs = current_runs(results)
    learned, unlearned = runs[runs["old_learned"]], runs[~runs["old_learned"]]
    if len(unlearned):
        yield from _never_learned(results, unlearned, len(learned))
    if learned.empty:
        return
    columns = [overview.cells for overview in overviews(results, measures)]
    if not columns:
        yield "Every run diverged on the new set, so its forgetting is unknown; lower study.new_lr."
        return
    settings = list(zip(*columns, strict=True))  # each has its four scores, in their order
    old, half_life, new, time_to_learn = min(
        settings, key=lambda cells: (round(cells[0].value, 2), cells[1].value)
    )
    its_runs = learned[
        (learned["configuration"] == old.measured.configuration)
        & learned["size"].isin(old.measured.sizes or [old.size])
    ]
    assert isinstance(old.result, Sample)
    its_runs = its_runs[its_runs["seed"].isin(old.result.seeds)]  # without any that diverged
    label = f"{old.name}, which forgot most in these runs" if len(settings) > 1 else old.name
    yield about(label, _old_set(its_runs, old, half_life))
    yield Aside(about(old.name, _new_set(its_runs, new, time_to_learn)))
    if its_runs["old_bits_when_gone"].notna().all():
        yield Aside(about(old.name, _erased_or_hidden(its_runs)))


def _old_set(runs: pd.DataFrame, old: Cell, half_life: Cell) -> str:
    """Returns a clause on how one setting's recall of the old set fell."""
    start = f"old recall goes from {percent(runs['old_at_switch'].mean())} to {old.in_a_sentence()}"
    halved = int((~runs["censored"]).sum())
    if not halved:
        return f"{start}, and never halves"
    if halved < len(runs):
        fall = f"halves in {halved} of {len(runs)} runs"
    else:
        fall = f"halves after {counted(max(round(half_life.value), 1), 'update')}"
    if runs["guessing"].mean() > GONE:
        fall += f" (halfway down to the {percent(runs['guessing'].mean())} that guessing gives)"
    if old.value - runs["old_lowest"].mean() > NOTICEABLE:
        fall += f", with a dip to {percent(runs['old_lowest'].mean())}"
    return f"{start}, and {fall}"


def _new_set(runs: pd.DataFrame, new: Cell, time_to_learn: Cell) -> str:
    """Returns a clause on how one setting learned the new set."""
    ending = f"ends at {percent(new.value)}"
    if runs["new_censored"].any():
        return f"new recall {ending}"
    if at_once := int((runs["new_learned_after"] == 0).sum()):
        some = f" in {at_once} of {len(runs)} runs" if at_once < len(runs) else ""
        return f"new recall is {LEARNED:.0%} or more from the start{some}, and {ending}"
    time = counted(max(round(time_to_learn.value), 1), "update")
    return f"new recall reaches {LEARNED:.0%} after {time}, and {ending}"


def _erased_or_hidden(runs: pd.DataFrame) -> str:
    """Returns a clause on the share of the old set's bits that outlasts its recall."""
    time = counted(round(runs["gone_after"].mean()), "update")
    return (
        f"when old recall is gone, after {time}, the model still holds at least "
        f"{percent(runs['old_bits_when_gone'].mean())} of the old bits, and "
        f"{percent(runs['old_bits_kept'].mean())} at the end"
    )


def _never_learned(results: Tables, runs: pd.DataFrame, others: int) -> Iterator[Statement]:
    """Says that these runs had nothing to forget, and asks for a longer first stage."""
    recall = f"the model recalled {span(runs['old_at_switch'], percent)} of it"
    if others:
        many = counted(len(runs), "run")
        yield Caution(f"The old set was never learned in {many}, left out here: {recall}.")
    else:
        yield f"The old set was never learned, so there was nothing to forget: {recall}."
    for key, size in runs.groupby(["configuration", "size"]).groups:
        settings = results.configurations[key].manifest.settings
        longer = {name: 4 * settings[name] for name in BUDGET_SETTINGS if settings[name]}
        yield Need("level", ((key, size),), longer)
