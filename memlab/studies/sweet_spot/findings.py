"""What a sweet-spot study's tables come to, and what to run next."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from memlab.next_step import priced, run_seconds
from memlab.report.display import Display, display, interval, number, p_value
from memlab.report.labels import labels
from memlab.report.reasons import REASONS
from memlab.report.summary import NextStep, Statement, about
from memlab.results.store import Store
from memlab.results.tables import Configuration, Tables
from memlab.studies.crossing import CrossingStudy
from memlab.studies.crossing.findings import VERDICTS

SEARCH_REASONS = REASONS | {
    "range": "the smallest size allowed already generalizes",
    "seeds": "there are too few trials",
    "level": "the level is met before training; use a higher study.level",
}


def describe(results: Tables) -> Iterator[Statement]:
    """Each configuration's answers, and then the warnings and medians of any crossing study."""
    if "sweet_spot" not in results.measured:
        return
    measured = dict(results.measured)
    spots, speedups = measured.pop("sweet_spot"), measured.pop("train_speedup")
    names = labels(results.settings.loc[spots["configuration"]])
    for spot, speedup in zip(spots.itertuples(), speedups.itertuples(), strict=True):
        label, own = names[spot.configuration], results.configurations[spot.configuration]
        yield about(label, _verdict(spot))
        if pd.notna(spot.sweet_spot):
            yield about(label, f"{_critical(spot)}; {_above(spot)}; {_speedup(speedup)}")
        if pd.notna(spot.next) and own.commands:
            yield _next_step(results, spot, own)
        yield _answers(spot, speedup, label)
    shared = CrossingStudy.describe(replace(results, measured=measured))
    yield from (statement for statement in shared if not isinstance(statement, str))


def _verdict(spot: Any) -> str:
    level, trials = f"validation exact match {spot.level:g}", f"after {number(spot.trials)} trials"
    if spot.unfinished:
        trials += ", with more to come"
    why = f", because {SEARCH_REASONS[spot.reason]}" if pd.notna(spot.reason) else ""
    opening = f"{VERDICTS[spot.verdict]} at {level} {trials}{why}"
    if pd.isna(spot.sweet_spot) or str(spot.reason) == "level":
        return opening
    fastest = f"N = {number(spot.sweet_spot)}"
    if spot.sizes_crossed == 1 and spot.slowdown_low == 1 and pd.isna(spot.slowdown):
        return f"{opening}: only at {fastest} does the median run reach it"
    largest = f"takes {spot.slowdown:.2f} times as long"
    if pd.isna(spot.slowdown):
        largest = "does not reach it in the median run"
    elif spot.slowdown == 1:
        largest = "is as fast"
    limits = _limits(spot.slowdown_low, spot.slowdown_high, 2)
    return f"{opening}: it comes soonest at {fastest}, and the largest size {largest} ({limits})"


def _critical(spot: Any) -> str:
    low, high = spot.critical_size_low, spot.critical_size_high
    if pd.notna(spot.critical_size):
        return f"the critical size is {number(spot.critical_size)} ({_limits(low, high)})"
    if math.isinf(high):
        return "the critical size is not located"
    return f"the critical size is at most {number(high)}"


def _above(spot: Any) -> str:
    least = f"N = {number(spot.least_crossed)}, the smallest that generalizes"
    slower = f"takes {spot.above_ratio:.2f} times as long"
    return {
        "above": f"the fastest size lies above it ({least}, {slower})",
        "none": f"no size is much faster than {least}",
        "undecided": "whether the fastest size lies above it is undecided",
    }[spot.above_verdict]


def _speedup(speedup: Any) -> str:
    sizes = f"from N = {number(speedup.from_size)} to {number(speedup.to_size)}"
    return {
        "earlier": f"train crossings get earlier {sizes}",
        "none": "train crossings get no earlier with more data",
        "undecided": "whether train crossings get earlier with more data is undecided",
    }[speedup.verdict]


def _next_step(results: Tables, spot: Any, configuration: Configuration) -> NextStep:
    """The command with the `next` settings, and its cost at the speed of the trials so far."""
    changes = {key: int(value) for key, value in (word.split("=") for word in spot.next.split())}
    manifest, done = configuration.manifest, [t for t in configuration.traces if not t.missing]
    costs = [run_seconds(trace, manifest, changes, Store(results.folder)) for trace in done]
    whole, kept = map(sum, zip(*costs, strict=True))
    most, purpose = changes.get("study.max_trials", len(done)), "search again"
    if "study.max_trials" in changes:
        purpose = f"carry the search on, for at most {most - len(done)} trials"
    seconds = whole * most / len(done) - kept
    return priced(results, purpose, configuration.commands[-1], changes, seconds, manifest)


def _limits(low: float, high: float, digits: int = 0) -> str:
    if math.isinf(high):
        return f"95% interval from {number(low, digits)}, with no upper limit"
    return f"95% interval {interval(low, high, digits)}"


def _answers(spot: Any, speedup: Any, label: str) -> Display:
    def test(
        question: str, slow: Any, fast: Any, ratio: float, p: float, verdict: str
    ) -> list[str]:
        return [question, slow, number(fast), number(ratio, 2), p_value(p), verdict]

    return display(
        f"Verdicts at exact match {spot.level:g}{label and f': {label}'}",
        ["claim", "size", "against", "times as long", "p", "verdict"],
        [
            test("the fastest size is interior", "largest", spot.sweet_spot,
                 spot.slowdown, spot.p_value, spot.verdict),
            test("it lies above the critical size", number(spot.least_crossed), spot.sweet_spot,
                 spot.above_ratio, spot.above_p_value, spot.above_verdict),
            test("train crossings get earlier", number(speedup.from_size), speedup.to_size,
                 speedup.ratio, speedup.p_value, speedup.verdict),
        ],
    )  # fmt: skip
