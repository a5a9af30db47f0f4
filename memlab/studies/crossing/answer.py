"""The sentences of a crossing study: whether more data slows generalization, or the phases.

A `spot` is a row of the table `sweet_spot`, and `times` are the cells of the main table.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from memlab.analysis.samples import Sample
from memlab.answers.formatting import (
    about,
    factor,
    limits,
    listed,
    number,
    percent,
    quantity,
    ratio_limits,
    span,
    with_interval,
)
from memlab.answers.labels import labels, setting_name, value_name
from memlab.answers.measured import Measured
from memlab.answers.overview import Cell, overviews, with_size
from memlab.answers.statements import Aside, Caution, Changes, Display, Need, Statement, display
from memlab.answers.tables import Tables
from memlab.errors import counted
from memlab.studies.crossing.remedies import budget_remedy, ending_at, range_remedy, step_remedy
from memlab.studies.crossing.tables import LATE, PHASES, at_highest_level, phase_axes
from memlab.studies.crossing.times import goal

ALIKE = 0.02  # accuracies this close are not ranked
FALL = 0.1  # a run that ends this far below the level has lost it again
AT_MOST_CHANCE = 0.6  # a flat validation accuracy above this is not taken for guessing
UNINFORMATIVE = 100  # a sentence leaves out an interval whose limits are this factor apart
WHY_UNDECIDED = {
    "range": ", because the sizes tried do not cover the question",
    "censored": ", because too many runs never got there",
    "coarse": ", because evaluations are too far apart",
}
PHASE_WORDS = {
    "generalized": "generalized promptly",
    "grokked": f"grokked (validation took {LATE} or more times as long as training)",
    "memorized": "only memorized",
    "neither": "did not even memorize",
}

Times = Mapping[str, list[Cell]]  # by split


def describe(results: Tables, measures: Iterable[Measured]) -> Iterator[Statement]:
    """Says how size affects one configuration's time, or which phase each of several is in."""
    if "crossing_summary" not in results.measured:
        return
    asked = asked_rows(results)
    times = highest_level_times(results, measures)
    if not asked["crossed"].any():
        yield from never_crossed(results)
    elif asked["configuration"].nunique() > 1:
        yield from _sweep(results, times)
    elif len(asked) == 1 or "sweet_spot" not in results.measured:
        yield about("", _time_taken(_soonest(times.get("val") or times["train"])))
        yield from _grokking(times)
    else:
        yield from _grid(results, times)
        yield from _grokking(times)
    yield from warnings_and_gaps(results)


def asked_rows(results: Tables) -> pd.DataFrame:
    """Returns the rows of `crossing_summary` that the answer is about.

    They are those of the highest level, on the validation set if the configuration has one.
    """
    summary = at_highest_level(results.measured["crossing_summary"])
    is_validation = summary["split"] == "val"
    is_validated = is_validation.groupby(summary["configuration"]).transform("any")
    return summary[is_validation | (~is_validated & (summary["split"] == "train"))]


def highest_level_times(results: Tables, measures: Iterable[Measured]) -> Times:
    """Returns, by split, the estimated updates to each configuration's highest accuracy level."""
    measures = list(measures)
    highest = {measured.configuration: measured.level for measured in measures if measured.is_asked}
    wanted = [replace(m, in_table=True) for m in measures if m.level == highest[m.configuration]]
    times: dict[str, list[Cell]] = defaultdict(list)
    for overview in overviews(results, wanted):
        times[str(overview.measured[0].split)] += overview.cells
    return dict(times)


def sample_of(cell: Cell) -> Sample:
    """Returns the runs behind an estimate of a crossing time."""
    assert isinstance(cell.result, Sample)
    return cell.result


def mostly_crossed(cell: Cell) -> bool:
    """Says whether at least half of a cell's runs reached the level."""
    return sample_of(cell).censored_share <= 0.5


# The words that a grid, a search and their figure share


def slowdown_verdict(spot: Any) -> str:
    """Says in a few words whether more data slows generalization."""
    if spot.slowdown_low > 1:
        return "more data slows generalization"
    if spot.verdict == "none":
        return "more data does not slow generalization"
    return "whether more data slows generalization is undecided"


def slowdown_amount(spot: Any) -> str:
    """Writes the slowdown, as in "2.60", or "at least 1.80" if it has only a bound."""
    if pd.isna(spot.slowdown):
        return f"at least {factor(spot.slowdown_low)}"
    return factor(spot.slowdown)


def slowdown_clause(spot: Any, largest: float) -> str:
    """Says whether more data slows generalization, and by how much at the `largest` size."""
    verdict, aim = slowdown_verdict(spot), goal("val", spot.level)
    subject = f"N = {quantity(largest)}"
    if str(spot.reason) == "level":
        return f"{aim} is met before training; ask about a higher level"
    if spot.verdict == "none":
        amount = "no longer than"
        if spot.slowdown_high >= 1.005:
            amount = f"at most {factor(spot.slowdown_high)} times as long as"
        return f"{verdict}: to reach {aim}, {subject} takes {amount} any smaller size tested"
    if spot.slowdown_low <= 1:
        verdict += WHY_UNDECIDED.get(spot.reason, "")
        if spot.sweet_spot == largest:
            return f"{verdict}: so far the largest size reaches {aim} soonest"
        if pd.isna(spot.slowdown):
            return verdict
    ratio = f"{slowdown_amount(spot)} times as long as N = {quantity(spot.sweet_spot)}"
    claim = f"{verdict}: to reach {aim}, {subject} takes {ratio}"
    if pd.isna(spot.slowdown):
        return f"{claim}, if it ever does"
    return f"{claim} (95% CI {ratio_limits(spot.slowdown_low, spot.slowdown_high)})"


def fastest_sizes(spot: Any) -> str:
    """Writes where the fastest size lies, as in "4,000" or "3,000 to 10,000"."""
    return span([spot.fastest_low, spot.fastest_high], quantity)


def critical_limits(spot: Any) -> tuple[float, float]:
    """Returns the limits of the critical size: 0 or inf where they are unknown.

    A search has a confidence interval. A grid knows only its least size that generalized.
    """
    high = getattr(spot, "critical_size_high", math.nan)
    if pd.isna(high):
        return 0, spot.critical_size
    return (spot.critical_size_low if pd.notna(spot.critical_size) else 0), high


def critical_sizes(spot: Any) -> str:
    """Writes the limits of the critical size, as in "260 to 330" or "at most 2,000"."""
    low, high = critical_limits(spot)
    if math.isinf(high):
        return "not located"
    return limits(low, high, quantity) if low else f"at most {quantity(high)}"


def sizes_sentence(spot: Any) -> str:
    """Says which size is the fastest, and where the critical size lies."""
    fastest = f"N = {fastest_sizes(spot)}"
    if spot.fastest_low != spot.fastest_high:
        fastest = f"somewhere from {fastest}"
    low, high = critical_limits(spot)
    critical = critical_sizes(spot)
    if low and math.isfinite(high):
        critical = with_interval(spot.critical_size, low, high, number)
    return (
        f"The fastest size tried is {fastest}, and the critical size, at which half of the runs "
        f"generalize, is {critical}."
    )


def slowdowns_of_several(names: pd.Series, spots: pd.DataFrame) -> str:
    """Says in one sentence for which configurations more data slows generalization."""
    by_verdict = defaultdict(list)
    for spot in sorted(spots.itertuples(), key=slowdown_verdict):
        by_verdict[slowdown_verdict(spot)].append(names[spot.configuration])
    parts = [f"for {listed(named)}, {verdict}" for verdict, named in by_verdict.items()]
    return about("", "; ".join(parts))


def never_crossed(results: Tables) -> Iterator[Statement]:
    """Says how far the runs got when none crossed, and asks for more budget if that could help."""
    curves, asked = results.measured["curves"], asked_rows(results)
    level, split = asked["level"].max(), asked["split"].iloc[0]
    endings = {
        place: ending_at(its_curves, level)
        for place, its_curves in curves.groupby(["configuration", "size"])
    }
    reached = {place: np.nan_to_num(getattr(ending, split)) for place, ending in endings.items()}
    key, size = max(reached, key=lambda place: (reached[place], place[1]))
    best = endings[key, size]

    subject = "they ended"
    if np.ptp(list(reached.values())) > ALIKE:
        name = labels(results.settings)[key]
        subject = (
            f"{with_size(name, size) if curves['size'].nunique() > 1 else name} ended highest,"
        )
    accuracy = percent(getattr(best, split))
    if split == "val" and pd.notna(best.train):
        accuracy += f" (training {percent(best.train)})"
    yield f"No run reached {goal(split, level)}: {subject} at {accuracy}."

    if changes := budget_remedy(results, key, level):
        yield Need("censored", ((key, size),), changes)
    elif best.train >= level and not best.learned and best.val <= AT_MOST_CHANCE:
        yield (
            "The runs have only memorized, and more budget can help only if the data follow a "
            "rule, as in grokking."
        )
    else:
        yield "They had stopped improving, so try a lower level, more data or another model."


# One configuration


def _grid(results: Tables, times: Times) -> Iterator[Statement]:
    """Yields the answer for one configuration at several sizes, and what would decide it."""
    (spot,) = results.measured["sweet_spot"].query("question").itertuples()
    sizes = [cell.size for cell in times["val"]]
    if pd.isna(spot.sweet_spot):
        yield f"At no size do half of the runs reach {goal('val', spot.level)} within the budget."
    elif str(spot.reason) == "level":
        yield about("", slowdown_clause(spot, max(sizes)))
    elif spot.sizes_crossed == 1 and spot.slowdown_low == 1:
        only = _time_taken(_soonest(times["val"]))
        yield about("", f"{only}, and at no other size do half of the runs get there")
        if spot.sweet_spot != max(sizes):
            yield about("", slowdown_clause(spot, max(sizes)))
    else:
        yield about("", slowdown_clause(spot, max(sizes)))
        # Of two sizes, the first sentence has said which is faster.
        yield sizes_sentence(spot) if len(sizes) > 2 else Aside(sizes_sentence(spot))

    for speedup in results.measured["train_speedup"].query("question").itertuples():
        # A size that is never fitted is enough for the verdict, but gives no ratio.
        if speedup.verdict == "earlier" and pd.notna(speedup.ratio):
            yield _fitted_sooner(speedup, times["train"])
    if spot.verdict == "undecided":
        places = tuple((spot.configuration, size) for size in sizes)
        yield Need(spot.reason, places, _grid_remedy(results, spot, times["val"]))


def _grid_remedy(results: Tables, spot: Any, cells: list[Cell]) -> Changes:
    """Returns the settings that would decide a grid's sweet spot, unless it only needs seeds."""
    if spot.reason == "censored":
        return budget_remedy(results, spot.configuration, spot.level)
    if spot.reason == "coarse":
        return step_remedy(_soonest(cells).value)
    if spot.reason == "range":
        return range_remedy([cell.size for cell in cells], smaller=spot.slowdown_low > 1)
    return {}


def _fitted_sooner(speedup: Any, training_times: list[Cell]) -> str:
    """Names the two sizes between which more data is fitted sooner, and any faster, smaller one."""
    smaller, larger = quantity(speedup.from_size), quantity(speedup.to_size)
    evidence = "p < 0.001" if speedup.p_value < 0.001 else f"p = {speedup.p_value:.3f}"
    sentence = (
        f"From N = {smaller} to {larger}, more data is fitted sooner: N = {smaller} takes "
        f"{factor(speedup.ratio)} times as long to reach {goal('train', speedup.level)} "
        f"({evidence})"
    )
    soonest = _soonest(training_times)
    if soonest.size < speedup.from_size:
        sentence += f", though N = {quantity(soonest.size)} is fitted soonest of all"
    return f"{sentence}."


def _soonest(cells: Iterable[Cell]) -> Cell:
    """Returns the cell with the least time, from those at which half of the runs crossed if any."""
    return min(cells, key=lambda cell: (not mostly_crossed(cell), cell.value))


def _time_taken(cell: Cell) -> str:
    """Returns a clause on how long one size took, and how many of its runs got there."""
    censored = sample_of(cell).censored
    notes = [f"{np.sum(~censored)} of {counted(censored.size, 'run')} got there"]
    if cell.has_interval and cell.high < UNINFORMATIVE * cell.low:
        notes.insert(0, f"95% CI {limits(cell.low, cell.high, number)}")
    time = f"at least {number(cell.value)}" if cell.bound else number(cell.value)
    aim = goal(str(cell.measured.split), cell.measured.level or 0)
    return (
        f"at N = {quantity(cell.size)} it takes {time} updates to reach {aim} ({'; '.join(notes)})"
    )


def _grokking(times: Times) -> Iterator[str]:
    """Names the sizes of one configuration at which validation crosses long after training."""
    fitted = {cell.size: cell.value for cell in times.get("train", ()) if mostly_crossed(cell)}
    delays = {
        cell.size: cell.value / fitted[cell.size]
        for cell in times.get("val", ())
        if mostly_crossed(cell) and fitted.get(cell.size)  # 0 if it fitted before any update
    }
    late = {size: delay for size, delay in delays.items() if delay >= LATE}
    if late:
        yield (
            f"The runs grok at N = {listed([quantity(size) for size in late])}: validation takes "
            f"{span(late.values(), number)} times as long as training."
        )


# Several configurations


def _sweep(results: Tables, times: Times) -> Iterator[Statement]:
    """Yields the phases of several configurations, and what the comparisons leave out."""
    names = labels(results.settings)
    if "phases" in results.measured:
        yield from _phases(results)
    elif "effects" not in results.measured:
        cell = _soonest(times.get("val") or times["train"])
        yield about(names[cell.measured.configuration], _time_taken(cell))
    if "sweet_spot" in results.measured:
        slowed = results.measured["sweet_spot"].query("question and slowdown_low > 1")
        if len(slowed):
            yield Aside(slowdowns_of_several(names, slowed))


def _phases(results: Tables) -> Iterator[Statement]:
    """Says how many combinations are in each phase, and at which values none generalized."""
    cells, settings = results.table("phases"), results.settings
    counts = cells["phase"].value_counts()
    if len(counts) == 1:
        sentence = f"All {len(cells)} combinations {PHASE_WORDS[counts.index[0]]}."
        yield Aside(sentence) if "effects" in results.measured else sentence
    else:
        parts = [f"{counts[name]} {words}" for name, words in PHASE_WORDS.items() if name in counts]
        yield f"Of the {len(cells)} combinations, {listed(parts)}."

    barren = []
    for axis in phase_axes(results):
        generalized = cells["phase"].isin(PHASES[2:]).groupby(cells[axis], dropna=False).any()
        values = generalized.index[~generalized]
        if len(values) in (0, len(generalized)):
            continue
        if axis == "size":
            barren.append(f"N = {listed([quantity(size) for size in values], 'or')}")
        else:
            texts = [value_name(settings, axis, value) for value in values]
            barren.append(f"{setting_name(settings, axis)} = {listed(texts, 'or')}")
    if barren:
        yield Aside(f"Within the budget, none generalized with {', nor with '.join(barren)}.")


# Warnings, and the table of gaps


def warnings_and_gaps(results: Tables) -> Iterator[Statement]:
    """Yields the warnings of any study that times crossings, and with a suffix, its gaps."""
    names, asked = labels(results.settings), asked_rows(results)
    yield from _crossed_at_once(results.measured["curves"], asked, names)
    yield from _fell_again(results.measured["curves"], asked, names)
    yield from _seen_targets(results)
    if "gap" in results.measured:
        for key, gaps in results.measured["gap"].groupby("configuration", sort=False):
            yield _gap_table(gaps, names[key])


def _crossed_at_once(
    curves: pd.DataFrame, asked: pd.DataFrame, names: pd.Series
) -> Iterator[Caution]:
    """Warns of the sizes whose median run had crossed by its first evaluation."""
    scored = curves[curves["val"].notna() & (curves["updates"] > 0)]
    first = scored.groupby(["configuration", "size"])["updates"].min().to_dict()
    early = defaultdict(list)
    for row in asked.itertuples():
        if row.median == first.get((row.configuration, row.size)):
            early[row.configuration].append(quantity(row.size))
    for key, sizes in early.items():
        yield Caution(
            f"the median run at N = {listed(sizes)} had crossed by its first evaluation, so its "
            "time is only an upper limit; evaluate more often",
            names[key],
        )


def _fell_again(curves: pd.DataFrame, asked: pd.DataFrame, names: pd.Series) -> Iterator[Caution]:
    """Warns where runs reached the level, but ended well below it."""
    by_place = curves.sort_values("updates", kind="stable").groupby(["configuration", "size"])
    falls = []
    for row in asked[asked["crossed"] > 0].itertuples():
        runs = by_place.get_group((row.configuration, row.size)).groupby("seed")[row.split]
        end = runs.last()[runs.max() >= row.level - 1e-6].median()
        if end < row.level - FALL:
            falls.append(f"{percent(end)} at {with_size(names[row.configuration], row.size)}")
    if falls:
        yield Caution(f"The accuracy did not last: by the end it had fallen to {listed(falls)}.")


def _seen_targets(results: Tables) -> Iterator[Caution]:
    """Warns that validation may be testing recall, and advises `task.split` where it would help."""
    most_seen: dict[str, float] = defaultdict(float)  # by the advice
    for configuration in results.configurations.values():
        task, shape = configuration.manifest.recipe["task"], configuration.manifest.shape or {}
        answer_length = shape.get("target_length", math.inf) - task.get("suffix_bits", 0)
        if task["name"] == "modular" or answer_length <= 1:  # one token has to be trained on
            continue
        advice = "; task.split=target holds out whole targets"
        if task.get("split") != "input":
            advice = ""
        for trial in configuration.trials:
            most_seen[advice] = max(most_seen[advice], trial.seen_target_share or 0)
    for advice, share in most_seen.items():
        if share > 0.5:
            yield Caution(f"Up to {share:.0%} of held-out targets also occur in training{advice}.")


def _gap_table(gaps: pd.DataFrame, name: str) -> Display:
    """Returns one configuration's rows of `gap`, with a row for each size and a column a level."""
    texts = gaps.assign(text=[f"{row.gap:.2f} / {row.val:.2f}" for row in gaps.itertuples()])
    wide = texts.pivot(index="size", columns="level", values="text")
    title = "Gap G / validation accuracy, when validation first reaches each level"
    return display(
        f"{title}: {name}" if name else title,
        ["N", *(f"{level:g}" for level in wide.columns)],
        ([quantity(size), *row] for size, *row in wide.itertuples()),
    )
