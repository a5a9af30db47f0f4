"""The threshold study's tables: each search's result with what set it, and their summary."""

from collections.abc import Iterator, Mapping

import pandas as pd

from memlab.analysis import published
from memlab.answers.tables import Configuration, Row, table_of
from memlab.store.trial import Trace
from memlab.studies.fitting.diagnosis import CAUSES, SETTLED, diagnose
from memlab.studies.fitting.tables import chosen_rate, per_parameter, probe_tables, tracked_model
from memlab.studies.threshold.search import summarize

RESULT = ("threshold", "first_failure", "lower_bound", "budget_limited")
SET_BY = (*CAUSES, "resolution")


def threshold_tables(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    """`thresholds`, with a row for each seed, and `threshold_summary`."""
    rows = (_search_row(configuration, trace) for trace in configuration.traces)
    counts = ("threshold", "first_failure", "threshold_doubled")
    thresholds = table_of(rows, counts, flags=("lower_bound", "budget_limited"))
    paper = published.threshold(configuration.manifest.recipe)
    yield "thresholds", thresholds
    yield "threshold_summary", pd.DataFrame([_summary_row(thresholds, paper)])
    yield from probe_tables(configuration)


def tracked(configuration: Configuration) -> Row:
    """Each finished search's result and, once all are finished, their mean and median."""
    tables = dict(threshold_tables(configuration))
    (summary,), values = (
        tables["threshold_summary"].to_dict("records"),
        tracked_model(configuration),
    )
    for row in tables["thresholds"].query("finished").to_dict("records"):
        values |= {f"seed_{row['seed']}/{column}": row[column] for column in RESULT}
    if not summary["unfinished"]:
        values |= {f"threshold_{column}": summary[column] for column in ("mean", "median")}
    return values


def _search_row(configuration: Configuration, trace: Trace) -> Row:
    result = dict.fromkeys(RESULT) if trace.missing else summarize(trace.trials)
    repeat = summarize(trace.doubled) if trace.doubled and not trace.missing else {}
    # A rerun replaces the probe before it.
    probes = list({trial.spec.size: trial for trial in trace.trials}.values())
    deciding = [trial for trial in probes if trial.spec.size == result["first_failure"]]
    return {
        "seed": trace.run.seed,
        **result,
        **per_parameter(configuration, trace.trials, result["threshold"]),
        "probes": len(trace.trials),
        "finished": not trace.missing,
        "threshold_doubled": repeat.get("threshold"),
        "lower_bound_doubled": repeat.get("lower_bound", False),
        **diagnose(probes, deciding, *_gain(result, repeat), others=_coarseness(result)),
        **chosen_rate(configuration),
    }


def _gain(result: Row, repeat: Row) -> tuple[float | None, str]:
    """The factor that twice the budget gained, and words on it. None if it may have gained more."""
    if not repeat:
        return None, ""
    before = max(result["threshold"], 1)
    gain = max(repeat["threshold"], 1) / before
    if repeat["lower_bound"]:
        most, limit = float("inf"), "study.max_size"
    else:
        most, limit = (repeat["first_failure"] - 1) / before, "study.resolution"
    if gain <= SETTLED < most:
        return None, f" (the search with twice the budget stopped at {limit})"
    return gain, " or more" if repeat["lower_bound"] else ""


def _coarseness(result: Row) -> dict[str, str]:
    """The cause `resolution`, if the search ended with much still untried above its threshold."""
    low, failed = result["threshold"], result["first_failure"]
    if failed is None or failed - 1 <= SETTLED * low:
        return {}
    return {"resolution": f"study.resolution leaves it anywhere from {low} to {failed - 1}"}


def _summary_row(thresholds: pd.DataFrame, paper: Mapping[str, float]) -> Row:
    done = thresholds[thresholds["finished"]]
    values = done["threshold"].astype(float)
    causes = [text.split() for text in thresholds["set_by"]]
    return {
        "seeds": len(done),
        "mean": values.mean(),
        "median": values.median(),
        "std": values.std(ddof=1),
        **{f"published_{key}": paper.get(key) for key in ("mean", "median", "std")},
        "parameters": thresholds["parameters"].astype(float).max(),
        "bits_per_parameter": done["bits_per_parameter"].astype(float).mean(),
        "lower_bounds": int(done["lower_bound"].sum()),
        "budget_limited_seeds": int(done["budget_limited"].sum()),
        "unfinished": len(thresholds) - len(done),
        "mean_doubled": thresholds["threshold_doubled"].astype(float).mean(),
        "lower_bounds_doubled": int(thresholds["lower_bound_doubled"].sum()),
        **{f"set_by_{cause}": sum(cause in found for found in causes) for cause in SET_BY},
        "protocol.lr": thresholds["protocol.lr"].iloc[0],
    }
