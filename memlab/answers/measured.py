"""A measure's results over seeds: what a study hands over to be tabled, compared and drawn."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from memlab.analysis.samples import Result, Sample
from memlab.answers.statements import Changes
from memlab.answers.tables import Tables
from memlab.errors import SettingError
from memlab.measure import AtLeast, Kind, Measure, Scores
from memlab.store.trial import Manifest, Trial

AT_CEILING = 0.995  # of the most that a measure can be


class Shown(NamedTuple):
    """An estimate as tables, figures and sentences give it."""

    value: float
    low: float  # of the 95% confidence interval; NaN without one
    high: float
    bound: bool  # whether the true value is larger


@dataclass(frozen=True)
class Measured:
    """One configuration's results for one measure.

    Attributes:
        configuration: The configuration's hash.
        measure: What was measured.
        by_size: The result at each dataset size. A search among sizes has one, under None.
        remedies: For each reason why a comparison may stay undecided, the settings that would help.
        split: For a crossing time, the split whose accuracy crosses.
        level: For a crossing time, the accuracy that is crossed.
        is_asked: Whether the answer compares it, and `until=decided` adds seeds for it.
        in_table: Whether it has a column in the main table.
        sizes: The sizes that were trained, if the result under None stands for some of them.
        scale: Turns a result into the unit of the measure's title.
        ceilings: The most that the result can be at each size, if it is not an accuracy.
        compares_sizes: Whether the dataset size gets an effect, as a swept setting does.
        details: Further columns of the main table: for each size, their texts by heading.
        shown: The estimate at each size, before `scale`, where the study knows it better than the
            result alone tells.
    """

    configuration: str
    measure: Measure
    by_size: Mapping[Any, Result]
    remedies: Mapping[str, Changes] = field(default_factory=dict)
    split: str | None = None
    level: float | None = None
    is_asked: bool = True
    in_table: bool = True
    sizes: Sequence[int] = ()
    scale: float = 1
    ceilings: Mapping[Any, float] = field(default_factory=dict)
    compares_sizes: bool = False
    details: Mapping[Any, Mapping[str, str]] = field(default_factory=dict)
    shown: Mapping[Any, Shown] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, str | None, float | None]:
        """What is equal for the same measure in different configurations."""
        return self.measure.name, self.split, self.level

    def is_at_ceiling(self, size: Any) -> bool:
        """Says whether the result is as high as it can be, so that it could show no more gain."""
        most = 1 if self.measure.kind == "accuracy" else self.ceilings.get(size, math.inf)
        return bool(self.by_size[size].value >= AT_CEILING * most)


def per_trial(results: Tables, score: Callable[[Manifest, Trial], Scores]) -> Iterator[Measured]:
    """Scores every trial, and pools the seeds of each configuration and size.

    Args:
        results: The configurations of one study.
        score: Gives a trial's value of each measure, as `Study.score` does.
    """
    rows = defaultdict(list)
    declared: dict[str, Measure] = {}
    for key, configuration in results.configurations.items():
        for trial in configuration.trials:
            for measure, value in score(configuration.manifest, trial).items():
                declared.setdefault(measure.name, measure)
                number = value.value if isinstance(value, AtLeast) else value
                rows[measure.name].append(
                    {
                        "configuration": key,
                        "size": trial.spec.size,
                        "seed": trial.spec.seed,
                        "value": number,
                        "censored": isinstance(value, AtLeast),
                        "examples": measure.examples,
                        "spacing": _spacing_before(trial, number),
                    }
                )
    for name, measure in declared.items():
        yield from per_run(results, measure, pd.DataFrame(rows[name]))


def _spacing_before(trial: Trial, time: float | None) -> float:
    """Returns the updates since the evaluation before `time`; NaN if `time` is no evaluation."""
    updates = [0, *trial.curve["updates"]]
    if not time or time not in updates:
        return math.nan
    return float(time - updates[updates.index(time) - 1])


def per_run(results: Tables, measure: Measure, runs: pd.DataFrame) -> Iterator[Measured]:
    """Pools the seeds of each configuration and size, for one measure.

    Args:
        results: The configurations that the runs belong to.
        measure: What was measured.
        runs: A row for each run, with its `configuration`, `size`, `seed` and `value`, whether
            that is `censored`, and the `examples` that were scored, where those are known. A time
            also has the `spacing` of the evaluations that it was read from.
    """
    runs = runs.astype({"value": float, "examples": float})
    runs["value"] = runs["value"].where(np.isfinite(runs["value"]))
    if measure.kind == "loss":  # a run that diverged is worse than any other in the sweep
        runs["censored"] |= runs["value"].isna()
        runs["value"] = runs["value"].fillna(runs["value"].max())
    runs = runs.dropna(subset="value")
    _check_values(measure, runs)
    kind = _kind_of_sample(measure, runs)
    as_wholes = _are_whole_files(results, runs)
    for key, its_runs in runs.groupby("configuration", sort=False):
        samples, details = {}, {}
        for size, at_size in its_runs.groupby("size"):
            place = None if as_wholes else size
            samples[place] = _sample(kind, at_size)
            if diverged := _count_diverged(results, key, size):
                details[place] = {"diverged": diverged}
        yield Measured(
            key,
            measure,
            samples,
            sizes=list(its_runs["size"].unique()) if as_wholes else (),
            compares_sizes=len(samples) > 1,
            details=details,
        )


def _check_values(measure: Measure, runs: pd.DataFrame) -> None:
    """Refuses values that a measure's kind rules out, as a user's metric or study may give."""
    least = -math.inf if measure.kind == "number" else 0
    most = 1 if measure.kind == "accuracy" else math.inf
    wrong = runs[~runs["value"].between(least, most)]
    if len(wrong):
        allowed = "from 0 to 1" if measure.kind == "accuracy" else "0 or more"
        seed, value = wrong["seed"].iloc[0], wrong["value"].iloc[0]
        raise SettingError(
            f"{measure.name}: seed {seed} has the value {value:g}, but kind={measure.kind!r} "
            f"must be {allowed}; declare it as kind='number'"
        )
    if runs["censored"].any() and (measure.kind == "accuracy" or runs["value"].min() < 0):
        raise SettingError(f"{measure.name}: AtLeast is not for accuracies or negative values")


def _kind_of_sample(measure: Measure, runs: pd.DataFrame) -> Kind:
    """Returns how a measure is compared. One that is ever 0 or less has no ratios."""
    if measure.kind in ("accuracy", "time"):
        return measure.kind
    if runs["value"].min() <= 0 and not runs["censored"].any():
        return "number"
    return "ratio" if measure.kind == "number" else measure.kind


def _count_diverged(results: Tables, configuration: str, size: int) -> str:
    """Returns how many of a size's runs diverged, as in "1 of 5"; "" if none did."""
    if configuration not in results.configurations:
        return ""
    trials = [t for t in results.configurations[configuration].trials if t.spec.size == size]
    diverged = sum(trial.outcome == "diverged" for trial in trials)
    return f"{diverged} of {len(trials)}" if diverged else ""


def _are_whole_files(results: Tables, runs: pd.DataFrame) -> bool:
    """Says whether sizes differ only because each configuration trains on all of its own file."""
    sizes = runs.groupby("configuration")["size"].nunique()
    if runs["size"].nunique() <= 1 or sizes.max() > 1 or not results.configurations:
        return False
    configurations = [results.configurations[key] for key in sizes.index]
    commands = [command for configuration in configurations for command in configuration.commands]
    return all(command.typed("size") in (None, "100%") for command in commands)


def _sample(kind: Kind, runs: pd.DataFrame) -> Sample:
    """Returns the runs at one size as a sample, with how finely their values were measured."""
    step = None
    if kind == "accuracy" and runs["examples"].min() > 0:
        step = 1 / runs["examples"].min()
    if kind == "time" and "spacing" in runs:
        spacings = runs.loc[~runs["censored"], "spacing"]
        if len(spacings) and spacings.notna().all():  # otherwise the times were interpolated
            step = spacings.median()
    return Sample.of(runs["value"], runs["censored"], runs["seed"], step, kind=kind)
