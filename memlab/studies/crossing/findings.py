"""What a crossing study's tables come to, in sentences and warnings."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from memlab.analysis.comparison import Sample
from memlab.analysis.undecided import advise_speedup, advise_sweet_spot
from memlab.answers.labels import labels
from memlab.answers.measures import REASONS
from memlab.answers.summary import Caution, NextStep, Statement, about, interval, quantity
from memlab.answers.tables import Tables
from memlab.next_step.changes import Need
from memlab.next_step.steps import next_steps
from memlab.studies.crossing.displays import crossing_displays, median_text, size_text
from memlab.studies.crossing.samples import crossing_measures

VERDICTS = {
    "interior": "there is a sweet spot",
    "none": "there is no sweet spot",
    "undecided": "whether there is a sweet spot is undecided",
}
# Each test's table, its split, its advice, and the purpose of the command that follows from that.
_TESTS = (
    ("sweet_spot", "val", advise_sweet_spot, "decide whether there is a sweet spot"),
    ("train_speedup", "train", advise_speedup, "decide whether train crossings get earlier"),
)


def describe(results: Tables) -> Iterator[Statement]:
    """For each configuration: its verdict, warnings and summary tables. Then what to run next."""
    if "crossing_summary" not in results.measured:
        return
    keys = results.measured["crossing_summary"]["configuration"].unique()
    tables = {name: t for name, t in results.measured.items() if name not in ("cells", "crossings")}
    rows = {name: dict(iter(t.groupby("configuration"))) for name, t in tables.items()}
    for key, label in labels(results.settings.loc[keys]).items():
        own = {name: parts[key] for name, parts in rows.items() if key in parts}
        validation = own["crossing_summary"].query("split == 'val'")
        if own["crossing_summary"]["size"].nunique() == 1:  # the tests compare sizes
            own = {
                name: t for name, t in own.items() if name not in ("sweet_spot", "train_speedup")
            }
            yield from (about(label, clause) for clause in _lone_size(validation))
        elif "sweet_spot" in own:
            yield from _sweet_spots(own["sweet_spot"], validation, label)
        yield from (Caution(text, label) for text in _too_coarse(validation, own["curves"]))
        yield from crossing_displays(own, label)
    yield from _seen_targets(results)
    yield from _next_steps(results)


def _next_steps(results: Tables) -> Iterator[NextStep]:
    """The commands for the tests that are undecided at the level that was the question."""
    if "comparisons" in results.measured and results.measured["crossings"]["size"].nunique() == 1:
        return  # such a sweep asks which alternative is sooner, and nothing about sizes
    measures = {(m.configuration, m.split, m.level): m for m in crossing_measures(results)}
    for name, split, advise, purpose in _TESTS:
        if name not in results.measured:
            continue
        needs = []
        for row in results.measured[name].query("question and verdict == 'undecided'").itertuples():
            if measure := measures.get((row.configuration, split, row.level)):
                assert isinstance(measure.sample, Sample)
                needs.append(Need((row.configuration,), advise(measure.sample), measure.remedies))
        yield from next_steps(results, purpose, needs)


def _lone_size(validation: pd.DataFrame) -> Iterator[str]:
    for row in validation.nlargest(1, "level").itertuples():
        level = f"validation exact match {row.level:g}"
        outcome = f"reaches {level} after {median_text(row)} updates"
        if pd.isna(row.median):
            outcome = f"does not reach {level}"
        yield (
            f"the median run at N = {size_text(row)} {outcome} "
            f"({row.crossed} of {row.runs} crossed); a sweet spot needs more sizes"
        )


def _sweet_spots(table: pd.DataFrame, validation: pd.DataFrame, label: str) -> Iterator[str]:
    """At the highest level and, if no size reaches that, at the highest one reached."""
    tops = {table["level"].max(), table.dropna(subset="sweet_spot")["level"].max()}
    for row in table[table["level"].isin(tops)][::-1].itertuples():
        sentence = about(label, _verdict(row, validation[validation["level"] == row.level]))
        yield sentence if row.question else f"Exploratory: {sentence}"


def _verdict(row: Any, by_size: pd.DataFrame) -> str:
    level = f"validation exact match {row.level:g}"
    verdict = VERDICTS[row.verdict]
    verdict += "" if pd.isna(row.reason) else f", because {REASONS[row.reason]}"
    if pd.isna(row.sweet_spot):
        return f"{verdict}: at no size does the median run reach {level}"
    (fastest,) = by_size[by_size["size"] == row.sweet_spot].itertuples()
    at = f"N = {size_text(fastest)}"
    if fastest.median == 0:
        return f"{level} is met before training at {at}; use a higher level"
    best = f"{verdict}: {level} comes soonest at {at}"
    if by_size["median"].count() == 1:
        only = f"only at {at} does the median run reach {level}"
        best = f"{verdict}: {only}, after {median_text(fastest)} updates"
        if row.sweet_spot == by_size["size"].max():  # a slowdown would compare it with itself
            return best
    if math.isinf(row.slowdown_high):
        limits = f"95% interval from {row.slowdown_low:,.2f}, with no upper limit"
    else:
        limits = f"95% interval {interval(row.slowdown_low, row.slowdown_high, 2)}"
    if pd.isna(row.slowdown):
        largest = f"the largest size's median run does not reach it (slowdown: {limits})"
    elif row.slowdown == 1:
        largest = f"no size was faster than the largest (slowdown: {limits})"
    else:
        largest = f"the largest size takes {row.slowdown:.2f} times as long ({limits})"
    return f"{best}, and {largest}"


def _too_coarse(validation: pd.DataFrame, curves: pd.DataFrame) -> Iterator[str]:
    """A crossing at the first evaluation may have come at any time before it."""
    top = validation[validation["level"] == validation["level"].max()].set_index("size")["median"]
    measured = curves[curves["val"].notna() & (curves["updates"] > 0)]
    first = measured.groupby("size")["updates"].min().reindex(top.index)
    if len(early := top.index[top == first]):
        yield (
            f"the median run at N = {', '.join(map(quantity, early))} had crossed by its first "
            "evaluation, so its time is only an upper limit; evaluate more often"
        )


def _seen_targets(results: Tables) -> Iterator[Caution]:
    """Warns that validation may be testing recall, and advises `task.split` where it would help."""
    shares: dict[bool, list[float]] = {False: [], True: []}
    for configuration in results.configurations.values():
        task, shape = configuration.manifest.recipe["task"], configuration.manifest.shape or {}
        answer = shape.get("target_length", math.inf) - task.get("suffix_bits", 0)
        if task["name"] != "modular" and answer > 1:  # an answer of one token has to be trained on
            seen = [trial.seen_target_share or 0 for trial in configuration.trials]
            shares[task.get("split") == "input"] += seen
    for splittable, seen in shares.items():
        if max(seen, default=0) > 0.5:
            advice = "; task.split=target holds out whole targets" if splittable else ""
            yield Caution(
                f"Up to {max(seen):.0%} of held-out targets also occur in training{advice}."
            )
