"""A results folder read into tables. Only JSON is parsed: no code from the folder runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from memlab import published
from memlab.analysis import bits, limits, summaries
from memlab.errors import StoreError
from memlab.results import tables
from memlab.results.manifest import Manifest
from memlab.results.store import Store
from memlab.results.tables import Configuration
from memlab.studies.capacity import CapacityStudy
from memlab.studies.threshold import ThresholdStudy

TABLES = (
    *("trials", "unfinished", "thresholds", "threshold_summary", "curves", "crossings", "cells"),
    *("crossing_summary", "sweet_spot", "train_speedup", "gap"),
    *("capacity", "bits", "scaling", "lr_search"),
)
# Counts that may be missing, which pandas would otherwise turn into floats.
COUNTS = (
    *("threshold", "first_failure", "threshold_doubled", "parameters"),
    *("protocol.max_epochs", "protocol.max_updates"),
    *("critical_size", "sweet_spot", "from_size", "to_size"),
)


@dataclass(frozen=True)
class Results:
    """Each name in `TABLES` is an attribute: a DataFrame with the same columns as its CSV."""

    folder: Path
    settings: pd.DataFrame  # a row per configuration, indexed by its hash
    measured: dict[str, pd.DataFrame]  # the tables that have rows, without the settings
    configurations: dict[str, Configuration] = field(default_factory=dict)  # the trials themselves

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name not in TABLES:
            raise AttributeError(f"no table named {name}; choose from {', '.join(TABLES)}")
        if name not in self.measured:
            return pd.DataFrame()
        return self.listed(name).join(self.settings_for(name), on="configuration")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *TABLES]

    def __repr__(self) -> str:
        return f"Results({str(self.folder)!r}, tables: {', '.join(self.measured)})"

    def listed(self, name: str) -> pd.DataFrame:
        """Configurations that differ only in their study share trials, which are listed once."""
        table = self.measured[name]
        return table.drop_duplicates("trial", ignore_index=True) if name == "trials" else table

    def settings_for(self, name: str) -> pd.DataFrame:
        """The configurations in a table, with the settings that they have and it lacks."""
        table = self.measured[name]
        used = self.settings.loc[table["configuration"].unique()]
        groups = {column.split(".")[0] for column in used if used[column].notna().any()}
        wanted = [c for c in used if c not in table and c.split(".")[0] in groups]
        return used[wanted]


def open_folder(out: str | Path) -> Store:
    folder = Path(out).expanduser()
    if not folder.exists():
        raise StoreError(f"{out}: no such folder")
    if not (folder / "jobs").is_dir():
        raise StoreError(f"{out}: is not a sweep's results folder (it has no jobs/ inside)")
    return Store(folder)


def read_results(store: Store) -> Results:
    configurations = read_configurations(store)
    parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for key, configuration in configurations.items():
        for name, table in _tables(configuration):
            if len(table):
                parts[name].append(table.assign(configuration=key))
    measured = {name: _joined(parts[name]) for name in TABLES if name in parts}

    rows = [{"sweep": c.manifest.sweep, **c.manifest.settings} for c in configurations.values()]
    settings = pd.DataFrame(rows, index=list(configurations), dtype=object)
    for column in settings:
        values = [str(v) if isinstance(v, list) else v for v in settings[column]]
        settings[column] = pd.array(values)
    if "capacity" in measured:
        laws = pd.DataFrame(
            limits.scaling_rows(
                measured["capacity"], measured.get("bits"), settings, configurations
            )
        )
        measured |= {"scaling": _joined([laws])} if len(laws) else {}
    return Results(store.folder, settings, measured, configurations)


def read_configurations(store: Store) -> dict[str, Configuration]:
    jobs: dict[str, list[Manifest]] = defaultdict(list)
    for manifest in sorted(store.manifests(), key=_order):
        jobs[manifest.configuration].append(manifest)
    configurations = {}
    for key, (first, *others) in jobs.items():
        runs = {run for manifest in (first, *others) for run in manifest.runs}
        ordered = sorted(runs, key=lambda run: (run.size, run.seed))
        traces = [first.trace(run, store.find) for run in ordered]
        commands = sorted({job.command for job in (first, *others) if job.command})
        configurations[key] = Configuration(first, traces, commands)
    return configurations


def _order(manifest: Manifest) -> list[Any]:
    """As the papers' tables: by study, task and model, then budget, depth and heads."""
    settings = manifest.settings
    family = "model.budget" if settings.get("model.budget") else "model.hidden_size"
    keys = ("study", "task", "model", family, "model.num_layers", "model.num_heads")
    values = [*(settings.get(key) for key in keys), *settings.values()]
    sortable = [(v, "") if isinstance(v, int | float) else (-1, str(v)) for v in values]
    return [sortable, manifest.sweep is None, manifest.name]


def _tables(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    recipe = configuration.manifest.recipe
    trials = pd.DataFrame(tables.trial_rows(configuration))
    waiting = list(tables.unfinished_rows(configuration))
    yield "trials", trials
    yield "unfinished", pd.DataFrame(waiting)
    yield "lr_search", pd.DataFrame(tables.rate_search_rows(configuration))
    if len(trials) and (peak := bits.peak(trials[~trials["doubled"]])):
        yield "bits", pd.DataFrame([peak])

    study = configuration.manifest.study
    if isinstance(study, CapacityStudy):
        yield "capacity", pd.DataFrame([limits.capacity_row(configuration)])
    elif isinstance(study, ThresholdStudy):
        thresholds = pd.DataFrame(limits.threshold_rows(configuration))
        summary = summaries.threshold_summary(thresholds, published.threshold(recipe))
        yield "thresholds", thresholds
        yield "threshold_summary", pd.DataFrame([summary | limits.threshold_causes(thresholds)])
    elif len(trials):
        curves = tables.curve_table(configuration.trials)
        crossings = pd.DataFrame(tables.crossing_rows(configuration))
        runs = summaries.with_budgets(crossings, trials)
        by_size = Counter(row["size"] for row in waiting)
        yield "curves", curves
        yield "crossings", crossings
        yield "cells", pd.DataFrame(tables.cell_rows(configuration))
        yield from summaries.crossing_tables(runs, by_size, published.crossings(recipe)).items()
        if "gap" in curves:
            yield "gap", summaries.gap_summary(crossings, curves)


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(parts, ignore_index=True)
    kinds = {column: "Int64" for column in COUNTS if column in table}
    kinds |= {column: "boolean" for column in ("lower_bound", "budget_limited") if column in table}
    numbers = table.drop(columns=list(kinds)).select_dtypes(object, exclude="string")
    kinds |= {c: "float" for c in numbers if not isinstance(numbers[c].iloc[0], str)}
    return table.astype(kinds)[[*table.columns.drop("configuration"), "configuration"]]
