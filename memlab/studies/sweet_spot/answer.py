"""The tables and sentences of a sweet-spot search: the slowdown, and the critical size."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from memlab.analysis.effects import Effect
from memlab.analysis.findings import Claim, Findings, times_of
from memlab.answers.formatting import about, factor, interval, number, ratio_limits
from memlab.answers.labels import labels
from memlab.answers.statements import Need, Statement
from memlab.answers.tables import Configuration, Row, Tables
from memlab.store.trial import Manifest, Run, crossings
from memlab.studies.crossing import answer as crossing
from memlab.studies.crossing.answer import (
    fastest_clause,
    goal,
    highest_level,
    never_crossed,
    shared_statements,
    slowdown_clause,
)
from memlab.studies.crossing.tables import (
    budget_remedy,
    step_remedy,
    trial_tables,
    with_sizes,
)

UNTESTED = Claim(0, 0, Effect(), False)

# It has no phase diagram: each configuration tries other sizes, so most cells would be empty.
measures, tracked, panels = crossing.measures, crossing.tracked, crossing.panels


def tables(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    """A crossing study's tables, with the verdicts of the job whose search went furthest."""
    yield from trial_tables(configuration, tested=False)
    if configuration.trials:
        job = max(configuration.jobs, key=lambda job: job.choices.get("complete", -1))
        yield from _search_tables(job, configuration)


def _findings(job: Manifest, configuration: Configuration) -> Findings:
    """What the job's whole rounds show, of the sizes that it chose to compare."""
    study, choices = job.group("study"), job.choices
    trials = {Run(trial.spec.seed, trial.spec.size): trial for trial in configuration.trials}
    whole = (trials[run] for run in job.runs[: choices.get("complete", 0)] if run in trials)
    runs = {
        (t.spec.size, t.spec.seed): times_of(crossings(t.curve, study["levels"]), t.budget)
        for t in whole
    }
    further = {split: tuple(sizes) for split, sizes in choices.get("further", {}).items()}
    step = job.settings["protocol.eval_every"]
    return Findings(runs, study["max_size"], step, choices.get("rivals", []), further)


def _search_tables(
    job: Manifest, configuration: Configuration
) -> Iterator[tuple[str, pd.DataFrame]]:
    """One row of `sweet_spot.csv` and one of `train_speedup.csv`, for the search's own level."""
    findings, needed = _findings(job, configuration), job.choices.get("needed")
    missing = sum(bool(trace.missing) for trace in configuration.traces)
    main = findings.slowdown
    above, train = findings.further_claim("val"), findings.further_claim("train")
    critical, found = findings.critical, (main or UNTESTED).effect
    verdict, reason = "undecided", found.reason or "seeds"
    if not main:
        reason = "seeds" if missing or needed else "censored"
    elif main.shown:  # the fastest size is an inner one if a smaller one is slower, or fails
        reason = "seeds" if needed else "range"
        verdict = (
            "interior"
            if critical[1] >= job.settings["study.min_size"] or (above and above.shown)
            else verdict
        )
    elif main.ruled_out:
        verdict = "none"
    fastest_low, fastest_high = findings.fastest_range or (None, None)
    crossed = pd.Series({trial: not run.val.censored for trial, run in findings.runs.items()})
    spot = {
        "sweet_spot": findings.fastest,
        # Against the fastest size, which may be the largest itself.
        "slowdown": np.maximum(found.ratio if found.ratio_high >= 1 else 1, 1),
        "slowdown_low": max(found.ratio_low, 1),
        "slowdown_high": max(found.ratio_high, 1),
        "p_value": 1.0 if found.ratio_high < 1 else found.p_value,
        "verdict": verdict,
        "sizes_crossed": int((crossed.groupby(level=0).mean() >= 0.5).sum()) if len(crossed) else 0,
        "fastest_low": fastest_low,
        "fastest_high": fastest_high,
        "reason": reason if verdict == "undecided" else None,
    }
    slow, fast, ratio, p_value, earlier = _claim_columns(train, "earlier")
    speedup = {"from_size": slow, "to_size": fast, "ratio": ratio.ratio, "p_value": p_value}
    speedup |= {"verdict": earlier, "reason": "seeds" if earlier == "undecided" else None}
    speedup |= {"ratio_low": ratio.ratio_low, "ratio_high": ratio.ratio_high}
    spot |= _search_columns(critical, above, configuration, needed)
    for name, row in ("sweet_spot", spot), ("train_speedup", speedup):
        common = {"unfinished": missing, "question": True}
        yield name, with_sizes([{"level": job.settings["study.level"], **row, **common}])


def _claim_columns(claim: Claim | None, word: str) -> tuple[Any, Any, Effect, float, str]:
    if not claim:
        return None, None, Effect(), math.nan, "undecided"
    verdict = word if claim.shown else "none" if claim.ruled_out else "undecided"
    p_value = 1.0 if claim.effect.ratio_high < 1 else claim.effect.p_value
    return claim.slow, claim.fast, claim.effect, p_value, verdict


def _search_columns(
    critical: tuple[float, float, float], above: Claim | None, configuration: Configuration,
    needed: int | None,
) -> Row:  # fmt: skip
    """The columns of `sweet_spot.csv` that a grid does not have."""
    edge, larger, ratio, p_value, verdict = _claim_columns(above, "above")
    return {
        "critical_size": None if math.isnan(critical[0]) else round(critical[0]),
        "critical_size_low": critical[1],
        "critical_size_high": critical[2],
        "least_crossed": edge,
        "above_size": larger,
        "above_ratio": ratio.ratio,
        "above_low": ratio.ratio_low,
        "above_high": ratio.ratio_high,
        "above_p_value": p_value,
        "above_verdict": verdict,
        "trials": len(configuration.trials),
        "trials_needed": needed,
    }


def describe(results: Tables) -> Iterator[Statement]:
    """States each of the search's results. Of several configurations, only the slowdown of each."""
    if "sweet_spot" not in results.measured:
        return
    spots, speedups = results.measured["sweet_spot"], results.measured["train_speedup"]
    top, names = highest_level(results), labels(results.settings.loc[spots["configuration"]])
    if not top["crossed"].any():
        yield from (*never_crossed(results, top), *shared_statements(results))
        return
    for spot, speedup in zip(spots.itertuples(), speedups.itertuples(), strict=True):
        own = results.configurations[spot.configuration]
        largest = own.manifest.settings["study.max_size"]
        if pd.isna(spot.sweet_spot):
            said = f"after {spot.trials} trials, no size is known to reach {goal(spot)}"
            yield about(names[spot.configuration], said)
        else:
            yield about(names[spot.configuration], slowdown_clause(spot, largest))
            if len(spots) == 1:
                yield about("", fastest_clause(spot))
                yield _critical(spot)
                yield from _further_claims(spot, speedup, _all_claims(own))
        yield from _needs(results, own, spot, speedup)
    yield from shared_statements(results)


def _critical(spot: Any) -> str:
    low, high = spot.critical_size_low, spot.critical_size_high
    subject = "The critical size, at which half of the runs generalize,"
    if pd.notna(spot.critical_size) and low and math.isfinite(high):
        return f"{subject} is {number(spot.critical_size)} (95% interval {interval(low, high)})."
    return f"{subject} is {'not located' if math.isinf(high) else f'at most {number(high)}'}."


def _all_claims(configuration: Configuration) -> bool:
    return any(job.settings["study.all_claims"] for job in configuration.jobs)


def _further_claims(spot: Any, speedup: Any, asked: bool) -> Iterator[str]:
    """Says whether the fastest size is above the critical one, and more data is fitted sooner."""

    def measured(slow: Any, fast: Any, ratio: float, low: float, high: float) -> str:
        times = f"at least {factor(low)}" if pd.isna(ratio) and low else factor(ratio)
        limits = (
            f" ({ratio_limits(low, high)})"
            if pd.notna(ratio) and (low, high) != (0, math.inf)
            else ""
        )
        if pd.isna(ratio) and not low:
            return f"N = {number(slow)} against N = {number(fast)} has no ratio yet"
        return f"N = {number(slow)} takes {times} times as long as N = {number(fast)}{limits}"

    untested = []
    if pd.isna(spot.above_size):
        untested.append("the fastest size lies above the critical one")
    else:
        opening = {
            "above": "The fastest size lies above the critical one",
            "none": "Just above the critical size, more data gains little",
            "undecided": "Whether the fastest size lies above the critical one is undecided",
        }[spot.above_verdict]
        ratio = spot.above_ratio, spot.above_low, spot.above_high
        yield f"{opening}: {measured(spot.least_crossed, spot.above_size, *ratio)}."
    if pd.isna(speedup.from_size) or not (speedup.verdict != "undecided" or speedup.ratio_low):
        untested.append("more data is fitted sooner")
    else:
        opening = {
            "earlier": "More data is fitted sooner",
            "none": "More data is not fitted sooner",
            "undecided": "Whether more data is fitted sooner is undecided",
        }[speedup.verdict]
        ratio = speedup.ratio, speedup.ratio_low, speedup.ratio_high
        times = measured(speedup.from_size, speedup.to_size, *ratio)
        yield f"{opening}: on the training set, {times}."
    if untested:
        claims = f"whether {', or '.join(untested)}"
        if not asked:
            yield f"Not tested yet: {claims} (study.all_claims=true)."
        elif spot.unfinished or pd.notna(spot.trials_needed):
            yield f"The search has not yet got as far as testing {claims}."
        else:
            yield f"The search found no pair of sizes on which to test {claims}."


def _needs(results: Tables, own: Configuration, spot: Any, speedup: Any) -> Iterator[Need]:
    key, settings = spot.configuration, own.manifest.settings
    sizes = [spot.sweet_spot, settings["study.max_size"]]
    reason, changes = spot.reason, {}
    if spot.verdict != "undecided":
        is_open = "undecided" in (spot.above_verdict, speedup.verdict)
        if not (_all_claims(own) and is_open and pd.notna(spot.trials_needed)):
            return
        reason, sizes = "seeds", [spot.sweet_spot, spot.least_crossed, speedup.from_size]
    elif reason == "censored":
        curves = results.measured["curves"].query("configuration == @key")
        changes = budget_remedy(results, key, curves, spot.level)
    elif reason == "coarse":
        changes = step_remedy(highest_level(results).query("configuration == @key")["median"].min())
    elif reason == "range" and settings["study.min_size"] > 1:
        changes = {"study.min_size": max(settings["study.min_size"] // 10, 1)}
    yield Need(reason, tuple((key, size) for size in sizes if pd.notna(size)), changes)
