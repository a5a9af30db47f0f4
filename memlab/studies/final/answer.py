"""The tables and sentences of a final study: where a measure of the curves ended.

All of it follows from `curves`, so it also serves `compare FOLDER measure=NAME`.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from memlab.analysis.effects import Sample, pair
from memlab.answers.labels import distinguishing, labels
from memlab.answers.overview import Overview
from memlab.answers.statements import (
    Measure,
    Statement,
    Wording,
    about,
    factor,
    listed,
    number,
    percent,
    ratio_limits,
    span,
)
from memlab.answers.tables import Configuration, Row, Tables, curve_panels, curve_table
from memlab.store.trial import is_accuracy

RUN = ["size", "seed"]
SPLITS = {"train": "training", "val": "validation"}
FALL = 0.05  # an accuracy that ends this far below its peak has fallen
RISE = 1.25  # and a loss that ends this many times its least has risen
FITTED = 0.99  # the training accuracy from which a set counts as fitted

panels = curve_panels


def tables(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    measure = configuration.manifest.settings["study.measure"]
    # A stored trial lacks a new metric until it has been trained again.
    if trials := [trial for trial in configuration.trials if measure in trial.curve]:
        yield "curves", (curves := curve_table(trials))
        yield "final", final_table(curves, measure)


def final_table(curves: pd.DataFrame, measure: str) -> pd.DataFrame:
    """A row for each run of one configuration: the measure before training, and at its last row."""
    last = curves.loc[curves.groupby(RUN)["updates"].idxmax()].set_index(RUN)
    before = curves[curves["updates"] == 0].set_index(RUN)[measure].reindex(last.index)
    columns = {"measure": measure, "before": before, "value": last[measure]}
    return pd.DataFrame(columns | {"updates": last["updates"]}).reset_index()


def tracked(configuration: Configuration) -> Row:
    rows = dict(tables(configuration)).get("final", pd.DataFrame()).to_dict("records")
    return {f"size_{r['size']}/seed_{r['seed']}/final_{r['measure']}": r["value"] for r in rows}


def title(measure: str) -> str:
    """A column of the curves in words."""
    split, _, part = measure.partition("_")
    if measure in ("loss", "val_loss"):
        return f"{SPLITS.get(split, 'training')} loss"
    if not is_accuracy(measure):
        return measure
    return f"{SPLITS.get(split, split)} accuracy" + f" on {part}" * bool(part)


def wording(measure: str) -> Wording:
    name, is_loss = title(measure), "loss" in measure
    best = f"the {'lowest' if is_loss else 'highest'} {name}"
    higher, lower, same = f"a higher {name}", f"a lower {name}", f"the same {name}"
    return Wording("give", higher, lower, best, same, f"the {name}", is_loss, name)


def measures(results: Tables) -> Iterator[Measure]:
    """Each configuration's values at the end. The size is compared like any other setting."""
    if "final" not in results.measured:
        return
    final, curves = results.measured["final"], results.measured["curves"]
    ends = curves.merge(final[["configuration", *RUN, "updates"]].drop_duplicates())
    fitted = ends.groupby(["configuration", "size"])["train"].mean() >= FITTED
    for name, every in final.groupby("measure", sort=False):
        signed = bool((every["value"] <= 0).any()) and "loss" not in name
        for key, own in every.groupby("configuration", sort=False):
            samples = {
                size: _sample(runs, name, _examples_scored(results, key, name, size), signed)
                for size, runs in own.groupby("size")
                if runs["value"].count()
            }
            yield Measure(
                key, name, samples, wording(name), compares_sizes=True,
                ceilings=dict.fromkeys(samples, 1) if is_accuracy(name) else {},
                fitted=[size for size in samples if fitted[key, size]],
            )  # fmt: skip


def _examples_scored(results: Tables, key: str, measure: str, size: float) -> float:
    """How many examples an accuracy is of: the fewest that could give all of its values."""
    curves = results.measured["curves"]
    values = curves.loc[(curves["configuration"] == key) & (curves["size"] == size), measure]
    own = results.configurations.get(key)
    known = {"train": size, "val": own and own.manifest.settings.get("task.held_out")}.get(measure)
    if known and known >= 1:
        return float(known)
    gaps = np.diff(np.unique([0, 1, *values.dropna().round(9)]))
    return float(1 / gaps.min())


def _sample(runs: pd.DataFrame, measure: str, examples: float, signed: bool) -> Sample:
    known = runs.dropna(subset="value")
    if is_accuracy(measure):
        return Sample.of(known["value"], False, known["seed"], 1 / examples, shares=True)
    if "loss" in measure and not (known["value"] < 0).any():  # a diverged run's is beyond any other
        values = runs["value"].fillna(known["value"].max())
        return Sample.of(values, runs["value"].isna(), runs["seed"], step=0)
    signed = signed or bool((known["value"] < 0).any())
    return Sample.of(known["value"], False, known["seed"], step=0, signed=signed)


def describe(results: Tables) -> Iterator[Statement]:
    """Says where the measure ended, and where it did better on the way."""
    if "final" not in results.measured:
        return
    for overview in Overview.each(results, measures(results)):
        rows = results.measured["final"].query("measure == @overview.measure.name")
        turned = [*_turned_back(results, rows, overview)]
        yield from (_ending(overview, rows.assign(before=math.nan) if turned else rows), *turned)
    yield from _random_against_true(results)


def _random_against_true(results: Tables) -> Iterator[str]:
    """Where only `task.random_labels` differs and every run fits, says which fits sooner."""
    curves = results.measured["curves"]
    if distinguishing(results.settings) != ["task.random_labels"] or curves["size"].nunique() > 1:
        return
    runs = ["configuration", "seed"]
    times = curves[curves["train"] >= FITTED].groupby(runs)["updates"].min()
    if len(times) < curves.groupby(runs).ngroups or len(keys := times.index.unique(0)) != 2:
        return
    step = curves.loc[curves["updates"] > 0, "updates"].min()
    true, random = (
        Sample.of(times[key], False, times[key].index, step, times=True)
        for key in sorted(keys, key=lambda key: results.settings.at[key, "task.random_labels"] == 1)
    )
    found = pair(true, random)
    limits = f" (95% interval {ratio_limits(found.ratio_low, found.ratio_high)})"
    yield (
        f"Every run fits {percent(FITTED)} of its training set: true labels after "
        f"{number(true.value)} updates, and random ones after {number(random.value)}, which is "
        f"{factor(found.ratio)} times as long{limits * found.has_limits}."
    )


def _ending(overview: Overview, rows: pd.DataFrame) -> str:
    cells, name = overview.ranked(), overview.measure.wording.title
    times = rows["updates"].unique()
    when = f"After {number(times[0])} updates" if len(times) == 1 else "At the end of training"
    if len(cells) == 1:
        before = rows["before"].mean()
        start = "" if math.isnan(before) else f", from {overview.written(before)} at the start"
        return f"{when}, {name} is {overview.with_interval(cells[0])}{start}."
    ends = sorted((cells[0], cells[-1]), key=lambda cell: cell.value)
    values = [overview.written(cell.value) for cell in cells]
    if len({*values}) == 1:
        return f"{when}, {name} is {values[0]} everywhere."
    # A value that several have gets no name, and the comparisons name the best of a tuned sweep.
    low, high = (
        text + f" ({cell.name})" * (values.count(text) == 1 and not overview.is_tuned)
        for cell, text in ((cell, overview.written(cell.value)) for cell in ends)
    )
    seeds = span(rows.groupby(["configuration", "size"]).size(), str)
    means = "with one seed each" if seeds == "1" else f"as means of {seeds} seeds"
    return f"{when}, {name} is {low} at the lowest and {high} at the highest, {means}."


def _turned_back(results: Tables, rows: pd.DataFrame, overview: Overview) -> Iterator[str]:
    """Names the runs whose measure was clearly better on the way than at the end."""
    measure, curves = overview.measure.name, results.measured["curves"]
    is_loss, names = "loss" in measure, labels(results.settings.loc[rows["configuration"].unique()])
    if not (is_loss or is_accuracy(measure)):
        return
    found: list[tuple[float, str, Any, float]] = []
    for (key, size), own in curves[curves["configuration"].isin(names.index)].groupby(
        ["configuration", "size"], sort=False
    ):
        by_seed = own.pivot(index="updates", columns="seed", values=measure).dropna()
        if by_seed.empty:
            continue
        mean = by_seed.mean(axis=1)
        at = mean.idxmin() if is_loss else mean.idxmax()
        top, end = by_seed.loc[at], by_seed.iloc[-1]
        # The best of many evaluations is partly luck, so the margin grows with their noise.
        luck = 4 * float(mean.diff().diff().abs().median() if len(mean) > 4 else 0) / 1.65
        fall = abs(mean[at] - mean.iloc[-1])
        clear = mean.iloc[-1] > RISE * mean[at] + 0.01 if is_loss else fall > FALL
        if clear and fall > luck and ((end > top) if is_loss else (end < top)).mean() > 0.5:
            place = ", ".join(filter(None, [names[key], f"N = {number(size)}" * overview.by_size]))
            found.append((fall, place, (at, mean[at]), mean.iloc[-1]))
    if not found:
        return
    _, place, (at, top), end = max(found, key=lambda each: each[0])
    written = percent if is_accuracy(measure) else overview.written
    first, then = ("fell to", "rose") if is_loss else ("rose to", "fell")
    start = f"{first} {written(top)} by update {number(at)}" if at else f"began at {written(top)}"
    text = about(place, f"it {start}, and then {then} to {written(end)}")
    others = [name for _, name, _, _ in found if name != place]
    yield text + f" It did the same for {listed(others)}." * bool(others)
