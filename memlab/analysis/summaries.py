"""Summary tables of one configuration, from its per-seed tables."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd

Row = dict[str, Any]


def threshold_summary(thresholds: pd.DataFrame, published: Mapping[str, float]) -> Row:
    done = thresholds[thresholds["finished"]]
    values = done["threshold"].astype(float)
    return {
        "seeds": len(done),
        "mean": values.mean(),
        "median": values.median(),
        "std": values.std(ddof=1),
        **{f"published_{key}": published.get(key) for key in ("mean", "median", "std")},
        "parameters": thresholds["parameters"].astype(float).max(),
        "bits_per_parameter": done["bits_per_parameter"].astype(float).mean(),
        "lower_bounds": int(done["lower_bound"].sum()),
        "budget_limited_seeds": int(done["budget_limited"].sum()),
        "unfinished": len(thresholds) - len(done),
    }


def with_budgets(crossings: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """Crossings ready for statistics: a censored run counts as watched for its whole budget.

    Only a diverged run is censored earlier. It could never have crossed, whereas Kaplan-Meier would
    assume that it went on like the others.
    """
    runs = crossings.merge(trials[["seed", "size", "budget"]], on=["seed", "size"])
    return runs.assign(updates=runs["updates"].mask(runs["censored"], runs["budget"]))


def crossing_tables(
    runs: pd.DataFrame,
    unfinished: Mapping[int, int] | None = None,
    published: Mapping[tuple, float] | None = None,
) -> dict[str, pd.DataFrame]:
    """The statistics over crossings, by table name. `budget` is each run's horizon."""
    unfinished = unfinished or {}
    waiting = sum(unfinished.values())
    return {
        "crossing_summary": pd.DataFrame(crossing_summary(runs, unfinished, published or {})),
        "sweet_spot": pd.DataFrame(size_tests(runs, "val", waiting)),
        "train_speedup": pd.DataFrame(size_tests(runs, "train", waiting)),
    }


def crossing_summary(
    runs: pd.DataFrame, unfinished: Mapping[int, int], published: Mapping[tuple, float]
) -> Iterator[Row]:
    from memlab.analysis import survival  # scipy.stats takes a second to import

    for key, group in runs.groupby(["size", "split", "level"]):
        times, censored = group["updates"].to_numpy(), group["censored"].to_numpy()
        median = survival.median(times, censored)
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
        }


def size_tests(runs: pd.DataFrame, split: str, unfinished: int) -> Iterator[Row]:
    """For each level: the sweet spot of `val` crossings, or the speed-up of `train` crossings."""
    from memlab.analysis.sweet_spot import find_speedup, find_sweet_spot

    test = find_sweet_spot if split == "val" else find_speedup
    for level, group in runs[runs["split"] == split].groupby("level"):
        result = test(group["size"], group["updates"], group["censored"])
        yield {"level": level, **asdict(result), "unfinished": unfinished}


def gap_summary(crossings: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """The gap beside validation accuracy when validation first reaches each level, over seeds."""
    crossed = crossings[(crossings["split"] == "val") & ~crossings["censored"]]
    moments = crossed.merge(curves, on=["seed", "size", "updates"])
    means = {measure: (measure, "mean") for measure in ("val", "gap", "train", "suffix")}
    return moments.groupby(["size", "level"], as_index=False).agg(runs=("seed", "size"), **means)
