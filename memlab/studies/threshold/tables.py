"""The tables of a threshold study: each seed's search, and the summary over the seeds."""

import math
from collections.abc import Sequence

import pandas as pd

from memlab.analysis import published
from memlab.analysis.placement import bracket
from memlab.answers.tables import Configuration, Row, table_of
from memlab.store.trial import Trace, Trial
from memlab.studies.fitting.diagnosis import CAUSES, NEGLIGIBLE_GAIN, diagnosis_columns, find_causes
from memlab.studies.fitting.tables import learning_rate, storage_columns

RESULT_COLUMNS = ("threshold", "first_failure", "lower_bound")


def search_result(trials: Sequence[Trial]) -> Row:
    """Returns the `RESULT_COLUMNS` of a finished search. A rerun replaces the trial before it."""
    threshold, first_failure = bracket({trial.spec.size: trial.fitted for trial in trials})
    return {
        "threshold": threshold,
        "first_failure": first_failure,
        "lower_bound": first_failure is None,
    }


def thresholds_table(configuration: Configuration) -> pd.DataFrame:
    """Returns a configuration's rows of `thresholds`: one for each seed's search."""
    rows = [_search_row(configuration, trace) for trace in configuration.traces]
    counts = ("threshold", "first_failure", "threshold_doubled")
    return table_of(rows, counts, flags=["lower_bound"])


def summary_row(configuration: Configuration, thresholds: pd.DataFrame) -> Row:
    """Returns a configuration's row of `threshold_summary`, from its rows of `thresholds`."""
    finished = thresholds[thresholds["finished"]]
    values = finished["threshold"].astype(float)
    paper = published.threshold(configuration.manifest.recipe)
    causes = " ".join(thresholds["set_by"]).split()
    return {
        "seeds": len(finished),
        "mean": values.mean(),
        "median": values.median(),
        "std": values.std(ddof=1),
        **{f"published_{key}": paper.get(key) for key in ("mean", "median", "std")},
        "parameters": thresholds["parameters"].astype(float).max(),
        "bits_per_parameter": finished["bits_per_parameter"].astype(float).mean(),
        "lower_bounds": int(finished["lower_bound"].sum()),
        "unfinished": len(thresholds) - len(finished),
        "mean_doubled": thresholds["threshold_doubled"].astype(float).mean(),
        "lower_bounds_doubled": int(thresholds["lower_bound_doubled"].sum()),
        **{f"set_by_{cause}": causes.count(cause) for cause in (*CAUSES, "resolution")},
        "protocol.lr": learning_rate(configuration),
    }


def _search_row(configuration: Configuration, trace: Trace) -> Row:
    """Returns one search's result and what set it. Both are empty until it is finished."""
    # A rerun replaces the probe before it.
    probes = {trial.spec.size: trial for trial in trace.trials}
    result: Row = dict.fromkeys(RESULT_COLUMNS)
    doubled: Row = {}
    causes = {}
    if not trace.missing:
        result = search_result(trace.trials)
        if trace.doubled:
            doubled = search_result(trace.doubled)
    if failed := result["first_failure"]:
        threshold = result["threshold"]
        causes = find_causes([probes[failed]], *_gain_of_doubling(threshold, doubled))
        if failed - 1 > NEGLIGIBLE_GAIN * threshold:
            causes["resolution"] = (
                f"study.resolution leaves it anywhere from {threshold} to {failed - 1}"
            )
    return {
        "seed": trace.run.seed,
        **result,
        **storage_columns(configuration, trace.trials, result["threshold"]),
        "probes": len(trace.trials),
        "finished": not trace.missing,
        "threshold_doubled": doubled.get("threshold"),
        "lower_bound_doubled": doubled.get("lower_bound", False),
        **diagnosis_columns(list(probes.values()), causes),
        "protocol.lr": learning_rate(configuration),
    }


def _gain_of_doubling(threshold: int, doubled: Row) -> tuple[float | None, str]:
    """Returns the factor by which twice the budget raised a threshold, and a remark on it.

    `doubled` is the result of the search with twice the budget, and empty if there was none. The
    factor is then None, as it is if it looks negligible but that search stopped too soon to tell.
    """
    if not doubled:
        return None, ""
    before = max(threshold, 1)
    gain = max(doubled["threshold"], 1) / before
    if doubled["lower_bound"]:
        most_gain, limit = math.inf, "study.max_size"
    else:
        most_gain, limit = (doubled["first_failure"] - 1) / before, "study.resolution"
    if gain <= NEGLIGIBLE_GAIN < most_gain:
        return None, f" (the search with twice the budget stopped at {limit})"
    return gain, " or more" if doubled["lower_bound"] else ""
