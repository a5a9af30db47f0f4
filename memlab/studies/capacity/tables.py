"""The capacity study's table: N50 with its interval, and what set it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields

import pandas as pd

from memlab.analysis.capacity import Capacity, estimate, ratio
from memlab.analysis.comparison import Comparison
from memlab.answers.tables import Configuration, Row
from memlab.store.trial import Trial
from memlab.studies.capacity.samples import advise_doubling, advise_estimate
from memlab.studies.fitting.diagnosis import diagnose
from memlab.studies.fitting.tables import chosen_rate, per_parameter, probe_tables, tracked_model


def capacity_tables(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    """`capacity`, with one row that pools the trials of every seed."""
    yield "capacity", pd.DataFrame([capacity_row(configuration)])
    yield from probe_tables(configuration)


def tracked(configuration: Configuration) -> Row:
    """The estimate, once every run is finished."""
    row = capacity_row(configuration)
    found = {} if row["unfinished"] else {f.name: row[f.name] for f in fields(Capacity)}
    return tracked_model(configuration) | found


def capacity_row(configuration: Configuration) -> Row:
    trials, doubled = configuration.trials, configuration.doubled
    found = estimate(*_outcomes(trials))
    repeat = dict.fromkeys(("n50_doubled", "doubling", "doubling_low", "doubling_high"))
    limits, verdict, advice = "", None, advise_estimate(configuration)
    if doubled:
        gains = ratio(*_outcomes(trials), *_outcomes(doubled))
        verdict = Comparison(*gains, p_value=math.nan).verdict
        limits = f" (95% interval {gains[1]:.2f} to {gains[2]:.2f})"
        repeat = dict(zip(repeat, (estimate(*_outcomes(doubled)).n50, *gains), strict=True))
    failed = [trial for trial in trials if not trial.fitted]
    edge = max(found.n50_high, min((trial.spec.size for trial in failed), default=0))
    gain = None if pd.isna(repeat["doubling"]) else repeat["doubling"]
    return {
        **asdict(found),
        "trials": len(trials),
        **per_parameter(configuration, trials, found.n50),
        **repeat,
        **diagnose(
            trials,
            [trial for trial in failed if trial.spec.size <= edge],
            gain,
            limits if gain else "",
        ),
        "unfinished": sum(bool(trace.missing) for trace in configuration.traces),
        **chosen_rate(configuration),
        "reason": advice and advice.reason,
        "doubling_verdict": verdict,
        "doubling_reason": advise_doubling(configuration).reason
        if verdict == "undecided"
        else None,
    }


def _outcomes(trials: Sequence[Trial]) -> tuple[list[int], list[bool]]:
    return [trial.spec.size for trial in trials], [trial.fitted for trial in trials]
