"""What a folder's results come to: findings in sentences, warnings, and summary tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from memlab.analysis.limits import WIDTHS
from memlab.published import follows_threshold_recipe
from memlab.report.crossing_displays import crossing_displays
from memlab.report.display import Display, interval, number
from memlab.report.labels import labels
from memlab.report.limit_displays import limit_displays
from memlab.results.folder import Results

MAX_FINDINGS = 12
LARGE = ("curves", "cells", "crossings")  # no summary reads these


@dataclass(frozen=True)
class Summary:
    findings: list[str]
    warnings: list[str]
    displays: list[Display]
    general_warnings: list[str]  # those that belong to no one table


def summarize(results: Results, configurations: Sequence[str] | None = None) -> Summary:
    tables = {name: table for name, table in results.measured.items() if name not in LARGE}
    if configurations is not None:
        chosen = {name: t[t["configuration"].isin(configurations)] for name, t in tables.items()}
        tables = {name: table for name, table in chosen.items() if len(table)}
    tables = _with_fastest_times(_without_lone_sizes(tables))
    settings = results.settings
    displays = [*limit_displays(tables, settings), *crossing_displays(tables, settings)]
    findings = [
        sentence
        for name, describe in DESCRIBERS.items()
        if name in tables
        for sentence in describe(tables[name], settings)
    ]
    if len(findings) > MAX_FINDINGS:
        findings[MAX_FINDINGS:] = [f"The tables hold {len(findings) - MAX_FINDINGS} more results."]
    general = list(_warnings(tables, settings))
    warnings = [*general, *(text for shown in displays for text in shown.warnings)]
    nothing = (
        "There is no result yet." if "unfinished" in tables else "The results are in the tables."
    )
    return Summary(findings or [nothing], warnings, displays, general)


def _without_lone_sizes(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """The tests compare sizes, so they say nothing of a configuration that has only one."""
    if "crossing_summary" not in tables:
        return tables
    several = tables["crossing_summary"].groupby("configuration")["size"].nunique() > 1
    tests = {name: tables[name] for name in ("sweet_spot", "train_speedup") if name in tables}
    kept = tables | {name: t[t["configuration"].map(several)] for name, t in tests.items()}
    return {name: table for name, table in kept.items() if len(table)}


def _with_fastest_times(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    if "sweet_spot" not in tables:
        return tables
    keys = ["configuration", "level"]
    fastest = tables["crossing_summary"].query("split == 'val'").groupby(keys)["median"].min()
    return tables | {"sweet_spot": tables["sweet_spot"].join(fastest.rename("fastest"), on=keys)}


def _warnings(tables: dict[str, pd.DataFrame], settings: pd.DataFrame) -> Iterator[str]:
    if "unfinished" in tables:
        yield f"Provisional: {len(tables['unfinished'])} run(s) are unfinished (unfinished.csv)."
    if "trials" in tables:
        trials = tables["trials"]
        twins = settings.index[settings.drop(columns="sweep").duplicated(keep=False)]
        if shown := [key for key in trials["configuration"].unique() if key in twins]:
            yield (
                "This folder has results of equal settings under different versions of the code, "
                f"told apart by hash. Shown here: #{', #'.join(shown)}."
            )
        if diverged := trials.loc[trials["outcome"] == "diverged", "trial"].nunique():
            yield (
                f"{diverged} trial(s) diverged; each counts as not fitted, "
                "and as censored at the levels that it had not reached."
            )
        # A modular answer is one token, so it has to occur in training.
        splittable = trials["configuration"].map(settings["task"]) != "modular"
        splittable &= trials["val"].notna()
        if (seen := trials.loc[splittable, "seen_target_share"].max()) > 0.5:
            yield (
                f"Up to {seen:.0%} of held-out targets also occur in training; "
                "task.split=target holds out whole targets."
            )


def _thresholds(summary: pd.DataFrame, settings: pd.DataFrame) -> Iterator[str]:
    def describe(row: Any) -> str:
        spread = "one seed"
        if row.seeds > 1:
            spread = f"standard deviation {number(row.std, 1)} over {row.seeds} seeds"
        return f"{'at least ' * bool(row.lower_bounds)}{number(row.mean, 1)} examples ({spread})"

    yield from _extremes("The mean memorization threshold", summary, "mean", describe, settings)
    faithful = summary["configuration"].map(
        lambda key: follows_threshold_recipe(settings.loc[key].dropna().to_dict())
    )
    done = summary[(summary["lower_bounds"] == 0) & faithful]
    if len(ratios := (done["mean"] / done["published_mean"]).dropna()):
        extent = (
            f" (the median of {len(ratios)} rows, from {interval(min(ratios), max(ratios), 2)})"
        )
        subject = "That" if len(ratios) == len(summary) else "Where comparable, it"
        extent *= len(ratios) > 1
        yield f"{subject} is {ratios.median():.2f} times the published mean{extent}."


def _capacity(capacity: pd.DataFrame, settings: pd.DataFrame) -> Iterator[str]:
    def describe(row: Any) -> str:
        return f"{row.n50:,.1f} examples (95% interval {interval(row.n50_low, row.n50_high, 1)})"

    subject = "The size that is fitted half of the time"
    yield from _extremes(subject, capacity, "n50", describe, settings)


def _extremes(
    subject: str, table: pd.DataFrame, column: str, describe: Any, settings: pd.DataFrame
) -> Iterator[str]:
    names = labels(settings.loc[table["configuration"]])
    values = [
        describe(row) + (names[row.configuration] and f" at {names[row.configuration]}")
        for row in table.dropna(subset=column).sort_values(column).itertuples()
    ]
    others = len(table) - len(values)
    rest = f"; {others} more configuration(s) have no estimate" * bool(others)
    if len(values) == 1:
        yield f"{subject} is {values[0]}{rest}."
    elif values:
        yield f"{subject} runs from {values[0]} to {values[-1]}{rest}."


def _scaling(scaling: pd.DataFrame, settings: pd.DataFrame) -> Iterator[str]:
    laws = scaling[scaling["measure"] == "n50"]
    names = labels(settings.loc[laws["configuration"]].drop(columns=list(WIDTHS), errors="ignore"))
    for law in laws.dropna(subset="exponent").itertuples():
        yield _about(
            names[law.configuration],
            f"N50 scales as parameters to the power {law.exponent:.2f} "
            f"(95% interval {interval(law.exponent_low, law.exponent_high, 2)})",
        )


def _lone_sizes(summary: pd.DataFrame, settings: pd.DataFrame) -> Iterator[str]:
    names = labels(settings.loc[summary["configuration"].unique()])
    for key, rows in summary[summary["split"] == "val"].groupby("configuration", sort=False):
        if rows["size"].nunique() > 1:
            continue
        row = rows.loc[rows["level"].idxmax()]
        level = f"validation exact match {row['level']:g}"
        outcome = f"reaches {level} after {number(row['median'])} updates"
        if pd.isna(row["median"]):
            outcome = f"does not reach {level}"
        yield _about(
            names[key],
            f"the median run at N = {row['size']:,} {outcome} "
            f"({row['crossed']} of {row['runs']} crossed); a sweet spot needs more sizes",
        )


def _sweet_spots(table: pd.DataFrame, settings: pd.DataFrame) -> Iterator[str]:
    """At the highest level and, if no size reaches that, at the highest one reached."""
    tops = [
        rows.groupby("configuration")["level"].idxmax()
        for rows in (table, table.dropna(subset="sweet_spot"))
    ]
    names = labels(settings.loc[table["configuration"].unique()])
    for row in table[table.index.isin(pd.concat(tops))].itertuples():
        level = f"validation exact match {row.level:g}"
        if pd.isna(row.sweet_spot):
            yield _about(names[row.configuration], f"at no size does the median run reach {level}")
            continue
        if row.fastest == 0:
            met = f"{level} is met before training at N = {row.sweet_spot:,}; use a higher level"
            yield _about(names[row.configuration], met)
            continue
        verdict = {
            "interior": "there is a sweet spot",
            "none": "there is no sweet spot",
            "undecided": "whether there is a sweet spot is undecided",
        }[row.verdict]
        limits = f"95% interval {interval(row.slowdown_low, row.slowdown_high, 2)}"
        if pd.isna(row.slowdown):
            largest = f"the largest size's median run does not reach it (slowdown: {limits})"
        elif row.slowdown == 1:
            largest = f"the largest size shows no slowdown ({limits})"
        else:
            largest = f"the largest size takes {row.slowdown:.2f} times as long ({limits})"
        yield _about(
            names[row.configuration],
            f"{verdict}: {level} comes soonest at N = {row.sweet_spot:,}, and {largest}",
        )


def _about(label: str, clause: str) -> str:
    return f"For {label}, {clause}." if label else f"{clause[0].upper()}{clause[1:]}."


DESCRIBERS = {
    "threshold_summary": _thresholds,
    "capacity": _capacity,
    "scaling": _scaling,
    "sweet_spot": _sweet_spots,
    "crossing_summary": _lone_sizes,
}
