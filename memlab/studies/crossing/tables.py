"""The tables of a crossing study: each run's crossings, the statistics on them, and the phases."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict

import numpy as np
import pandas as pd

from memlab.analysis import published, survival
from memlab.analysis.sweet_spot import find_speedup, find_sweet_spot
from memlab.answers.labels import distinguishing
from memlab.answers.tables import Configuration, Row, Tables, curve_table, seed_and_size
from memlab.store.trial import crossings

PHASES = ("neither", "memorized", "grokked", "generalized")  # from worst to best
LATE = 3  # a run grokked if validation took at least this many times as long as training
SIZE_COLUMNS = (
    "critical_size",
    "sweet_spot",
    "fastest_low",
    "fastest_high",
    "least_crossed",
    "above_size",
    "from_size",
    "to_size",
    "trials_needed",
)


def trial_tables(
    configuration: Configuration, with_tests: bool = True
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yields each table of one configuration, with its name.

    Without `with_tests`, it leaves out `sweet_spot` and `train_speedup`, which compare the sizes.
    """
    if not configuration.trials:
        return
    curves = curve_table(configuration.trials)
    if "val" not in curves:
        curves["val"] = float("nan")
    if "suffix" in curves:
        curves["gap"] = (curves["train"] - curves["suffix"]).round(12)
    crossed = crossing_table(configuration)
    runs = with_budgets(crossed, configuration)
    waiting = Counter(trace.missing.size for trace in configuration.traces if trace.missing)
    paper = published.crossings(configuration.manifest.recipe)
    yield "curves", curves
    yield "crossings", crossed
    yield "cells", pd.DataFrame(_cell_rows(configuration))
    yield "crossing_summary", pd.DataFrame(crossing_summary(runs, waiting, paper))
    if with_tests:
        step = configuration.manifest.settings["protocol.eval_every"]
        yield from size_tests(runs, step, waiting.total(), configuration.is_sequential).items()
    if "gap" in curves:
        yield "gap", gap_summary(crossed, curves)


def crossing_table(configuration: Configuration) -> pd.DataFrame:
    """Returns the table `crossings`: a row for each trial, split and level."""
    levels = configuration.manifest.settings["study.levels"]
    return pd.DataFrame(
        seed_and_size(trial) | row
        for trial in configuration.trials
        for row in crossings(trial.curve, levels)
    )


def with_budgets(crossed: pd.DataFrame, configuration: Configuration) -> pd.DataFrame:
    """Returns crossings that are ready for statistics, with each censored run at its `budget`.

    Only a diverged run is censored earlier. It could never have crossed, whereas Kaplan-Meier would
    assume that it went on like the others.
    """
    runs = crossed.assign(budget=configuration.trials[0].budget)  # in updates, so the same for all
    return runs.assign(updates=runs["updates"].mask(runs["censored"], runs["budget"]))


def at_highest_level(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows of a table that are about their configuration's highest level."""
    return table[table["level"] == table.groupby("configuration")["level"].transform("max")]


def _cell_rows(configuration: Configuration) -> Iterator[Row]:
    """Yields each trial's last accuracy at each position of the answer."""
    for trial in configuration.trials:
        run = seed_and_size(trial) | {"split": "val" if "val" in trial.curve else "train"}
        for position, accuracy in enumerate(trial.last("cells")):
            yield run | {"position": position, "accuracy": accuracy}


def size_tests(
    runs: pd.DataFrame, step: float, unfinished: int = 0, anytime: bool = False
) -> dict[str, pd.DataFrame]:
    """Tests, at each level, for a sweet spot in validation and for a speed-up in training.

    Args:
        runs: One configuration's rows of `crossings`.
        step: The updates between evaluations.
        unfinished: How many runs are still to come.
        anytime: Whether seeds were added until a verdict came.

    Returns:
        The tables `sweet_spot` and `train_speedup`, by name.
    """
    tables = {}
    highest = runs["level"].max()
    for name, split, test in (
        ("sweet_spot", "val", find_sweet_spot),
        ("train_speedup", "train", find_speedup),
    ):
        rows = []
        for level, at_level in runs[runs["split"] == split].groupby("level"):
            columns = at_level["size"], at_level["updates"], at_level["censored"]
            result = test(*columns, step=step, seeds=at_level["seed"], anytime=anytime)
            status = {"unfinished": unfinished, "question": level == highest}
            rows.append({"level": level, **asdict(result), **status})
        tables[name] = with_sizes(rows)
    return tables


def with_sizes(rows: Iterable[Row]) -> pd.DataFrame:
    """Makes a table whose sizes stay whole where some are missing. A log's may be fractions."""
    table = pd.DataFrame(rows)
    columns = table.columns.intersection(SIZE_COLUMNS)
    return table.assign(
        **{column: table[column].astype(float).convert_dtypes() for column in columns}
    )


def crossing_summary(
    runs: pd.DataFrame, unfinished: Mapping[int, int], paper: Mapping[tuple, float]
) -> Iterator[Row]:
    """Yields a row for each size, split and level: how many runs crossed, and their median time.

    Args:
        runs: One configuration's crossings, as `with_budgets` gives them.
        unfinished: How many runs are still to come at each size.
        paper: The published mean times, by size, split and level.
    """
    columns = [runs[name].to_numpy() for name in ("updates", "censored", "epochs", "budget")]
    groups = runs.groupby(["size", "split", "level"]).indices
    for (size, split, level), rows in sorted(groups.items()):
        times, censored, epochs, budgets = (column[rows] for column in columns)
        median, median_high = survival.median_range(times, censored)
        epochs_at_median = epochs[(times == median) & ~censored]
        yield {
            "size": size,
            "split": split,
            "level": level,
            "runs": len(rows),
            "crossed": int((~censored).sum()),
            "median": median,
            "median_epochs": epochs_at_median[0] if len(epochs_at_median) else None,
            "restricted_mean": survival.restricted_mean(times, censored, budgets.max()),
            "published_mean": paper.get((size, split, level)),
            "unfinished": unfinished.get(size, 0),
            "median_high": median_high,
        }


def gap_summary(runs: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """Returns the table `gap`: the mean accuracies when validation first reaches each level."""
    crossed = runs[(runs["split"] == "val") & ~runs["censored"]]
    moments = crossed.merge(curves, on=["seed", "size", "updates"])
    means = {measure: (measure, "mean") for measure in ("val", "gap", "train", "suffix")}
    return moments.groupby(["size", "level"], as_index=False).agg(runs=("seed", "size"), **means)


def logged_step(curves: pd.DataFrame) -> float:
    """Returns the median number of updates between the evaluations in another trainer's logs."""
    if curves["val"].notna().any():  # training may be scored more often
        curves = curves.dropna(subset="val")
    curves = curves.sort_values("updates")
    gaps = curves.groupby(["size", "seed"])["updates"].diff().fillna(curves["updates"])
    return float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0


# Phases


def phase_axes(results: Tables) -> list[str]:
    """Returns what varies in the sweep, with `size` first. A phase diagram takes two or more."""
    runs = results.measured.get("crossings")
    if runs is None or not {"train", "val"} <= set(runs["split"]):
        return []
    axes = distinguishing(results.settings.loc[runs["configuration"].unique()])
    return ["size", *axes] if runs["size"].nunique() > 1 else axes


def phase_rows(results: Tables) -> Iterator[Row]:
    """Yields for each configuration and size how many runs are in each phase, at the highest level.

    The `phase` is the most common one; of equals, the worst.
    """
    if len(phase_axes(results)) < 2:
        return
    runs = at_highest_level(results.measured["crossings"])
    for (key, size), at_size in runs.groupby(["configuration", "size"], sort=False):
        times = at_size["updates"].mask(at_size["censored"]).to_numpy(float)
        train, val = (times[at_size["split"] == split] for split in ("train", "val"))
        phases = list(map(phase, train, val))
        if phases:
            yield {
                **at_size.iloc[0].filter(["size", "size_share", "level"]),
                "size": size,
                "runs": len(phases),
                **{name: phases.count(name) for name in PHASES},
                "phase": max(PHASES, key=phases.count),
                "configuration": key,
            }


def phase(train: float, val: float) -> str:
    """Returns a run's phase, from its two crossing times. NaN is a level that was not reached."""
    if pd.isna(val):
        return "neither" if pd.isna(train) else "memorized"
    return "grokked" if val >= LATE * train else "generalized"
