"""The verdicts of a sweet-spot search, as rows of the tables `sweet_spot` and `train_speedup`."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from memlab.analysis.contrasts import Effect
from memlab.analysis.findings import Claim, Findings, times_of
from memlab.analysis.sweet_spot import p_slower
from memlab.answers.tables import Configuration, Row
from memlab.store.trial import Manifest, Run, crossings
from memlab.studies.crossing.tables import with_sizes


def search_tables(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yields both tables, each with one row, for the job whose search went furthest."""
    job = max(configuration.jobs, key=lambda job: job.choices.get("complete", -1))
    findings = _findings(job, configuration)
    unfinished = sum(bool(trace.missing) for trace in configuration.traces)
    spot = {
        **_slowdown_columns(findings),
        **_verdict_columns(findings, job, unfinished),
        **_critical_columns(findings),
        "trials": len(configuration.trials),
        "trials_needed": job.choices.get("needed"),
    }
    level = {"level": job.settings["study.level"]}
    status = {"unfinished": unfinished, "question": True}
    yield "sweet_spot", with_sizes([level | spot | status])
    yield "train_speedup", with_sizes([level | _speedup_columns(findings) | status])


def _findings(job: Manifest, configuration: Configuration) -> Findings:
    """Returns what a job's whole rounds show, of the sizes that it chose to compare."""
    study, choices = job.group("study"), job.choices
    trials = {Run(trial.spec.seed, trial.spec.size): trial for trial in configuration.trials}
    runs = {}
    for run in job.runs[: choices.get("complete", 0)]:
        if trial := trials.get(run):
            rows = crossings(trial.curve, study["levels"])
            runs[trial.spec.size, run.seed] = times_of(rows, trial.budget)
    further = {split: tuple(sizes) for split, sizes in choices.get("further", {}).items()}
    step = job.settings["protocol.eval_every"]
    return Findings(runs, study["max_size"], step, choices.get("rivals", []), further)


def _effect(claim: Claim | None) -> Effect:
    """Returns a claim's ratio of times; a blank one if it has not been tested."""
    return claim.effect if claim else Effect()


def _claim_verdict(claim: Claim | None, if_shown: str) -> str:
    """Returns a claim's verdict: `if_shown`, `none` or `undecided`."""
    if claim and claim.shown:
        return if_shown
    return "none" if claim and claim.ruled_out else "undecided"


def _slowdown_columns(findings: Findings) -> Row:
    """Returns the slowdown against the fastest size, which is 1 if that is the largest."""
    effect = _effect(findings.slowdown)
    return {
        "sweet_spot": findings.fastest,
        "slowdown": 1.0 if effect.ratio_high < 1 else np.maximum(effect.ratio, 1),
        "slowdown_low": max(effect.ratio_low, 1),
        "slowdown_high": max(effect.ratio_high, 1),
        "p_value": p_slower(effect),
    }


def _verdict_columns(findings: Findings, job: Manifest, unfinished: int) -> Row:
    """Returns the verdict on the sweet spot with its reason, and where the fastest size lies."""
    slowdown, above = findings.slowdown, findings.optional_test("val")
    may_go_on = bool(job.choices.get("needed"))
    verdict = _claim_verdict(slowdown, "interior")
    reason: str = _effect(slowdown).reason or "seeds"
    if not slowdown:
        reason = "seeds" if unfinished or may_go_on else "censored"
    elif slowdown.shown:
        # The fastest size is an inner one only if a smaller one fails, or is slower.
        _, critical_low, _ = findings.critical
        if critical_low < job.settings["study.min_size"] and not (above and above.shown):
            verdict = "undecided"
            reason = "seeds" if may_go_on else "range"
    sizes = {size for size, _ in findings.runs}
    fastest_low, fastest_high = findings.fastest_range or (None, None)
    return {
        "verdict": verdict,
        "sizes_crossed": sum(findings.share_crossed(size) >= 0.5 for size in sizes),
        "fastest_low": fastest_low,
        "fastest_high": fastest_high,
        "reason": reason if verdict == "undecided" else None,
    }


def _critical_columns(findings: Findings) -> Row:
    """Returns the critical size, and the test of whether the fastest size lies above it."""
    estimate, low, high = findings.critical
    above = findings.optional_test("val")
    effect = _effect(above)
    return {
        "critical_size": None if math.isnan(estimate) else round(estimate),
        "critical_size_low": low,
        "critical_size_high": high,
        "least_crossed": above.slow if above else None,
        "above_size": above.fast if above else None,
        "above_ratio": effect.ratio,
        "above_low": effect.ratio_low,
        "above_high": effect.ratio_high,
        "above_p_value": p_slower(effect),
        "above_verdict": _claim_verdict(above, "above"),
    }


def _speedup_columns(findings: Findings) -> Row:
    """Returns the test of whether more data is fitted sooner."""
    claim = findings.optional_test("train")
    effect, verdict = _effect(claim), _claim_verdict(claim, "earlier")
    return {
        "from_size": claim.slow if claim else None,
        "to_size": claim.fast if claim else None,
        "ratio": effect.ratio,
        "p_value": p_slower(effect),
        "verdict": verdict,
        "reason": "seeds" if verdict == "undecided" else None,
        "ratio_low": effect.ratio_low,
        "ratio_high": effect.ratio_high,
    }
