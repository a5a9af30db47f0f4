"""The sentences of a final study: where a measure ended, and whether it was better on the way."""

from collections.abc import Iterable, Iterator

import pandas as pd

from memlab.analysis.effects import pair
from memlab.analysis.samples import Sample
from memlab.answers.formatting import (
    about,
    factor,
    format_of,
    listed,
    number,
    percent,
    ratio_limits,
    span,
)
from memlab.answers.labels import distinguishing
from memlab.answers.measured import Measured
from memlab.answers.overview import Overview, overviews
from memlab.answers.statements import Aside, Statement
from memlab.answers.tables import Tables
from memlab.measure import Measure

FALL = 0.05  # an accuracy that ends this far below its peak has fallen
RISE = 1.25  # any other measure has turned back if it ends this factor from its best
FITTED = 0.99  # the training accuracy from which a set counts as fitted


def describe(results: Tables, measures: Iterable[Measured]) -> Iterator[Statement]:
    """Yields the measure's value for a single configuration. A sweep's comparisons lead instead."""
    for overview in overviews(results, measures):
        final = results.measured["final"]
        runs = final[final["measure"] == overview.measure.name]
        when = "at the end of training"
        if runs["updates"].nunique() == 1:
            when = f"after {number(runs['updates'].iloc[0])} updates"
        title, write = overview.measure.title, format_of(overview.measure)
        if len(overview.cells) == 1:
            start = ""
            if runs["before"].notna().all():
                start = f", from {write(runs['before'].mean())} at the start"
            (cell,) = overview.cells
            yield about(cell.name, f"{when}, {title} is {cell.in_a_sentence()}{start}")
        elif not any(cell.bound for cell in overview.cells):
            values = span([cell.value for cell in overview.cells], write)
            yield Aside(about("", f"{when}, {title} is {values} across the sweep"))
        yield from _better_on_the_way(overview)
    yield from _random_against_true(results)


def _better_on_the_way(overview: Overview) -> Iterator[Aside]:
    """Names the settings whose measure was clearly better during training than at its end."""
    measure, curves = overview.measure, overview.results.measured["curves"]
    if measure.better is None:
        return
    by_run = curves.groupby(["configuration", "size"])
    turned = {}
    for cell in overview.cells:
        size = cell.size or cell.measured.sizes[0]
        runs = by_run.get_group((cell.measured.configuration, size))
        by_seed = runs.pivot(index="updates", columns="seed", values=measure.name).dropna()
        if len(by_seed) and (best_at := _clear_turn(measure, by_seed)) is not None:
            turned[cell.name] = best_at, by_seed.loc[best_at].mean(), by_seed.iloc[-1].mean()
    if not turned:
        return
    name = max(turned, key=lambda name: abs(turned[name][1] - turned[name][2]))
    best_at, best, end = turned.pop(name)
    write = format_of(measure)
    clause = (
        f"it was better at update {number(best_at)}, at {write(best)}, and ended at {write(end)}"
    )
    if turned:
        clause += f"; it also turned back for {listed(list(turned))}"
    yield Aside(about(name, clause))


def _clear_turn(measure: Measure, by_seed: pd.DataFrame) -> int | None:
    """Returns the update at which the seeds' mean was best, if it then clearly got worse.

    `by_seed` has a row for each evaluation, indexed by its update, and a column for each seed.
    """
    merits = by_seed.map(measure.merit)
    mean = merits.mean(axis=1)
    best_at = int(mean.idxmax())
    decline = mean[best_at] - mean.iloc[-1]
    least_decline = FALL if measure.kind == "accuracy" else (RISE - 1) * abs(mean[best_at]) + 0.01
    # The best of many evaluations is partly luck. Their noise is estimated robustly, from second
    # differences, whose median size is 1.65 standard deviations.
    noise = mean.diff().diff().abs().median() / 1.65 if len(mean) > 4 else 0
    in_most_seeds = (merits.iloc[-1] < merits.loc[best_at]).mean() > 0.5
    return best_at if in_most_seeds and decline > max(least_decline, 4 * noise) else None


def _random_against_true(results: Tables) -> Iterator[str]:
    """Where only `task.random_labels` differs and every run fits, says which labels fit sooner."""
    curves = results.measured.get("curves")
    if curves is None or distinguishing(results.settings) != ["task.random_labels"]:
        return
    run = ["configuration", "seed"]
    times = curves[curves["train"] >= FITTED].groupby(run)["updates"].min()
    keys = times.index.unique("configuration")
    if curves["size"].nunique() > 1 or len(times) < curves.groupby(run).ngroups or len(keys) != 2:
        return
    step = curves.loc[curves["updates"] > 0, "updates"].min()
    true, random = (
        Sample.of(times[key], False, times[key].index, step, kind="time")
        for key in sorted(keys, key=lambda key: results.settings.at[key, "task.random_labels"] == 1)
    )
    slowdown = pair(true, random)
    amount = f"{factor(slowdown.ratio)} times as long"
    if slowdown.has_limits:
        amount += f" (95% CI {ratio_limits(slowdown.ratio_low, slowdown.ratio_high)})"
    yield (
        f"Every run fits {percent(FITTED)} of its training set: true labels after "
        f"{number(true.value)} updates, and random ones after {number(random.value)}, "
        f"which is {amount}."
    )
