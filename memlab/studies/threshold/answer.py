"""The tables and sentences of a threshold study: each search's result, and their mean."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from memlab.analysis import published
from memlab.analysis.effects import Sample, mean_interval
from memlab.analysis.placement import bracket
from memlab.answers.formatting import factor, interval, number, ratio_limits
from memlab.answers.measured import Measured
from memlab.answers.statements import Aside, Caution, Display, Need, Panel, Statement
from memlab.answers.tables import Configuration, Row, Tables, table_of
from memlab.measure import Measure
from memlab.store.trial import Trace, Trial
from memlab.studies.fitting.answer import (
    CAUSES,
    SETTLED,
    bounded,
    by_model,
    chosen_rate,
    diagnose,
    extremes,
    in_bits,
    more_room,
    per_parameter,
    probe_curves,
    probe_panels,
    recipe_limits,
    tracked_model,
)

RESULT = ("threshold", "first_failure", "lower_bound")
SET_BY = (*CAUSES, "resolution")
THRESHOLD = Measure("threshold", "count", "higher", "examples memorized")


def tables(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    """`thresholds`, with a row for each seed, and `threshold_summary`."""
    rows = (_search_row(configuration, trace) for trace in configuration.traces)
    counts = ("threshold", "first_failure", "threshold_doubled")
    thresholds = table_of(rows, counts, flags=["lower_bound"])
    paper = published.threshold(configuration.manifest.recipe)
    yield "thresholds", thresholds
    yield "threshold_summary", pd.DataFrame([_summary_row(thresholds, paper)])
    yield from probe_curves(configuration)


def tracked(configuration: Configuration) -> Row:
    """Each finished search's result and, once all are finished, their mean and median."""
    own = dict(tables(configuration))
    (summary,), values = (
        own["threshold_summary"].to_dict("records"),
        tracked_model(configuration),
    )
    for row in own["thresholds"].query("finished").to_dict("records"):
        values |= {f"seed_{row['seed']}/{column}": row[column] for column in RESULT}
    if not summary["unfinished"]:
        values |= {f"threshold_{column}": summary[column] for column in ("mean", "median")}
    return values


def _search_row(configuration: Configuration, trace: Trace) -> Row:
    result = dict.fromkeys(RESULT) if trace.missing else search_result(trace.trials)
    repeat = search_result(trace.doubled) if trace.doubled and not trace.missing else {}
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
    """The factor that twice the budget gained, and a remark on it for the warning.

    The factor is None if it looks negligible, but the second search stopped too soon to tell.
    """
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
        "unfinished": len(thresholds) - len(done),
        "mean_doubled": thresholds["threshold_doubled"].astype(float).mean(),
        "lower_bounds_doubled": int(thresholds["lower_bound_doubled"].sum()),
        **{f"set_by_{cause}": sum(cause in found for found in causes) for cause in SET_BY},
        "protocol.lr": thresholds["protocol.lr"].iloc[0],
    }


def search_result(trials: Sequence[Trial]) -> Row:
    """The result of a finished search. A rerun replaces the trial before it."""
    outcomes = {trial.spec.size: trial.outcome for trial in trials}
    threshold, first_failure = bracket({size: how == "fitted" for size, how in outcomes.items()})
    return {
        "threshold": threshold,
        "first_failure": first_failure,
        "lower_bound": first_failure is None,
    }


def measures(results: Tables) -> Iterator[Measured]:
    """Each configuration's finished searches. One that stopped at `study.max_size` is censored."""
    finished = results.measured["thresholds"].query("finished")
    for key, own in finished.groupby("configuration", sort=False):
        step = results.settings.loc[key, "study.resolution"]
        sample = Sample.of(own["threshold"], own["lower_bound"].astype(bool), own["seed"], step)
        remedies = more_room(results.configurations[key])
        remedies["coarse"] = {"study.resolution": max(step // 10, 1)} if step > 1 else {}
        yield Measured(key, THRESHOLD, {None: sample}, remedies=remedies)


def panels(results: Tables) -> Iterator[Panel]:
    for name, key in ("depth", "num_layers"), ("heads", "num_heads"):
        if f"model.{key}" in results.settings and results.settings[f"model.{key}"].count():
            title = f"Each job's mean threshold against {name}"
            yield Panel("Thresholds", title, key, ("threshold_mean",), of_summaries=True)
    yield from probe_panels(results)


def describe(results: Tables) -> Iterator[Statement]:
    """The mean threshold, how it compares with the published one, and what set it."""
    summary, settings = results.measured["threshold_summary"], results.settings
    summary = summary.assign(at_least=summary["lower_bounds"] + summary["set_by_resolution"] > 0)
    samples = {m.configuration: m.by_size[None] for m in measures(results)}
    yield from extremes(results, summary, "mean", partial(_memorized, samples))
    yield from _against_the_paper(summary, settings)
    yield _table(summary, settings)

    causes = {cause: summary[f"set_by_{cause}"].sum() for cause in SET_BY}
    yield from recipe_limits(results, causes, summary["seeds"].sum())
    for row in summary.query("set_by_budget > 0 and mean_doubled > 0").itertuples():
        if len(summary) == 1:
            yield f"With twice the training it memorizes {number(row.mean_doubled)}."
            more = more_room(results.configurations[row.configuration])["level"]
            yield Need("level", ((row.configuration, None),), more)
    if capped := summary["lower_bounds"].sum():
        yield Caution(
            f"{capped} of {summary['seeds'].sum()} searches fitted even study.max_size, "
            "and so give only a lower bound."
        )
    if summary["lower_bounds_doubled"].sum() > capped:
        yield Caution(
            "Searches with twice the budget reached study.max_size, so they do not show "
            "that the budget was enough."
        )
    for key in summary.query("lower_bounds > 0")["configuration"]:
        yield Need("range", ((key, None),), more_room(results.configurations[key])["range"])


def _memorized(samples: Mapping[str, Any], row: Any) -> str:
    examples = (
        f"{'at least ' if row.at_least else ''}{number(row.mean, 1).removesuffix('.0')} examples"
    )
    if row.seeds == 1:
        examples += " (one seed)"
    elif row.at_least:
        examples += f" (the mean of {row.seeds} seeds)"
    else:
        limits = interval(*mean_interval(samples[row.configuration]), 1)
        examples += f" (the mean of {row.seeds} seeds; 95% interval {limits})"
    bits = in_bits(row.bits_per_parameter)
    return f"the model memorizes {examples}{bits}"


def _against_the_paper(summary: pd.DataFrame, settings: pd.DataFrame) -> Iterator[Aside]:
    faithful = summary["configuration"].map(
        lambda key: published.follows_threshold_recipe(settings.loc[key].dropna().to_dict())
    )
    done = summary[~summary["at_least"] & faithful]
    ratios = (done["mean"] / done["published_mean"]).dropna()
    if len(ratios) == len(summary) == 1:
        yield Aside(f"That is {factor(ratios.item())} times the paper's value.")
    elif len(ratios):
        spread = f"; single rows range from {ratio_limits(min(ratios), max(ratios))} times"
        yield Aside(
            f"A typical row is {factor(ratios.median())} times the paper's value"
            f"{spread if len(ratios) > 1 else ''}."
        )


def _table(summary: pd.DataFrame, settings: pd.DataFrame) -> Display:
    rows = list(summary.itertuples())
    columns = {
        "seeds": summary["seeds"],
        "mean": [bounded(r.mean, 1, r.at_least) for r in rows],
        "median": [bounded(r.median, 1, r.at_least) for r in rows],
        "std": [number(r.std, 1) for r in rows],
        "published mean": [number(r.published_mean, 1) for r in rows],
        "bits/param": [bounded(r.bits_per_parameter, 3, r.at_least) for r in rows],
        "mean at 2x training": [bounded(r.mean_doubled, 1, r.lower_bounds_doubled) for r in rows],
    }
    return by_model("Memorization thresholds, in examples", summary, settings, columns)
