"""The crossing study's tables: each run's crossings, and the statistics over them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict

import pandas as pd

from memlab.analysis import published, survival
from memlab.analysis.sweet_spot import find_speedup, find_sweet_spot
from memlab.analysis.undecided import advise_speedup, advise_sweet_spot
from memlab.answers.tables import Configuration, Row, curve_table, place
from memlab.studies.crossing.levels import crossings
from memlab.studies.crossing.samples import sample_of, with_budgets


def trial_tables(
    configuration: Configuration, levels: Sequence[float]
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Every table of one configuration, from its finished trials."""
    if not (trials := configuration.trials):
        return
    curves, crossed = curve_table(trials), crossing_table(configuration, levels)
    if "val" not in curves:
        curves["val"] = float("nan")
    if "suffix" in curves:
        curves["gap"] = (curves["train"] - curves["suffix"]).round(12)
    runs = with_budgets(crossed, pd.DataFrame(place(t) | {"budget": t.budget} for t in trials))
    waiting = Counter(trace.missing.size for trace in configuration.traces if trace.missing)
    paper = published.crossings(configuration.manifest.recipe)
    yield "curves", curves
    yield "crossings", crossed
    yield "cells", pd.DataFrame(_cell_rows(configuration))
    step = configuration.manifest.settings["protocol.eval_every"]
    yield from crossing_tables(runs, waiting, paper, step).items()
    if "gap" in curves:
        yield "gap", gap_summary(crossed, curves)


def crossing_table(configuration: Configuration, levels: Sequence[float]) -> pd.DataFrame:
    """A row for each trial, split and level."""
    trials = configuration.trials
    return pd.DataFrame(place(t) | row for t in trials for row in crossings(t.curve, levels))


def tracked(configuration: Configuration, levels: Sequence[float]) -> Row:
    """Each crossing's time. A censored run has none, so it gets another key."""
    values = {}
    for row in crossing_table(configuration, levels).to_dict("records"):
        key = f"size_{row['size']}/seed_{row['seed']}/{row['split']}_{row['level']}"
        kind = "censored_at" if row["censored"] else "crossed_at"
        values[f"{key.replace('.', '_')}/{kind}"] = row["updates"]  # W&B reads a dot as nesting
    return values


def _cell_rows(configuration: Configuration) -> Iterator[Row]:
    """Accuracy per answer position at the last evaluation; the trial's file has every one."""
    for trial in configuration.trials:
        split = "val" if "val" in trial.curve else "train"
        for position, accuracy in enumerate(trial.last("cells")):
            yield place(trial) | {"split": split, "position": position, "accuracy": accuracy}


def crossing_tables(
    runs: pd.DataFrame,
    unfinished: Mapping[int, int] | None = None,
    published: Mapping[tuple, float] | None = None,
    step: float = 1,
) -> dict[str, pd.DataFrame]:
    """The statistics over crossings, by table name.

    The column `budget` is each run's horizon, and `step` is the updates between evaluations.
    """
    unfinished = unfinished or {}
    waiting = sum(unfinished.values())
    return {
        "crossing_summary": pd.DataFrame(crossing_summary(runs, unfinished, published or {})),
        "sweet_spot": with_sizes(size_tests(runs, "val", waiting, step)),
        "train_speedup": with_sizes(size_tests(runs, "train", waiting, step)),
    }


def with_sizes(rows: Iterable[Row]) -> pd.DataFrame:
    """A table whose sizes stay whole numbers where some are missing. A log's may be fractions."""
    table = pd.DataFrame(rows)
    columns = table.columns.intersection(["critical_size", "sweet_spot", "from_size", "to_size"])
    return table.assign(
        **{column: table[column].astype(float).convert_dtypes() for column in columns}
    )


def crossing_summary(
    runs: pd.DataFrame, unfinished: Mapping[int, int], published: Mapping[tuple, float]
) -> Iterator[Row]:
    """A row for each size, split and level: how many runs crossed, and their median time."""
    for key, group in runs.groupby(["size", "split", "level"]):
        times, censored = group["updates"].to_numpy(), group["censored"].to_numpy()
        median, median_high = survival.median_range(times, censored)
        at_median = group["epochs"].to_numpy()[(times == median) & ~censored]
        yield {
            **dict(zip(("size", "split", "level"), key, strict=True)),
            "runs": len(group),
            "crossed": int((~censored).sum()),
            "median": median,
            "median_epochs": at_median[0] if len(at_median) else None,
            "restricted_mean": survival.restricted_mean(times, censored, group["budget"].max()),
            "published_mean": published.get(key),
            "unfinished": unfinished.get(key[0], 0),
            "median_high": median_high,
        }


def size_tests(runs: pd.DataFrame, split: str, unfinished: int, step: float) -> Iterator[Row]:
    """For each level: the sweet spot of `val` crossings, or the speed-up of `train` crossings."""
    test = find_sweet_spot if split == "val" else find_speedup
    advise = advise_sweet_spot if split == "val" else advise_speedup
    for level, group in runs[runs["split"] == split].groupby("level"):
        result = test(group["size"], group["updates"], group["censored"])
        undecided = result.verdict == "undecided"
        yield {
            "level": level,
            **asdict(result),
            "unfinished": unfinished,
            "reason": advise(sample_of(group, step)).reason if undecided else None,
            "question": level == runs["level"].max(),
        }


def gap_summary(crossings: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """The gap beside validation accuracy when validation first reaches each level, over seeds."""
    crossed = crossings[(crossings["split"] == "val") & ~crossings["censored"]]
    moments = crossed.merge(curves, on=["seed", "size", "updates"])
    means = {measure: (measure, "mean") for measure in ("val", "gap", "train", "suffix")}
    return moments.groupby(["size", "level"], as_index=False).agg(runs=("seed", "size"), **means)
