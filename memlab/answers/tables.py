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
# Too long to publish or log.
DETAILED = ("trials", "unfinished", "curves", "cells", "lr_search", "missed")


@dataclass(frozen=True)
class Configuration:
    """All the runs that a folder's jobs ask of one set of settings."""

    manifest: Manifest
    traces: list[Trace]
    jobs: list[Manifest] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # warnings about it
    # Stored trials that no run leads to, as after merging searches that went different ways.
    unused: list[Trial] = field(default_factory=list)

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
        used = self.settings.loc[table["configuration"].unique()]
        groups = {column.split(".")[0] for column in used.columns[used.notna().to_numpy().any(0)]}
        wanted = [c for c in used if c not in table and c.split(".")[0] in groups]
        return used[wanted]

    def find_trial(self, wanted: Any) -> tuple[Manifest, Trial]:
        """A trial and its job, by its name or its row of `trials`."""
        name = wanted if isinstance(wanted, str) else getattr(wanted, "trial", None)
        for configuration in self.configurations.values() if isinstance(name, str) else ():
            for trial in (t for trace in configuration.traces for t in trace.every_trial):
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
    yield "lr_search", pd.DataFrame(_tuning_rows(configuration))
    yield "recall", _recall_table(configuration.trials)
    counted = trials.query("stage == 1") if "stage" in trials else trials
    if len(counted) and (peak := peak_bits(counted[counted["used"] & ~counted["doubled"]])):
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


def final_table(curves: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Returns one configuration's rows of `final`: each run's first and last value of a measure."""
    run = ["size", "seed"]
    last = curves.loc[curves.groupby(run)["updates"].idxmax()].set_index(run)
    before = curves[curves["updates"] == 0].set_index(run)[measure].reindex(last.index)
    columns = {"measure": measure, "before": before, "value": last[measure]}
    return pd.DataFrame(columns | {"updates": last["updates"]}).reset_index()


def curve_panels(results: Tables) -> Iterator[Panel]:
    """A panel of accuracies for each trial, and one for each of its metrics."""
    for trial in (trial for each in results.configurations.values() for trial in each.trials):
        size, seed = trial.spec.size, trial.spec.seed
        series, title = f"size_{size}/seed_{seed}", f"Exact match, N = {size}, seed {seed}"
        lines = tuple(f"{series}/{split}" for split in SPLITS if split in trial.curve)
        yield Panel("Accuracy", title, f"{series}/updates", lines)
        for name in (c for metric in trial.metrics.values() for c in metric["columns"]):
            title = f"{name}, N = {size}, seed {seed}"
            yield Panel(name, title, f"{series}/updates", (f"{series}/{name}",))


def ending(trial: Trial) -> Row:
    """The columns that say how a trial ended."""
    measures = {name: trial.last(name) for name in ("updates", "epochs", "loss")}
    return {
        **seed_and_size(trial),
        "outcome": trial.outcome,
        **measures,
        "exact_match": trial.last("train"),
    }


def seed_and_size(trial: Trial) -> Row:
    return {"seed": trial.spec.seed, "size": trial.spec.size}


def _trial_rows(configuration: Configuration) -> Iterator[Row]:
    repeated = configuration.doubled
    starts = [trial for trace in configuration.traces for trial in trace.first_stages]
    for trials in starts, configuration.trials, repeated, configuration.unused:
        for trial in trials:
            stage = {"stage": 2 if trial.spec.second_stage else 1}
            yield {
                **ending(trial),
                "val": trial.last("val"),
                "seen_target_share": trial.seen_target_share,
                "bits_stored": bits_stored(configuration.manifest, trial),
                "seconds": trial.seconds,
                "budget": trial.budget,
                "doubled": trials is repeated,
                "parameters": trial.parameters,
                "trial": trial.spec.name,
                **{f"protocol.{key}": trial.spec.protocol[key] for key in PER_TRIAL},
                "used": trials is not configuration.unused,
                "bits_raw": bits_raw(configuration.manifest, trial),
                **_base_columns(trial),
                **(stage if configuration.manifest.has_two_stages else {}),
            }


def _base_columns(trial: Trial) -> Row:
    """What a pretrained model knew of a trial's examples beforehand, and the bits gained since."""
    if not (base := trial.final.get("base")):
        return {}
    length = trial.final["code_length"]
    gained = None if length is None else base["code_length"] - length
    columns = {f"base_{name}": base[name] for name in ("exact_match", "known", "code_length")}
    return columns | {"bits_gained": gained}


def _tuning_rows(configuration: Configuration) -> Iterator[Row]:
    """The trials of the search for a learning rate, which a configuration's runs share."""
    traces = configuration.traces
    tried = {trial.spec.name: trial for trace in traces for trial in trace.tuning}
    chosen = {
        trial.spec.name
        for trace in traces
        for trial in trace.tuning
        if trace.trials and trial.spec.protocol["lr"] == trace.trials[0].spec.protocol["lr"]
    }
    for name, trial in tried.items():
        rate = {"protocol.lr": trial.spec.protocol["lr"], "chosen": name in chosen}
        yield ending(trial) | {"seconds": trial.seconds, **rate, "val": trial.last("val")}


def _recall_table(trials: Sequence[Trial]) -> pd.DataFrame:
    """The share recalled of the examples of each group that were seen equally often.

    It pools the seeds that trained equally long. Only uneven frequencies give these counts.
    """
    counts = pd.DataFrame(
        {"size": trial.spec.size, "updates": trial.last("updates"), "count": None, **own}
        for trial in trials
        for own in trial.final.get("recall", ())
    )
    if counts.empty:
        return counts
    counts = counts.astype({"count": float})
    totals = counts.groupby(["size", "updates", "frequency", "group"], as_index=False).agg(
        {
            "from": "min",
            "to": "max",
            "examples": "sum",
            "draws": "sum",
            "recalled": "sum",
            "count": "min",
        }
    )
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
    """The size at which a configuration's trials store most on average, and the most raw bits."""
    bits = trials[["bits_stored", "bits_raw"]].astype(float)
    by_size, parameters = bits.groupby(trials["size"]).mean(), trials["parameters"].max()
    if by_size.isna().all(axis=None):
        return None
    raw, stored = {"peak_bits_raw": by_size["bits_raw"].max()}, by_size["bits_stored"]
    if bits["bits_stored"].isna().any():
        return peak_columns(None, math.nan, parameters, lower_bound=True) | raw
    size = stored.idxmax()
    return peak_columns(size, stored.max(), parameters, size == stored.index.max()) | raw


def peak_columns(size: int | None, bits: float, parameters: int, lower_bound: bool) -> Row:
    """A row of `bits`. It is a lower bound if a size that was not tried may store more."""
    return {
        "peak_size": size,
        "peak_bits": bits,
        "peak_bits_per_parameter": bits / parameters,
        "parameters": parameters,
        "lower_bound": lower_bound,
    }
