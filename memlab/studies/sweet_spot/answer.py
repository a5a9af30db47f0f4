"""The sentences of a sweet-spot search: the slowdown, the sizes, and the two further claims.

A `spot` is a row of the table `sweet_spot`, and a `speedup` one of `train_speedup`.
"""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from memlab.answers.formatting import about, factor, number, ratio_limits
from memlab.answers.labels import labels
from memlab.answers.statements import Aside, Changes, Need, Statement
from memlab.answers.tables import Configuration, Tables
from memlab.errors import counted
from memlab.studies.crossing import answer as crossing
from memlab.studies.crossing.remedies import budget_remedy, step_remedy
from memlab.studies.crossing.times import goal


def describe(results: Tables) -> Iterator[Statement]:
    """States each of a search's results. Of several searches, it states only the slowdowns."""
    if "sweet_spot" not in results.measured:
        return
    yield from crossing.warnings_and_gaps(results)
    if not crossing.asked_rows(results)["crossed"].any():
        yield from crossing.never_crossed(results)
        return
    spots, speedups = results.measured["sweet_spot"], results.measured["train_speedup"]
    names = labels(results.settings.loc[spots["configuration"]])
    if len(spots) > 1:
        yield crossing.slowdowns_of_several(names, spots)
    for spot, speedup in zip(spots.itertuples(), speedups.itertuples(), strict=True):
        configuration = results.configurations[spot.configuration]
        slowdown = about(names[spot.configuration], _slowdown_clause(spot, configuration))
        yield slowdown if len(spots) == 1 else Aside(slowdown)
        if len(spots) == 1 and pd.notna(spot.sweet_spot):
            yield crossing.sizes_sentence(spot)
            yield from _optional_tests(spot, speedup, _wants_all_claims(configuration))
        yield from _needs(results, spot, speedup)


def _slowdown_clause(spot: Any, configuration: Configuration) -> str:
    """Says whether more data slows generalization, or that the pilot has found no size yet."""
    if pd.isna(spot.sweet_spot):
        trials = counted(spot.trials, "trial")
        return f"after {trials}, no size is known to reach {goal('val', spot.level)}"
    return crossing.slowdown_clause(spot, configuration.manifest.settings["study.max_size"])


def _wants_all_claims(configuration: Configuration) -> bool:
    """Says whether any command has asked this search for the two further claims."""
    return any(job.settings["study.all_claims"] for job in configuration.jobs)


def _optional_tests(spot: Any, speedup: Any, is_asked: bool) -> Iterator[Statement]:
    """Says whether more data generalizes sooner above the critical size, and is fitted sooner."""
    clauses, untested = [], []
    if pd.isna(spot.above_size):
        untested.append("the fastest size lies above the critical one")
    else:
        sizes = spot.least_crossed, spot.above_size
        ratio = spot.above_ratio, spot.above_low, spot.above_high
        clauses.append(_sooner_clause("generalizes", spot.above_verdict, sizes, ratio))
    if pd.isna(speedup.from_size):
        untested.append("more data is fitted sooner")
    else:
        sizes = speedup.from_size, speedup.to_size
        ratio = speedup.ratio, speedup.ratio_low, speedup.ratio_high
        clauses.append(_sooner_clause("is fitted", speedup.verdict, sizes, ratio))
    if clauses:
        yield about("", "; ".join(clauses))
    if not untested:
        return
    claims = f"whether {', or '.join(untested)}"
    if not is_asked:
        yield Aside(f"Add study.all_claims=true to test {claims}.")
    elif spot.unfinished or pd.notna(spot.trials_needed):
        yield Aside(f"The search has not yet got as far as testing {claims}.")
    else:
        yield Aside(f"The search found no pair of sizes on which to test {claims}.")


def _sooner_clause(
    verb: str, verdict: str, sizes: tuple[int, int], ratio: tuple[float, float, float]
) -> str:
    """Says whether more data does something sooner, between two sizes.

    Args:
        verb: What it does, such as "generalizes".
        verdict: The claim's verdict.
        sizes: The smaller size and the larger.
        ratio: The smaller size's time over the larger one's, and its two confidence limits.
    """
    between = f"from N = {number(sizes[0])} to {number(sizes[1])}"
    estimate, low, high = ratio
    if verdict == "none":
        return f"{between} more data {verb} at most {factor(max(high, 1))} times sooner"
    if verdict == "undecided":
        return f"whether more data {verb} sooner {between} is undecided"
    if pd.isna(estimate):
        return f"{between} more data {verb} at least {factor(low)} times sooner"
    amount = f"{factor(estimate)} times sooner (95% CI {ratio_limits(low, high)})"
    return f"{between} more data {verb} {amount}"


def _needs(results: Tables, spot: Any, speedup: Any) -> Iterator[Need]:
    """Asks for what would decide a search's sweet spot, or else its further claims."""
    key = spot.configuration
    configuration = results.configurations[key]
    if spot.verdict == "undecided":
        sizes = [spot.sweet_spot, configuration.manifest.settings["study.max_size"]]
        places = tuple((key, size) for size in sizes if pd.notna(size))
        yield Need(spot.reason, places, _remedy(results, spot))
        return
    is_open = "undecided" in (spot.above_verdict, speedup.verdict)
    if _wants_all_claims(configuration) and is_open and pd.notna(spot.trials_needed):
        sizes = [spot.sweet_spot, spot.least_crossed, speedup.from_size]
        yield Need("seeds", tuple((key, size) for size in sizes if pd.notna(size)))


def _remedy(results: Tables, spot: Any) -> Changes:
    """Returns the settings that would decide a search's sweet spot, unless it only needs seeds."""
    key = spot.configuration
    min_size = results.configurations[key].manifest.settings["study.min_size"]
    if spot.reason == "censored":
        return budget_remedy(results, key, spot.level)
    if spot.reason == "coarse":
        asked = crossing.asked_rows(results)
        return step_remedy(asked.loc[asked["configuration"] == key, "median"].min())
    if spot.reason == "range" and min_size > 1:
        return {"study.min_size": max(min_size // 10, 1)}
    return {}
