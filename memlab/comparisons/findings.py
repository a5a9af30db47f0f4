"""What the comparisons come to: sentences, a summary table, and what to run next."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from memlab.analysis.sweet_spot import NEGLIGIBLE
from memlab.answers.labels import GROUPS, labels, setting_name
from memlab.answers.measures import N50_REASONS, REASONS, THRESHOLD_REASONS, Measure
from memlab.answers.summary import (
    Caution,
    Display,
    Statement,
    about,
    display,
    number,
    p_value,
    quantity,
)
from memlab.answers.tables import Tables
from memlab.comparisons.pairs import Pair, other_differences, shown
from memlab.comparisons.table import advise
from memlab.next_step.changes import Need
from memlab.next_step.steps import next_steps

_MOST_DETAILED = 3  # pairs that are shown size by size
_PAIR = ["baseline_configuration", "configuration"]
_WHY = {
    "updates": REASONS | {"range": "they have no size in common"},
    "threshold": THRESHOLD_REASONS,
    "n50": N50_REASONS,
}


def describe(results: Tables, measures: Iterable[Measure]) -> Iterator[Statement]:
    """A sentence for each pair, decided ones first, and the command that would decide the rest."""
    table = headline_rows(results)
    overall = table[table["size"].isna()]
    by_size = dict(iter(table.dropna(subset="size").groupby([*_PAIR, "split", "level"])))
    for row in sorted(
        overall.itertuples(), key=lambda r: (not r.question, r.verdict == "undecided")
    ):
        sizes = by_size.get((row.baseline_configuration, row.configuration, row.split, row.level))
        sentence = about(row.among, _clause(row, table[:0] if sizes is None else sizes))
        yield sentence if row.question else f"Exploratory: {sentence}"
    if len(table):
        yield _table(shown_rows(results))
    yield from _brought_along(results.settings, overall)

    asked = {(m.configuration, m.name): m for m in measures if m.question}
    needs = []
    for row in overall.query("question and verdict == 'undecided'").itertuples():
        keys = row.baseline_configuration, row.configuration
        first, second = (asked[key, row.measure] for key in keys)
        needs.append(Need(keys, advise(first, second, row.tests), first.remedies, row.setting))
    yield from next_steps(results, "decide the comparisons", needs)


def _brought_along(settings: pd.DataFrame, overall: pd.DataFrame) -> Iterator[Caution]:
    """A group's choice has defaults of its own, which the ratio measures too."""
    for group, rows in overall[overall["setting"].isin(GROUPS)].groupby("setting"):
        pairs = (Pair(group, a, b, None, None) for a, b in rows[_PAIR].to_numpy())
        others = dict.fromkeys(c for pair in pairs for c in other_differences(settings, pair))
        if names := ", ".join(c for c in others if not c.endswith("_target_")):
            yield Caution(f"The choices of {group} that are compared also differ in {names}.")


def headline_rows(results: Tables) -> pd.DataFrame:
    """The rows that were the question, with the display names of what they compare.

    If none has an estimate, those of the highest level that has one follow, as exploratory.
    """
    table, settings = results.measured["comparisons"], results.settings
    chosen = table["question"]
    blank = table["ratio"].isna() & (table["ratio_low"] == 0) & (table["ratio_high"] == math.inf)
    if blank[chosen].all():
        same_split = table["split"] == ("val" if (table["split"] == "val").any() else "train")
        chosen = chosen | same_split & (table["level"] == table[same_split & ~blank]["level"].max())
    rows = list(table[chosen].itertuples())
    others = {setting: labels(settings, [setting]) for setting in table["setting"].unique()}

    def parts(row: Any, key: str, shared: bool) -> str:
        """The parts of one side's label that the other side has too, or those that it lacks."""
        sides = {k: others[row.setting][k].split(", ") for k in (getattr(row, n) for n in _PAIR)}
        return ", ".join(p for p in sides[key] if all(p in s for s in sides.values()) == shared)

    def side(row: Any, key: str, value: Any) -> str:
        own = parts(row, key, shared=False)
        return shown(settings, row.setting, value) + (own and f" ({own})")

    return table[chosen].assign(
        among=[parts(row, row.configuration, shared=True) for row in rows],
        name=[setting_name(settings, row.setting) for row in rows],
        first=[side(row, row.baseline_configuration, row.baseline) for row in rows],
        second=[side(row, row.configuration, row.value) for row in rows],
    )


def shown_rows(results: Tables) -> pd.DataFrame:
    """The headline rows over all sizes and, for a few pairs, those at each of several sizes."""
    table = headline_rows(results)
    overall = table["size"].isna()
    detailed = overall.sum() <= _MOST_DETAILED and table["size"].nunique() > 1
    return table if detailed else table[overall]


def subject(row: Any) -> str:
    """What a row measures."""
    if row.measure == "updates":
        split = "validation" if row.split == "val" else row.split
        return f"updates to {split} exact match {row.level:g}"
    return {"threshold": "thresholds", "n50": "N50s"}.get(row.measure, row.measure)


def _clause(row: Any, by_size: pd.DataFrame) -> str:
    first, second = (f"{row.name}={value}" for value in (row.first, row.second))
    higher, lower, same = "stores more", "stores less", "stores as much"
    if row.measure == "updates":
        verb = "generalizes" if row.split == "val" else "fits"
        higher, lower, same = f"{verb} later", f"{verb} sooner", f"{verb} as soon"
    same += f", to within a factor of {NEGLIGIBLE}"
    claim = {"higher": higher, "lower": lower, "same": same}.get(row.verdict)
    opening = f"compared with {first}, {second} {claim}"
    if row.verdict == "undecided":
        why = _WHY.get(row.measure, REASONS)[row.reason]
        opening = f"the comparison of {second} with {first} is undecided, because {why}"
    over = " over their common sizes" if len(by_size) > 1 else ""
    if len(by_size) == 1:
        over = f" at N = {quantity(by_size['size'].item())}"
    ratio = f"the ratio of their {subject(row)}{over}"
    ratio += " has no estimate" if pd.isna(row.ratio) else f" is {_ratio(row.ratio)}"
    if (row.ratio_low, row.ratio_high) != (0, math.inf):
        allowance = f", allowing for {row.tests} pairs" if row.tests > 1 else ""
        ratio += f" (95% interval {_limits(row)}{allowance})"
    elif pd.notna(row.ratio):
        ratio += " (95% interval open at both ends)"
    return f"{opening}: {ratio}{_against(row, by_size)}"


def _against(row: Any, by_size: pd.DataFrame) -> str:
    """An average over sizes may hide sizes at which the verdict is another."""
    parts = [
        f"{side} 1 at N = {' and '.join(map(quantity, sizes))}"
        for verdict, side in (("higher", "above"), ("lower", "below"))
        if verdict != row.verdict and len(sizes := by_size["size"][by_size["verdict"] == verdict])
    ]
    return f", but it is {', and '.join(parts)}" if parts else ""


def _ratio(value: float) -> str:
    return f"{value:.2g}" if 0 < value < 0.1 else number(value, 2)


def _limits(row: Any) -> str:
    if math.isinf(row.ratio_high):
        return f"from {_ratio(row.ratio_low)} up" if row.ratio_low else "-"
    return f"{_ratio(row.ratio_low) if row.ratio_low else 'up'} to {_ratio(row.ratio_high)}"


def _table(table: pd.DataFrame) -> Display:
    rows = list(table.itertuples())
    columns = {
        "among": [r.among or "-" for r in rows],
        "setting": [r.name for r in rows],
        "value": [r.second for r in rows],
        "baseline": [r.first for r in rows],
        "size": [quantity(r.size) if pd.notna(r.size) else "all" for r in rows],
        "measure": [subject(r) + ("" if r.question else " (exploratory)") for r in rows],
        "ratio": [_ratio(r.ratio) for r in rows],
        "95% interval": [_limits(r) for r in rows],
        "p": [p_value(r.p_value) for r in rows],
        "verdict": [r.verdict for r in rows],
        "reason": [r.reason if pd.notna(r.reason) else "-" for r in rows],
    }
    title = "Comparisons: value over baseline"
    if len(subjects := set(columns["measure"])) == 1:
        title += f", in {subjects.pop()}"
        del columns["measure"]
    for name, blank in ("among", "-"), ("size", "all"), ("reason", "-"):
        if set(columns[name]) == {blank}:
            del columns[name]
    return display(title, columns, zip(*columns.values(), strict=True))
