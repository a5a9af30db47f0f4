"""The tables of a crossing study: each run's crossings, the statistics over them, and the phases.

`memlab.studies.crossing.answer` puts them into words.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from memlab.analysis import published, survival
from memlab.analysis.effects import ALPHA, Sample, anytime_alpha
from memlab.analysis.sweet_spot import find_speedup, find_sweet_spot
from memlab.answers.labels import distinguishing
from memlab.answers.measured import Measured
from memlab.answers.statements import Changes
from memlab.answers.tables import Configuration, Row, Tables, curve_table, seed_and_size
from memlab.measure import Measure
from memlab.store.trial import crossings

PHASES = ("neither", "memorized", "grokked", "generalized")  # from worst to best
LATE = 3  # a run grokked if validation took at least this many times as long as training
SIZE_COLUMNS = (
    "critical_size", "sweet_spot", "fastest_low", "fastest_high", "least_crossed", "above_size",
    "from_size", "to_size", "trials_needed",
)  # fmt: skip
FEWEST_FOR_A_TREND = 4  # evaluations; fewer cannot show that a run has stalled
RISING = 0.02  # an accuracy that gained less in the second half of training has stalled


def trial_tables(
    configuration: Configuration, tested: bool = True
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Every table of one configuration. The tests over its sizes are left out unless `tested`."""
    if not (trials := configuration.trials):
        return
    curves, crossed = curve_table(trials), crossing_table(configuration)
    if "val" not in curves:
        curves["val"] = float("nan")
    if "suffix" in curves:
        curves["gap"] = (curves["train"] - curves["suffix"]).round(12)
    runs = with_budgets(crossed, configuration)
    waiting = Counter(trace.missing.size for trace in configuration.traces if trace.missing)
    paper = published.crossings(configuration.manifest.recipe)
    yield "curves", curves
    yield "crossings", crossed
    yield "cells", pd.DataFrame(_cell_rows(configuration))
    yield "crossing_summary", pd.DataFrame(crossing_summary(runs, waiting, paper))
    if tested:
        seeds = runs.groupby("size")["seed"].nunique().max()
        alpha = anytime_alpha(seeds) if configuration.is_sequential else ALPHA
        step = configuration.manifest.settings["protocol.eval_every"]
        yield from size_tests(runs, step, waiting.total(), alpha).items()
    if "gap" in curves:
        yield "gap", gap_summary(crossed, curves)


def crossing_table(configuration: Configuration) -> pd.DataFrame:
    """A row for each trial, split and level."""
    trials, levels = configuration.trials, configuration.manifest.settings["study.levels"]
    return pd.DataFrame(
        seed_and_size(t) | row for t in trials for row in crossings(t.curve, levels)
    )


def _cell_rows(configuration: Configuration) -> Iterator[Row]:
    """Accuracy per answer position at the last evaluation; the trial's file has every one."""
    for trial in configuration.trials:
        split = "val" if "val" in trial.curve else "train"
        for position, accuracy in enumerate(trial.last("cells")):
            yield seed_and_size(trial) | {
                "split": split,
                "position": position,
                "accuracy": accuracy,
            }


def size_tests(
    runs: pd.DataFrame, step: float, unfinished: int = 0, alpha: float = ALPHA
) -> dict[str, pd.DataFrame]:
    """Tests, at each level, for a sweet spot in validation and for a speed-up in training.

    `step` is the number of updates between evaluations.
    """
    tables, highest = {}, runs["level"].max()
    for name, split, test in (
        ("sweet_spot", "val", find_sweet_spot),
        ("train_speedup", "train", find_speedup),
    ):
        tables[name] = with_sizes(
            {
                "level": level,
                **asdict(
                    test(own["size"], own["updates"], own["censored"], alpha, step, own["seed"])
                ),
                "unfinished": unfinished,
                "question": level == highest,
            }
            for level, own in runs[runs["split"] == split].groupby("level")
        )
    return tables


def with_sizes(rows: Iterable[Row]) -> pd.DataFrame:
    """A table whose sizes stay whole numbers where some are missing. A log's may be fractions."""
    table = pd.DataFrame(rows)
    columns = table.columns.intersection(SIZE_COLUMNS)
    return table.assign(
        **{column: table[column].astype(float).convert_dtypes() for column in columns}
    )


def crossing_summary(
    runs: pd.DataFrame, unfinished: Mapping[int, int], paper: Mapping[tuple, float]
) -> Iterator[Row]:
    """A row for each size, split and level: how many runs crossed, and their median time."""
    columns = [runs[name].to_numpy() for name in ("updates", "censored", "epochs", "budget")]
    for key, rows in sorted(runs.groupby(["size", "split", "level"]).indices.items()):
        times, censored, epochs, budgets = (column[rows] for column in columns)
        median, median_high = survival.median_range(times, censored)
        at_median = epochs[(times == median) & ~censored]
        yield {
            **dict(zip(("size", "split", "level"), key, strict=True)),
            "runs": len(rows),
            "crossed": int((~censored).sum()),
            "median": median,
            "median_epochs": at_median[0] if len(at_median) else None,
            "restricted_mean": survival.restricted_mean(times, censored, budgets.max()),
            "published_mean": paper.get(key),
            "unfinished": unfinished.get(key[0], 0),
            "median_high": median_high,
        }


def gap_summary(runs: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """The gap beside validation accuracy when validation first reaches each level, over seeds."""
    crossed = runs[(runs["split"] == "val") & ~runs["censored"]]
    moments = crossed.merge(curves, on=["seed", "size", "updates"])
    means = {measure: (measure, "mean") for measure in ("val", "gap", "train", "suffix")}
    return moments.groupby(["size", "level"], as_index=False).agg(runs=("seed", "size"), **means)


def logged_step(curves: pd.DataFrame) -> float:
    """The usual number of updates between the evaluations of a logged run."""
    if curves["val"].notna().any():  # training may be scored more often
        curves = curves.dropna(subset="val")
    curves = curves.sort_values("updates")
    gaps = curves.groupby(["size", "seed"])["updates"].diff().fillna(curves["updates"])
    return float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0


def with_budgets(crossed: pd.DataFrame, configuration: Configuration) -> pd.DataFrame:
    """Crossings ready for statistics: a censored run counts as watched for its whole budget.

    Only a diverged run is censored earlier. It could never have crossed, whereas Kaplan-Meier would
    assume that it went on like the others.
    """
    runs = crossed.assign(budget=configuration.trials[0].budget)  # in updates, so the same for all
    return runs.assign(updates=runs["updates"].mask(runs["censored"], runs["budget"]))


# Phases


def phase_axes(results: Tables) -> list[str]:
    """What varies in the sweep, with `size` first. A diagram takes two or more."""
    runs = results.measured.get("crossings")
    if runs is None or not {"train", "val"} <= set(runs["split"]):
        return []
    axes = distinguishing(results.settings.loc[runs["configuration"].unique()])
    return ["size", *axes] if runs["size"].nunique() > 1 else axes


def phase_rows(results: Tables) -> Iterator[Row]:
    """For each configuration and size, how many runs are in each phase at the highest level.

    The `phase` is the most common one; of equals, the worst.
    """
    if len(phase_axes(results)) < 2:
        return
    runs = results.measured["crossings"]
    runs = runs[runs["level"] == runs.groupby("configuration")["level"].transform("max")]
    for (key, size), top in runs.groupby(["configuration", "size"], sort=False):
        times = top["updates"].mask(top["censored"]).to_numpy(float)
        train, val = (times[top["split"] == split] for split in ("train", "val"))
        if not (found := list(map(phase, train, val))):
            continue
        yield {
            **top.iloc[0].filter(["size", "size_share", "level"]),
            "size": size,
            "runs": len(found),
            **{name: found.count(name) for name in PHASES},
            "phase": max(PHASES, key=found.count),
            "configuration": key,
        }


def phase(train: float, val: float) -> str:
    """A run's phase, from its two crossing times. NaN is a level not reached within the budget."""
    if pd.isna(val):
        return "neither" if pd.isna(train) else "memorized"
    return "grokked" if val >= LATE * train else "generalized"


# Comparisons, and what could help a run that does not cross


@dataclass(frozen=True)
class Ending:
    """Where the runs at one size stood when they ended, on average."""

    train: float  # NaN if it was not measured
    val: float
    rising: bool  # whether more budget could plausibly get them further
    learned: bool  # whether validation rose at all since the first evaluation


def ending_at(curves: pd.DataFrame, level: float) -> Ending:
    """Where the runs at one size ended. `rising` compares their last quarter with their second."""
    progress = curves["updates"] / curves.groupby("seed")["updates"].transform("max")
    measures = curves.reindex(columns=["train", "val", "loss"]).astype(float)
    first = measures.groupby(curves["seed"]).first().mean()
    before = measures[progress.between(0.25, 0.5)].mean().fillna(first)
    end, last = measures[progress > 0.75].mean(), measures.groupby(curves["seed"]).last().mean()
    # Until the training set is fitted, validation may yet follow any progress on it.
    fitting = not last["train"] >= level and (
        end["train"] > before["train"] + RISING or not end["loss"] > 0.95 * before["loss"]
    )
    rising = end["val"] > before["val"] + RISING or (fitting and pd.notna(last["train"]))
    rising = rising or curves.groupby("seed").size().max() < FEWEST_FOR_A_TREND
    return Ending(last["train"], last["val"], bool(rising), end["val"] > first["val"] + 2 * RISING)


def budget_remedy(results: Tables, key: str, curves: pd.DataFrame, level: float) -> Changes:
    """The change that would let censored runs cross: more budget, or a lower rate; or none."""
    settings, own = results.settings.loc[key], results.configurations.get(key)
    outcomes = {trial.outcome for trial in own.trials} if own else {"budget"}
    if own and "diverged" in outcomes and "budget" not in outcomes:
        rate = settings["protocol.lr"]
        return {} if pd.isna(rate) else {"protocol.lr": float(f"{rate / 3:.1g}")}
    crossed = (curves["val"] >= level).any()
    if crossed or any(ending_at(at_size, level).rising for _, at_size in curves.groupby("size")):
        budget = settings["protocol.max_updates"] if own else curves["updates"].max()
        return {"protocol.max_updates": 2 * int(budget)}
    return {}


def step_remedy(time: float) -> Changes:
    """The `eval_every` that measures `time` to about a fiftieth, as a round number."""
    wanted = max(time / 50, 1)
    unit = 10 ** int(math.log10(wanted))
    return {"protocol.eval_every": max(s for s in (unit, 2 * unit, 5 * unit) if s <= wanted)}


def crossing_measures(results: Tables) -> Iterator[Measured]:
    """A measure for each split and level. The question is validation at the highest level."""
    if "crossings" not in results.measured:
        return
    all_curves = dict(iter(results.measured["curves"].groupby("configuration")))
    for key, runs in results.measured["crossings"].groupby("configuration", sort=False):
        if own := results.configurations.get(key):
            runs, step = with_budgets(runs, own), own.manifest.settings["protocol.eval_every"]
        else:
            # What is measured less often would look slower, so all are dated as the rarest is.
            step = max(map(logged_step, all_curves.values()))
            if step > logged_step(all_curves[key]):
                later = np.ceil(runs["updates"] / step) * step
                runs = runs.assign(updates=runs["updates"].where(runs["censored"], later))
        asked = "val" if (runs["split"] == "val").any() else "train", runs["level"].max()
        times, censored = runs["updates"].to_numpy(float), runs["censored"].to_numpy(bool)
        seeds = runs["seed"].astype(str).to_numpy(str)  # a log's may be any text
        samples: dict[tuple[str, float], dict[Any, Sample]] = defaultdict(dict)
        for (split, level, size), rows in runs.groupby(["split", "level", "size"]).indices.items():
            samples[split, level][size] = Sample.of(
                times[rows], censored[rows], seeds[rows], step, True
            )
        for (split, level), by_size in samples.items():
            remedies, question = {}, (split, level) == asked
            if question:
                remedies["coarse"] = step_remedy(min(sample.value for sample in by_size.values()))
                remedies["censored"] = budget_remedy(results, key, all_curves[key], level)
            name = "validation" if split == "val" else split
            time = Measure("updates", "time", "lower", f"updates to {name} accuracy {level:g}")
            yield Measured(key, time, by_size, remedies, split, level, question, question)
