"""A folder's tables, and those that any study has: trials, curves, bits, recall and rates."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from memlab.answers.information import bits_raw, bits_stored
from memlab.answers.statements import Panel
from memlab.errors import SettingError
from memlab.measure import Measure, accuracy
from memlab.store.trial import PER_TRIAL, SPLITS, Command, Manifest, Trace, Trial

Row = dict[str, Any]
COMMON_TABLES = ("trials", "unfinished", "curves", "bits", "lr_search", "recall")
BUDGET_SETTINGS = ("protocol.max_updates", "protocol.max_epochs")
COMPARED = ("effects", "comparisons")
# Too long to publish or log, or full of the user's own text.
DETAILED = {"trials", "unfinished", "curves", "cells", "lr_search", "missed"}
DETAILED |= {"memorization", "membership_blocks", "roc"}


@dataclass(frozen=True)
class Configuration:
    """All the runs that a folder's jobs ask of one set of settings."""

    manifest: Manifest
    traces: list[Trace]
    jobs: list[Manifest] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # warnings about it
    # Stored trials that no run leads to, as after merging searches that went different ways.
    unused: list[Trial] = field(default_factory=list)
    folder: Path | None = None  # the results folder, which has its trials' example scores

    @property
    def commands(self) -> list[Command]:
        """The commands that first asked for its jobs."""
        return list({job.command.text(): job.command for job in self.jobs if job.command}.values())

    @property
    def is_sequential(self) -> bool:
        """Whether seeds were added by looking at the results, which intervals must allow for."""
        return bool(self.manifest.max_seeds) or self.manifest.in_rounds

    @property
    def trials(self) -> list[Trial]:
        """Its finished trials, without those that tried learning rates or had twice the budget."""
        return [trial for trace in self.traces for trial in trace.trials]

    @property
    def doubled(self) -> list[Trial]:
        """The trials of the searches that were repeated with twice the budget."""
        return [trial for trace in self.traces for trial in trace.doubled]


@dataclass(frozen=True)
class Tables:
    """What a folder holds, as DataFrames whose rows each name their `configuration`."""

    folder: Path
    settings: pd.DataFrame  # a row per configuration, indexed by its hash
    measured: dict[str, pd.DataFrame]  # the tables that have rows, without the settings
    configurations: dict[str, Configuration] = field(default_factory=dict)  # the trials themselves
    notes: list[str] = field(default_factory=list)  # warnings from reading the folder or the logs
    # Configurations that were run again after the user's data or code had changed.
    earlier_versions: list[str] = field(default_factory=list)
    home: Path | None = None  # the folder that has its trials, if that is not `folder`

    @cached_property
    def declarations(self) -> dict[str, Measure]:
        """The declaration of each measure of the curves, by its name."""
        if not self.configurations:  # another trainer's logs, which have only these
            return {split: accuracy(split, None) for split in ("train", "val")}
        trials = (trial for c in self.configurations.values() for trial in c.trials)
        return {name: measure for trial in trials for name, measure in trial.measures.items()}

    def declaration(self, name: str, configuration: str = "", size: Any = None) -> Measure:
        """Returns a column's declaration: a plain number, if it has none.

        Given a configuration and a size, it has the count of the examples that were scored there.
        """
        trials = (
            self.configurations[configuration].trials
            if configuration in self.configurations
            else []
        )
        for trial in trials:
            if trial.spec.size == size and name in trial.measures:
                return trial.measures[name]
        return self.declarations.get(name) or Measure(name)

    def table(self, name: str) -> pd.DataFrame:
        """A table as its CSV has it, with each row's settings; empty if it has no rows."""
        if name not in self.measured:
            return pd.DataFrame()
        if "configuration" not in self.measured[name]:  # its rows are averages over several
            return self.measured[name].copy()
        return self.without_repeats(name).join(self.settings_for(name), on="configuration")

    def without_repeats(self, name: str) -> pd.DataFrame:
        """A table's rows, with a trial that several configurations share listed once."""
        table = self.measured[name]
        return table.drop_duplicates("trial", ignore_index=True) if name == "trials" else table

    def settings_for(self, name: str) -> pd.DataFrame:
        """The settings columns to join to a table, with a row for each of its configurations."""
        table = self.measured[name]
        settings = self.settings.loc[table["configuration"].unique()]
        with_values = settings.columns[settings.notna().to_numpy().any(0)]
        groups = {column.split(".")[0] for column in with_values}
        return settings[[c for c in settings if c not in table and c.split(".")[0] in groups]]

    def find_trial(self, wanted: Any) -> tuple[Manifest, Trial]:
        """Returns a trial's job and the trial, given its name or its row of `trials`."""
        name = wanted if isinstance(wanted, str) else getattr(wanted, "trial", None)
        if isinstance(name, str):
            for configuration in self.configurations.values():
                for trace in configuration.traces:
                    for trial in trace.every_trial:
                        if trial.spec.name == name:
                            return configuration.manifest, trial
        raise SettingError("trial: give one row of `trials`, or the name in its `trial` column")

    def only(self, keys: Collection[str]) -> Self:
        """These tables cut down to some configurations, without the comparisons between them."""
        if set(keys) >= set(self.settings.index):
            return self
        tables = {name: t for name, t in self.measured.items() if name not in COMPARED}
        chosen = {name: table[table["configuration"].isin(keys)] for name, table in tables.items()}
        return replace(
            self,
            settings=self.settings[self.settings.index.isin(keys)],
            measured={name: table for name, table in chosen.items() if len(table)},
            configurations={key: c for key, c in self.configurations.items() if key in keys},
        )


def table_of(
    rows: Iterable[Row], counts: Sequence[str] = (), flags: Sequence[str] = ()
) -> pd.DataFrame:
    """Makes a table whose `counts` stay whole, and `flags` true or false, where some are None."""
    table = pd.DataFrame(rows)
    kinds = dict.fromkeys(counts, "Int64") | dict.fromkeys(flags, "boolean")
    return table.astype({column: kind for column, kind in kinds.items() if column in table})


def common_tables(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yields one configuration's rows of the tables that need nothing from its study, by name."""
    trials = pd.DataFrame(_trial_rows(configuration))
    waiting = [trace.missing for trace in configuration.traces if trace.missing]
    yield "trials", trials
    yield "unfinished", pd.DataFrame({"seed": spec.seed, "size": spec.size} for spec in waiting)
    yield "lr_search", pd.DataFrame(_tuning_rows(configuration))
    yield "recall", _recall_table(configuration.trials)
    if "stage" in trials:
        trials = trials.query("stage == 1")
    if len(trials) and (peak := peak_bits(trials[trials["used"] & ~trials["doubled"]])):
        yield "bits", pd.DataFrame([peak])


def curve_table(trials: Sequence[Trial]) -> pd.DataFrame:
    """Returns a row for each evaluation of each trial, with every column that holds one number."""
    columns: dict[str, list[Any]] = {
        "seed": [trial.spec.seed for trial in trials for _ in trial.curve["updates"]],
        "size": [trial.spec.size for trial in trials for _ in trial.curve["updates"]],
    }
    for name in dict.fromkeys(name for trial in trials for name in trial.curve):
        by_trial = [t.curve.get(name) or [None] * len(t.curve["updates"]) for t in trials]
        if not any(isinstance(values[0], list) for values in by_trial):
            columns[name] = [value for values in by_trial for value in values]
    table = pd.DataFrame(columns)
    return table.astype(dict.fromkeys(table.columns[table.dtypes == "object"], float))


def final_table(curves: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Returns one configuration's rows of `final`: each run's first and last value of a measure."""
    run = ["size", "seed"]
    last = curves.loc[curves.groupby(run)["updates"].idxmax()].set_index(run)
    before = curves[curves["updates"] == 0].set_index(run)[measure].reindex(last.index)
    columns = {"measure": measure, "before": before, "value": last[measure]}
    return pd.DataFrame(columns | {"updates": last["updates"]}).reset_index()


def curve_panels(results: Tables) -> Iterator[Panel]:
    """Yields a W&B panel of accuracies for each trial, and one for each of its metrics."""
    for configuration in results.configurations.values():
        for trial in configuration.trials:
            size, seed = trial.spec.size, trial.spec.seed
            series, run = f"size_{size}/seed_{seed}", f"N = {size}, seed {seed}"
            x = f"{series}/updates"
            lines = tuple(f"{series}/{split}" for split in SPLITS if split in trial.curve)
            yield Panel("Accuracy", f"Exact match, {run}", x, lines)
            for metric in trial.metrics.values():
                for name in metric["columns"]:
                    yield Panel(name, f"{name}, {run}", x, (f"{series}/{name}",))


def ending(trial: Trial) -> Row:
    """Returns the columns that say how a trial ended."""
    return {
        **seed_and_size(trial),
        "outcome": trial.outcome,
        "updates": trial.last("updates"),
        "epochs": trial.last("epochs"),
        "loss": trial.last("loss"),
        "exact_match": trial.last("train"),
    }


def seed_and_size(trial: Trial) -> Row:
    """Returns the columns that tell a configuration's trials apart."""
    return {"seed": trial.spec.seed, "size": trial.spec.size}


def _trial_rows(configuration: Configuration) -> Iterator[Row]:
    """Yields a row of `trials` for each trial, but for those that only tried a learning rate."""
    job = configuration.manifest
    first_stages = [trial for trace in configuration.traces for trial in trace.first_stages]
    for trial in first_stages + configuration.trials:
        yield _trial_row(job, trial)
    for trial in configuration.doubled:
        yield _trial_row(job, trial) | {"doubled": True}
    for trial in configuration.unused:
        yield _trial_row(job, trial) | {"used": False}


def _trial_row(job: Manifest, trial: Trial) -> Row:
    """Returns an ordinary trial's row of `trials`."""
    row = {
        **ending(trial),
        "val": trial.last("val"),
        "seen_target_share": trial.seen_target_share,
        "bits_stored": bits_stored(job, trial),
        "seconds": trial.seconds,
        "budget": trial.budget,
        "doubled": False,
        "parameters": trial.parameters,
        "trial": trial.spec.name,
        **{f"protocol.{key}": trial.spec.protocol[key] for key in PER_TRIAL},
        "used": True,
        "bits_raw": bits_raw(job, trial),
        **_base_columns(trial),
    }
    if job.has_two_stages:
        row["stage"] = 2 if trial.spec.second_stage else 1
    return row


def _base_columns(trial: Trial) -> Row:
    """Returns what a pretrained model knew of a trial's examples, and the bits gained since."""
    base = trial.final.get("base")
    if not base:
        return {}
    length = trial.final["code_length"]
    gained = None if length is None else base["code_length"] - length
    columns = {f"base_{name}": base[name] for name in ("exact_match", "known", "code_length")}
    return columns | {"bits_gained": gained}


def _tuning_rows(configuration: Configuration) -> Iterator[Row]:
    """Yields the trials of the search for a learning rate, which a configuration's runs share."""
    tried, chosen = {}, set()
    for trace in configuration.traces:
        for trial in trace.tuning:
            tried[trial.spec.name] = trial
            if trace.trials and trial.spec.protocol["lr"] == trace.trials[0].spec.protocol["lr"]:
                chosen.add(trial.spec.name)
    for name, trial in tried.items():
        yield ending(trial) | {
            "seconds": trial.seconds,
            "protocol.lr": trial.spec.protocol["lr"],
            "chosen": name in chosen,
            "val": trial.last("val"),
        }


def _recall_table(trials: Sequence[Trial]) -> pd.DataFrame:
    """Returns the share recalled of the examples of each group that were seen equally often.

    It pools the seeds that trained equally long. Only uneven frequencies give these counts.
    """
    bands = pd.DataFrame(
        {"size": trial.spec.size, "updates": trial.last("updates"), "count": None, **band}
        for trial in trials
        for band in trial.final.get("recall", ())
    )
    if bands.empty:
        return bands
    alike = bands.astype({"count": float}).groupby(["size", "updates", "frequency", "group"])
    sums = dict.fromkeys(("examples", "draws", "recalled"), "sum")
    totals = alike.agg({"from": "min", "to": "max", "count": "min", **sums}).reset_index()
    return pd.DataFrame(
        {
            "size": totals["size"],
            "times_seen_from": totals["from"],
            "times_seen_to": totals["to"],
            "times_seen": totals["draws"] / totals["examples"],
            "examples": totals["examples"],
            "exact_match": totals["recalled"] / totals["examples"],
            "group": totals["group"],
            "updates": totals["updates"],
            "count": totals["count"].astype("Int64"),
        }
    )


def peak_bits(trials: pd.DataFrame) -> Row | None:
    """Returns a row of `bits`: the size at which these rows of `trials` store most on average.

    It is None if no trial has bits, as on a task whose entropy is unknown.
    """
    bits = trials[["bits_stored", "bits_raw"]].astype(float)
    by_size = bits.groupby(trials["size"]).mean()
    if by_size.isna().all(axis=None):
        return None
    parameters, stored = trials["parameters"].max(), by_size["bits_stored"]
    if bits["bits_stored"].isna().any():
        row = peak_columns(None, math.nan, parameters, lower_bound=True)
    else:
        size = stored.idxmax()
        row = peak_columns(size, stored.max(), parameters, lower_bound=size == stored.index.max())
    return row | {"peak_bits_raw": by_size["bits_raw"].max()}


def peak_columns(size: int | None, bits: float, parameters: int, lower_bound: bool) -> Row:
    """Returns a row of `bits`. It is a lower bound if a size that was not tried may store more."""
    return {
        "peak_size": size,
        "peak_bits": bits,
        "peak_bits_per_parameter": bits / parameters,
        "parameters": parameters,
        "lower_bound": lower_bound,
    }
