"""The tables and sentences of a sweet-spot search: the slowdown, and the critical size."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from memlab.analysis.effects import ALPHA, Effect, Sample, pair
from memlab.analysis.findings import Claim, TrialTimes, critical_size
from memlab.analysis.search import Search
from memlab.answers.crossing import (
    budget_remedy,
    crossing_table,
    size_tests,
    step_remedy,
    with_budgets,
    with_sizes,
)
from memlab.answers.generalization import (
    fastest_clause,
    goal,
    highest_level,
    never_crossed,
    shared_statements,
    slowdown_clause,
)
from memlab.answers.labels import labels
from memlab.answers.statements import Need, Statement, about, factor, interval, number, ratio_limits
from memlab.answers.tables import Configuration, Row, Tables

POOLED_ALPHA = ALPHA / 4  # what the first look of a search of format 2 spent
UNTESTED = Claim(0, 0, Effect(), False)


def search_tables(
    search: Search, level: float, configuration: Configuration
) -> Iterator[tuple[str, pd.DataFrame]]:
    """One row of `sweet_spot.csv` and one of `train_speedup.csv`, for the search's own level."""
    findings = search.findings
    main = findings.slowdown
    above, train = findings.further_claim("val"), findings.further_claim("train")
    critical, found = findings.critical, (main or UNTESTED).effect
    verdict, reason = "undecided", found.reason or "seeds"
    if not main:
        reason = "seeds" if search.missing or search.needed else "censored"
    elif main.shown:  # the fastest size is an inner one if a smaller one is slower, or fails
        reason = "seeds" if search.needed else "range"
        verdict = (
            "interior" if critical[1] >= search.min_size or (above and above.shown) else verdict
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
    spot |= _search_columns(critical, above, configuration, search.needed)
    for name, row in ("sweet_spot", spot), ("train_speedup", speedup):
        common = {"unfinished": len(search.missing), "question": True}
        yield name, with_sizes([{"level": level, **row, **common}])


def pooled_tables(
    runs: Mapping[tuple[int, int], TrialTimes], level: float, configuration: Configuration
) -> Iterator[tuple[str, pd.DataFrame]]:
    """As `search_tables`, for a stored search of format 2, which picked and tested on one sample.

    Its runs are tested as a grid's are, which allows for the choice, but at a stricter level, which
    allows for its repeated looks.
    """
    step = configuration.manifest.settings["protocol.eval_every"]
    crossed = with_budgets(crossing_table(configuration, [level]), configuration)
    tables = size_tests(crossed, step, alpha=POOLED_ALPHA)
    (spot,) = tables["sweet_spot"].astype(object).replace({pd.NA: None}).to_dict("records")
    edge, fastest, above = spot["critical_size"], spot["sweet_spot"], None
    if fastest and edge < fastest:
        sides = (crossed.query("split == 'val' and size == @size") for size in (fastest, edge))
        a, b = (Sample.of(s["updates"], s["censored"], s["seed"], step, True) for s in sides)
        found = pair(a, b, spot["sizes_crossed"] - 1, anytime=True)
        above = Claim(edge, fastest, found, ruled_out=False)
    critical = critical_size(runs, fastest or max(size for size, _ in runs))
    spot |= _search_columns(critical, above, configuration, None) | {"least_crossed": edge}
    yield "sweet_spot", with_sizes([spot])
    # The grid's test is over all sizes, and not only those at which validation first rises.
    yield "train_speedup", tables["train_speedup"].assign(ratio_low=0.0, ratio_high=math.inf)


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
    yield from shared_statements(results)
    if not top["crossed"].any():
        yield from never_crossed(results, top)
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
