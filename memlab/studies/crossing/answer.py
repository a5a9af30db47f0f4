"""Says in a few sentences when runs generalize: the slowdown with more data, or the phases."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from memlab.analysis.findings import FIRST_TEST_SEEDS
from memlab.answers.formatting import (
    about,
    factor,
    interval,
    listed,
    number,
    percent,
    quantity,
    ratio_limits,
    span,
)
from memlab.answers.labels import (
    labels,
    setting_name,
    value_name,
)
from memlab.answers.statements import (
    Aside,
    Caution,
    Changes,
    Display,
    Need,
    Statement,
    display,
    display_columns,
)
from memlab.answers.tables import Configuration, Row, Tables, curve_panels, table_of
from memlab.errors import counted
from memlab.studies.crossing.tables import (
    LATE,
    PHASES,
    budget_remedy,
    crossing_measures,
    crossing_table,
    ending_at,
    phase_axes,
    phase_rows,
    step_remedy,
    trial_tables,
)

MOST_COLUMNS = 12  # sizes in the table of several configurations
ALIKE = 0.02  # accuracies this close are not ranked
FALL = 0.1  # a run that ends this far below the level has lost it again
AT_MOST_CHANCE = 0.6  # a flat validation accuracy above this is not taken for guessing
UNDECIDED = {
    "seeds": "",
    "range": ", because the sizes tried do not cover the question",
    "censored": ", because too many runs never got there",
    "coarse": ", because evaluations are too far apart",
}


tables = trial_tables
measures = crossing_measures


def joint_tables(results: Tables) -> Iterator[tuple[str, pd.DataFrame]]:
    yield "phases", table_of(phase_rows(results))


def tracked(configuration: Configuration) -> Row:
    """Each crossing's time, for the logger. A censored run's last update gets another key."""
    values = {}
    for row in crossing_table(configuration).to_dict("records"):
        key = f"size_{row['size']}/seed_{row['seed']}/{row['split']}_{row['level']}"
        kind = "censored_at" if row["censored"] else "crossed_at"
        values[f"{key.replace('.', '_')}/{kind}"] = row["updates"]  # W&B reads a dot as nesting
    return values


panels = curve_panels


def describe(results: Tables) -> Iterator[Statement]:
    """Says how size affects one configuration's time, or which phase each of several is in."""
    if "crossing_summary" not in results.measured:
        return
    top = highest_level(results)
    if not top["crossed"].any():
        yield from never_crossed(results, top)
    elif top["configuration"].nunique() > 1:
        yield from _phases(results)
        yield from _slowdowns_elsewhere(results)
        if "effects" not in results.measured and "phases" not in results.measured:
            names = labels(results.settings.loc[top["configuration"].unique()])
            for key, own in top.groupby("configuration", sort=False):
                yield about(names[key], _soonest(own))
    elif len(top) == 1 or "sweet_spot" not in results.measured:
        yield about("", _soonest(top))
        yield from _grokking(results, top)
    else:
        yield from _one_grid(results, top)
        yield from _grokking(results, top)
    yield from shared_statements(results)


def highest_level(results: Tables) -> pd.DataFrame:
    """The rows of `crossing_summary` that the answer is about: validation at the highest level."""
    summary = results.measured["crossing_summary"]
    by_key = summary.groupby("configuration")
    validated = by_key["split"].transform(lambda splits: (splits == "val").any()).astype(bool)
    asked = summary["split"] == np.where(validated, "val", "train")
    return summary[asked & (summary["level"] == by_key["level"].transform("max"))]


def goal(row: Any) -> str:
    split = getattr(row, "split", "val")
    return f"{'validation' if split == 'val' else 'training'} accuracy {row.level:g}"


def slowdown_clause(spot: Any, largest: Any) -> str:
    """Says whether more data slows generalization, from a row of `sweet_spot.csv`."""
    sizes = f"N = {quantity(largest)} takes {{}} times as long as N = {quantity(spot.sweet_spot)}"
    limits = f"(95% interval {ratio_limits(spot.slowdown_low, spot.slowdown_high)})"
    if spot.slowdown_low > 1:
        if pd.isna(spot.slowdown):
            least = sizes.format(f"at least {factor(spot.slowdown_low)}")
            return f"more data slows generalization: {least} to reach {goal(spot)}, if it ever does"
        measured = sizes.format(factor(spot.slowdown))
        return f"more data slows generalization: {measured} to reach {goal(spot)} {limits}"
    if spot.verdict == "none":
        most = f"at most {factor(spot.slowdown_high)} times as long as any smaller one tried"
        most = most if spot.slowdown_high >= 1.005 else "no longer than any smaller one tried"
        return (
            f"more data does not slow generalization: to reach {goal(spot)}, the largest size, "
            f"N = {quantity(largest)}, takes {most}"
        )
    if str(spot.reason) == "level":
        return f"{goal(spot)} is met before training; ask about a higher level"
    opening = f"whether more data slows generalization is undecided{UNDECIDED.get(spot.reason, '')}"
    if spot.sweet_spot == largest:
        return f"{opening}: so far the largest size reaches {goal(spot)} soonest"
    if pd.isna(spot.slowdown):
        return opening
    return f"{opening}: {sizes.format(factor(spot.slowdown))} to reach {goal(spot)} {limits}"


def fastest_clause(spot: Any) -> str:
    low, high = quantity(spot.fastest_low), quantity(spot.fastest_high)
    if low == high:
        return f"of the sizes tried, N = {low} is the fastest"
    return f"of the sizes tried, any from N = {low} to {high} may be the fastest"


def never_crossed(results: Tables, top: pd.DataFrame) -> Iterator[Statement]:
    """Says how far the runs got when none crossed, and asks for more budget if that could help."""
    curves, names = results.measured["curves"], labels(results.settings)
    level, split = top["level"].max(), top["split"].iloc[0]
    endings = {
        place: ending_at(own, level) for place, own in curves.groupby(["configuration", "size"])
    }
    # The best one, and of equals the largest size.
    key, size = max(endings, key=lambda p: (np.nan_to_num(getattr(endings[p], split)), p[1]))
    end = endings[key, size]
    by_size = curves["size"].nunique() > 1
    where = {
        p: ", ".join(filter(None, [names[p[0]], f"N = {quantity(p[1])}" * by_size]))
        for p in endings
    }
    spread = np.ptp([np.nan_to_num(getattr(each, split)) for each in endings.values()])
    ended = f"{where[key, size]} ended highest," if spread > ALIKE else "They ended"
    fitted = f" (training {percent(end.train)})" * bool(split == "val" and pd.notna(end.train))
    reached = f"{ended} at {percent(getattr(end, split))}{fitted}."
    yield f"No run reached {goal(next(top.itertuples()))}. {reached}"
    if len(endings) > 1:
        columns = {
            "": where.values(),
            "training": [percent(each.train) for each in endings.values()],
            "validation": [percent(each.val) for each in endings.values()],
        }
        yield display_columns("The accuracy at which the runs ended, on average", columns)

    own = curves[curves["configuration"] == key]
    if changes := budget_remedy(results, key, own, level):
        yield Need("censored", ((key, size),), changes)
    elif end.train >= level and not end.learned and end.val <= AT_MOST_CHANCE:
        yield (
            "The runs have only memorized. More budget can help only if the data follow a rule, "
            "as in grokking; on random facts it cannot."
        )
    else:
        yield "They had stopped improving, so try a lower level, more data or another model."


def shared_statements(results: Tables) -> Iterator[Statement]:
    """The tables and warnings of any study that times crossings."""
    summary, top = results.measured["crossing_summary"], highest_level(results)
    names = labels(results.settings.loc[top["configuration"].unique()])
    overview = len(names) > 1 and top["size"].nunique() <= MOST_COLUMNS
    if overview:
        yield _overview(top, names)
    for key, own in summary.groupby("configuration", sort=False):
        if not overview:
            shown = with_enough_runs(results, own)
            yield _medians(shown[shown["level"] == shown["level"].max()], names[key])
        if "gap" in results.measured:
            yield _gaps(results.measured["gap"].query("configuration == @key"), names[key])

    curves = results.measured["curves"]
    scored = curves[curves["val"].notna() & (curves["updates"] > 0)]
    first = scored.groupby(["configuration", "size"])["updates"].min().rename("first")
    early = top.join(first, on=["configuration", "size"]).query(
        "split == 'val' and median == first"
    )
    for key, sizes in early.groupby("configuration", sort=False)["size"]:
        yield Caution(
            f"the median run at N = {listed([*map(quantity, sizes)])} had crossed by its first "
            "evaluation, so its time is only an upper limit; evaluate more often",
            names[key],
        )
    yield from _fell_again(results, top, names)
    yield from _seen_targets(results)


def _fell_again(results: Tables, top: pd.DataFrame, names: pd.Series) -> Iterator[str]:
    """Says where runs reached the level, but ended well below it."""
    curves = results.measured["curves"].sort_values("updates", kind="stable")
    falls = []
    for row in top[top["crossed"] > 0].itertuples():
        own = curves[(curves["configuration"] == row.configuration) & (curves["size"] == row.size)]
        runs = own.groupby("seed")[row.split]
        ends = runs.last()[runs.max() >= row.level - 1e-6]
        if ends.median() < row.level - FALL:
            where = ", ".join(filter(None, [names[row.configuration], f"N = {quantity(row.size)}"]))
            falls.append(f"{percent(ends.median())} at {where}")
    if falls:
        yield f"The accuracy did not stay there: by the end it had fallen to {listed(falls)}."


def _one_grid(results: Tables, top: pd.DataFrame) -> Iterator[Statement]:
    """The answer for one configuration at several sizes, and what would decide it if it is open."""
    (spot,) = results.measured["sweet_spot"].query("question").itertuples()
    sizes, key = top["size"].tolist(), spot.configuration
    if pd.isna(spot.sweet_spot):
        yield f"At no size do half of the runs reach {goal(spot)} within the budget."
    elif spot.sizes_crossed == 1 and spot.slowdown_low == 1 and spot.reason != "level":
        yield about("", f"{_soonest(top)}; at no other size does it")
        if spot.sweet_spot != sizes[-1]:
            yield about("", slowdown_clause(spot, sizes[-1]))
    else:
        yield about("", slowdown_clause(spot, sizes[-1]))
        if str(spot.reason) != "level":
            critical = f"the critical size is at most {quantity(spot.critical_size)}"
            yield about("", f"{fastest_clause(spot)}, and {critical}")
    for row in results.measured["train_speedup"].query("question").itertuples():
        # A size that is never fitted is enough for the verdict, but gives no ratio.
        if row.verdict == "earlier" and pd.notna(row.ratio):
            yield (
                f"More data is also fitted sooner: N = {quantity(row.from_size)} takes "
                f"{factor(row.ratio)} times as long as N = {quantity(row.to_size)} to reach "
                f"training accuracy {row.level:g}."
            )

    if spot.verdict == "undecided":
        changes: Changes = {}
        if spot.reason == "censored":
            changes = budget_remedy(results, key, results.measured["curves"], spot.level)
        elif spot.reason == "coarse":
            changes = step_remedy(top["median"].min())
        elif spot.reason == "range":
            end, factors = (
                (sizes[0], (1 / 4, 1 / 2)) if spot.slowdown_low > 1 else (sizes[-1], (2, 4))
            )
            whole = end == int(end) and sizes[-1] > 1  # a log's sizes may be fractions
            changes = {
                "size": {max(round(end * f), 1) if whole else min(end * f, 1) for f in factors}
            }
        yield Need(spot.reason, tuple((key, size) for size in sizes), changes)


def _soonest(top: pd.DataFrame) -> str:
    """The fastest size of one configuration, in words."""
    row = next(top.sort_values(["median", "crossed"], ascending=[True, False]).itertuples())
    runs = f"{row.crossed} of {counted(row.runs, 'run')} got there"
    if pd.isna(row.median):
        return f"at N = {size_text(row)} the median run does not reach {goal(row)} ({runs})"
    return (
        f"at N = {size_text(row)} the median run reaches {goal(row)}, "
        f"after {_median_text(row)} updates ({runs})"
    )


def _grokking(results: Tables, top: pd.DataFrame) -> Iterator[str]:
    summary = results.measured["crossing_summary"]
    fitted = summary[(summary["split"] == "train") & (summary["level"] == top["level"].max())]
    delays = top.set_index("size")["median"] / fitted.set_index("size")["median"]
    if len(late := delays[delays.between(LATE, math.inf, "left")]):
        times = span(late, "{:.0f}".format)
        yield (
            f"The runs grok at N = {listed([*map(quantity, late.index)])}: validation takes "
            f"{times} times as long as training."
        )


def _phases(results: Tables) -> Iterator[str]:
    """How many combinations are in each phase, and the values at which none generalizes."""
    if "phases" not in results.measured:
        return
    cells, settings = results.table("phases"), results.settings
    verbs = {
        "generalized": "generalize{} promptly",
        "grokked": f"grok{{}} (validation takes {LATE} or more times as long as training)",
        "memorized": "only memorize{}",
        "neither": "fail{} even to memorize",
    }
    counts = cells["phase"].value_counts()
    parts = [
        f"{counts[name]} {verbs[name].format('s' if counts[name] == 1 else '')}"
        for name in PHASES[::-1]
        if name in counts
    ]
    if len(parts) == 1:
        yield f"All {len(cells)} combinations {verbs[counts.index[0]].format('')}."
    else:
        yield f"Of the {len(cells)} combinations, {listed(parts)}."

    barren = []
    for axis in phase_axes(results):
        good = cells["phase"].isin(PHASES[2:]).groupby(cells[axis], dropna=False).any()
        if good.any() and len(values := good.index[~good]):
            name = "N" if axis == "size" else setting_name(settings, axis)
            shown = (
                quantity(v) if axis == "size" else value_name(settings, axis, v) for v in values
            )
            barren.append(f"with {name} = {listed([*shown], 'or')}")
    if barren:
        yield f"Within the budget, none generalizes {', nor '.join(barren)}."


def _slowdowns_elsewhere(results: Tables) -> Iterator[Aside]:
    """Of several configurations, names those in which more data is shown to be slower."""
    if "sweet_spot" in results.measured:
        slowed = results.measured["sweet_spot"].query("question and slowdown_low > 1")
        if names := labels(results.settings)[slowed["configuration"]].tolist():
            yield Aside(about(listed(names), "the largest size is slower than a smaller one"))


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


# Tables


def with_enough_runs(results: Tables, summary: pd.DataFrame) -> pd.DataFrame:
    """Leaves out the sizes that were only scouted, since their medians are mostly luck."""
    searches = [k for k, c in results.configurations.items() if c.manifest.choices]
    enough = np.where(summary["configuration"].isin(searches), FIRST_TEST_SEEDS, 2)
    most = summary.groupby("configuration")["runs"].transform("max")
    return summary[summary["runs"] >= np.minimum(enough, most)]


def _median_text(row: Any) -> str:
    """A median as text. If exactly half of the runs have crossed for a stretch, it is a range."""
    if not row.median_high > row.median:
        return number(row.median)
    if math.isinf(row.median_high):
        return f"{number(row.median)} or more"
    return interval(row.median, row.median_high)


def size_text(row: Any) -> str:
    """A row's size, with its share of the task if it was asked for as one."""
    if pd.isna(share := getattr(row, "size_share", math.nan)):
        return quantity(row.size)
    # The count was rounded. If a whole percentage gives it, that is what the user typed.
    whole, supply = round(100 * share), round(row.size / share)
    percent = whole if round(whole * supply / 100) == row.size else 100 * share
    return f"{quantity(row.size)} ({percent:.3g}%)"


def _cell(row: Any) -> str:
    return f"{'never' if pd.isna(row.median) else _median_text(row)} ({row.crossed}/{row.runs})"


def _overview(top: pd.DataFrame, names: pd.Series) -> Display:
    """A row for each configuration and a column for each size."""
    cells = {(row.configuration, row.size): _cell(row) for row in top.itertuples()}
    sizes = {row.size: f"N = {size_text(row)}" for row in top.sort_values("size").itertuples()}
    goals = listed([*dict.fromkeys(map(goal, top.itertuples()))], "or")
    rows = ([name, *(cells.get((key, size), "-") for size in sizes)] for key, name in names.items())
    return display(f"Median updates to {goals} (runs that got there)", ["", *sizes.values()], rows)


def _medians(summary: pd.DataFrame, label: str) -> Display:
    """A row for each size."""
    by_split = {split: list(own.itertuples()) for split, own in summary.groupby("split")}
    names = {"train": "training", "val": "validation", "suffix": "suffix"}
    columns = {"N": [*map(size_text, next(iter(by_split.values())))]}
    columns |= {name: [*map(_cell, by_split[s])] for s, name in names.items() if s in by_split}
    for split, rows in by_split.items():
        columns[f"published {names[split]} mean"] = [number(row.published_mean) for row in rows]
    title = f"Median updates to accuracy {summary['level'].max():g} (runs that got there)"
    return display_columns(title + (label and f": {label}"), columns)


def _gaps(gap: pd.DataFrame, label: str) -> Display:
    pairs = gap.assign(pair=[f"{r.gap:.2f} / {r.val:.2f}" for r in gap.itertuples()])
    wide = pairs.pivot(index="size", columns="level", values="pair")
    return display(
        "Gap G / validation accuracy, when validation first reaches each level"
        + (label and f": {label}"),
        ["N", *(f"{level:g}" for level in wide.columns)],
        ([quantity(size), *row] for size, *row in wide.itertuples()),
    )
