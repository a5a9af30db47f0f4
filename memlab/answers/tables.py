"""A folder's tables, and the ones that every study has: trials, unfinished runs and curves."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from memlab.answers import bits
from memlab.store.trial import PER_TRIAL, Manifest, Trace, Trial

Row = dict[str, Any]
COMMON_TABLES = ("trials", "unfinished", "curves", "bits")
DETAILED = ("trials", "unfinished", "curves", "cells", "lr_search")  # too long to publish or log


@dataclass(frozen=True)
class Configuration:
    """Every run asked of one set of settings, by any job in a folder."""

    manifest: Manifest
    traces: list[Trace]
    commands: list[str] = field(default_factory=list)  # that first asked for those jobs
    notes: list[str] = field(default_factory=list)  # warnings about it

    @property
    def trials(self) -> list[Trial]:
        return [trial for trace in self.traces for trial in trace.trials]

    @property
    def doubled(self) -> list[Trial]:
        return [trial for trace in self.traces for trial in trace.doubled]


@dataclass(frozen=True)
class Tables:
    """What a folder holds, as DataFrames whose rows each name their `configuration`."""

    folder: Path
    settings: pd.DataFrame  # a row per configuration, indexed by its hash
    measured: dict[str, pd.DataFrame]  # the tables that have rows, without the settings
    configurations: dict[str, Configuration] = field(default_factory=dict)  # the trials themselves
    notes: list[str] = field(default_factory=list)  # warnings from reading the folder or the logs
    twins: list[str] = field(default_factory=list)  # configurations that differ only in their code

    def table(self, name: str) -> pd.DataFrame:
        """A table as its CSV has it, with each row's settings; empty if it has no rows."""
        if name not in self.measured:
            return pd.DataFrame()
        return self.listed(name).join(self.settings_for(name), on="configuration")

    def listed(self, name: str) -> pd.DataFrame:
        """A table's rows, with a trial that several configurations share listed once."""
        table = self.measured[name]
        return table.drop_duplicates("trial", ignore_index=True) if name == "trials" else table

    def settings_for(self, name: str) -> pd.DataFrame:
        """The configurations in a table, with the settings that they have and it lacks."""
        table = self.measured[name]
        used = self.settings.loc[table["configuration"].unique()]
        groups = {column.split(".")[0] for column in used if used[column].notna().any()}
        wanted = [c for c in used if c not in table and c.split(".")[0] in groups]
        return used[wanted]

    def only(self, keys: Collection[str]) -> Self:
        """The same, for some of the configurations."""
        if set(keys) >= set(self.settings.index):
            return self
        chosen = {name: t[t["configuration"].isin(keys)] for name, t in self.measured.items()}
        return replace(
            self,
            settings=self.settings[self.settings.index.isin(keys)],
            measured={name: table for name, table in chosen.items() if len(table)},
            configurations={key: c for key, c in self.configurations.items() if key in keys},
        )


def table_of(
    rows: Iterable[Row], counts: Sequence[str] = (), flags: Sequence[str] = ()
) -> pd.DataFrame:
    """A table whose `counts` stay whole numbers, and `flags` true or false, where some are None."""
    table = pd.DataFrame(rows)
    kinds = dict.fromkeys(counts, "Int64") | dict.fromkeys(flags, "boolean")
    return table.astype({column: kind for column, kind in kinds.items() if column in table})


def common_tables(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    """The tables that need nothing from the study."""
    trials = pd.DataFrame(_trial_rows(configuration))
    waiting = [trace.missing for trace in configuration.traces if trace.missing]
    yield "trials", trials
    yield "unfinished", pd.DataFrame({"seed": spec.seed, "size": spec.size} for spec in waiting)
    if len(trials) and (peak := bits.peak(trials[~trials["doubled"]])):
        yield "bits", pd.DataFrame([peak])


def curve_table(trials: Sequence[Trial]) -> pd.DataFrame:
    """A row for each evaluation of each trial, with every measure that is one number."""
    found = dict.fromkeys(measure for trial in trials for measure in trial.curve)
    columns: dict[str, list[Any]] = {
        "seed": [t.spec.seed for t in trials for _ in t.curve["updates"]],
        "size": [t.spec.size for t in trials for _ in t.curve["updates"]],
    }
    for measure in found:
        lists = [t.curve.get(measure) or [None] * len(t.curve["updates"]) for t in trials]
        if not any(isinstance(values[0], list) for values in lists):
            columns[measure] = [value for values in lists for value in values]
    table = pd.DataFrame(columns)
    return table.astype(dict.fromkeys(table.columns[table.dtypes == "object"], float))


def ending(trial: Trial) -> Row:
    """The columns that say how a trial ended."""
    measures = {name: trial.last(name) for name in ("updates", "epochs", "loss")}
    return {
        **place(trial),
        "outcome": trial.outcome,
        **measures,
        "exact_match": trial.last("train"),
    }


def place(trial: Trial) -> Row:
    return {"seed": trial.spec.seed, "size": trial.spec.size}


def _trial_rows(configuration: Configuration) -> Iterator[Row]:
    for doubled, trials in (False, configuration.trials), (True, configuration.doubled):
        for trial in trials:
            yield {
                **ending(trial),
                "val": trial.last("val"),
                "seen_target_share": trial.seen_target_share,
                "bits_stored": bits.bits_stored(configuration.manifest, trial),
                "seconds": trial.seconds,
                "budget": trial.budget,
                "doubled": doubled,
                "parameters": trial.parameters,
                "trial": trial.spec.name,
                **{f"protocol.{key}": trial.spec.protocol[key] for key in PER_TRIAL},
            }
