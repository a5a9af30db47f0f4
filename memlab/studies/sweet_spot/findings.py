"""What a sweet-spot study's tables come to, and what to run next."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from memlab.answers.labels import labels
from memlab.answers.measures import REASONS
from memlab.answers.summary import (
    Display,
    NextStep,
    Statement,
    about,
    display,
    interval,
    number,
    p_value,
)
from memlab.answers.superseded import superseded
from memlab.answers.tables import Tables
from memlab.next_step.command import priced
from memlab.next_step.price import run_seconds
from memlab.store.files import Store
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
        label = names[spot.configuration]
        yield about(label, _verdict(spot))
        if pd.notna(spot.sweet_spot):
            yield about(label, f"{_critical(spot)}; {_above(spot)}; {_speedup(speedup)}")
        yield _answers(spot, speedup, label)
    yield from _next_steps(results, spots)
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


def _next_steps(results: Tables, spots: pd.DataFrame) -> Iterator[NextStep]:
    """Each command with its `next` settings, and its cost at the speed of the trials so far."""
    own, outdone = results.configurations, superseded(results)
    open_ = spots[spots["next"].notna() & ~spots["configuration"].isin(outdone)]
    asked = {
        (own[spot.configuration].commands[-1], spot.next): None
        for spot in open_.itertuples()
        if own[spot.configuration].commands
    }
    for command, words in asked:
        changes = {key: json.loads(value) for key, value in (w.split("=") for w in words.split())}
        most = changes.get("study.max_trials")
        # More trials leave a decided search as it is, but any other change runs it again.
        keys = open_["configuration"] if most else own
        searches = [own[key] for key in keys if command in own[key].commands]
        trials = seconds = 0.0
        for search in searches:
            done = [trace for trace in search.traces if not trace.missing]
            for trace in done:
                whole, kept = run_seconds(trace, search.manifest, changes, Store(results.folder))
                seconds += whole * (most or len(done)) / len(done) - kept
            trials += (most or 0) - len(done)
        purpose = f"carry on, for at most {trials:,.0f} trials" if most else "search again"
        yield priced(results, purpose, command, changes, seconds, searches[0].manifest)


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
