"""Reads a results folder into tables. Only JSON is parsed: no code that the folder names runs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype

from memlab.answers.labels import SAVED_FROM_MEMORY, solved_by_budget
from memlab.answers.tables import Configuration, common_tables, curve_table
from memlab.errors import StoreError
from memlab.report.results import Results
from memlab.report.studies import Reporter
from memlab.store import ledger
from memlab.store.files import Store
from memlab.store.trial import Manifest, Trace
from memlab.study import Study
from memlab.tasks.base import Task
from memlab.training.components import built_in
from memlab.training.protocol import Protocol
from memlab.training.rules import TrialRules

# Counts that may be missing, which pandas would otherwise turn into floats.
COUNTS = ("parameters", "protocol.max_epochs", "protocol.max_updates")


def open_folder(out: str | Path) -> Store:
    """The store of an existing results folder, for reading."""
    folder = Path(out).expanduser()
    if not folder.exists():
        raise StoreError(f"{out}: no such folder")
    if not any(folder.glob("jobs/*.json")):
        raise StoreError(
            f"{out}: is not a sweep's results folder (it has no jobs/ with files inside)"
            + ("; its sweep's command makes them again" if (folder / "trials").is_dir() else "")
        )
    return Store(folder)


def damaged_job(path: Path) -> str:
    """What to tell the user of a job's file that cannot be read."""
    return (
        f"{path} is damaged, so the tables would lack its job. Its trials are safe: run its "
        "sweep's command again to mend it, or delete the file to leave the job out."
    )


def read_results(store: Store, running: Mapping[str, TrialRules] | None = None) -> Results:
    """Every table of a folder, with the comparisons. `running` is as for `read_studies`."""
    return read_studies(store, running).with_comparisons(store.baselines())


def read_studies(
    store: Store, running: Mapping[str, TrialRules] | None = None, only: Sequence[Manifest] = ()
) -> Results:
    """Every table but the comparisons, of all the folder's jobs or `only` of some.

    `running` holds the studies of the current command, by configuration. A user's own study is
    known in no other way, so without it only its trials are listed.
    """
    manifests, damaged = (only, []) if only else store.manifests()
    jobs: dict[str, list[tuple[Manifest, list[Trace]]]] = defaultdict(list)
    for job, traces in ledger.read(store, sorted(manifests, key=_order)):
        jobs[job.configuration].append((job, traces))
    configurations = {key: _configuration(its_jobs, store) for key, its_jobs in jobs.items()}
    if not only:
        _add_unused(configurations.values(), store)

    reporters = {}
    parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for key, configuration in configurations.items():
        reporters[key] = reporter = Reporter.of(configuration.manifest, (running or {}).get(key))
        if not reporter.is_known:
            configuration.notes.append(
                f"The study {reporter.target} is not memlab's own, so only its trials "
                "are listed. Its sweep's command gives its tables and findings."
            )
        for name, table in _tables(configuration, reporter):
            parts[name].append(table.assign(configuration=key))
    settings = _settings(configurations)
    settings.attrs["names"] = store.names()
    results = Results(
        store.folder,
        settings,
        {name: _joined(tables) for name, tables in parts.items()},
        configurations,
        notes=[damaged_job(path) for path in damaged],
        earlier_versions=_earlier_versions(settings, store),
        studies=reporters,
    )
    for reporter, part in results.by_study():
        for name, table in reporter.study.joint_tables(part):
            if len(table):
                results.measured[name] = _joined([results.measured.get(name), table])
    return results


def _configuration(read: Sequence[tuple[Manifest, list[Trace]]], store: Store) -> Configuration:
    """Joins the jobs of one configuration, each given with its runs, into a `Configuration`."""
    jobs = [job for job, _ in read]
    stated = sorted({job.bits_per_example for job in jobs if job.bits_per_example})
    first = replace(
        max(jobs, key=lambda job: (bool(job.choices), job.study != "custom")),
        bits_per_example=min(stated, default=None),
        supply=max(job.supply or 0 for job in jobs) or None,
        largest_size=max(job.largest_size or 0 for job in jobs) or None,
        shape=next((job.shape for job in jobs if job.shape), None),
        max_seeds=max(job.max_seeds or 0 for job in jobs) or None,
    )
    notes = list(dict.fromkeys(note for job in jobs for note in job.notes))
    if len(stated) > 1:
        notes.append(
            f"Jobs state different entropies for one task; bits use the least, {stated[0]}."
        )
    runs = {trace.run: trace for _, traces in read for trace in traces}
    traces = [runs[run] for run in sorted(runs, key=lambda run: (run.size or 0, run.seed))]
    return Configuration(
        first, traces, list(jobs), notes + _mixed_metrics(traces), folder=store.folder
    )


def _add_unused(configurations: Collection[Configuration], store: Store) -> None:
    """Lists each stored trial that no run leads to with a configuration that has its recipe."""
    used = {t.spec.name for c in configurations for trace in c.traces for t in trace.every_trial}
    left = sorted(store.every_trial(besides=used), key=lambda t: (t.spec.size, t.spec.seed))
    for configuration in configurations:
        configuration.unused.extend(filter(configuration.manifest.could_give, left))
        left = [trial for trial in left if trial not in configuration.unused]


def _earlier_versions(settings: pd.DataFrame, store: Store) -> list[str]:
    """Returns the configurations that the same settings replaced, after data or code was edited.

    A folder of an earlier format has no record of its commands' order, so its files' times tell.
    """
    versions = settings.drop(columns="sweep", errors="ignore").astype(str)
    versions = versions.replace(SAVED_FROM_MEMORY, "", regex=True)  # its name holds its content
    content = versions.get("task.content", pd.Series("", versions.index))
    follow_from_the_data = ["task.content", "study.max_size"]
    if "model.budget" in settings and settings["model.budget"].notna().all():
        follow_from_the_data += solved_by_budget(settings)
    chosen = versions.drop(columns=follow_from_the_data, errors="ignore")
    latest = store.latest_configurations()

    def last_asked(key: str) -> tuple[int, float]:
        paths = store.folder.glob(f"jobs/{key}-*.json")
        written = max((path.stat().st_mtime for path in paths), default=0)
        return latest.index(key) if key in latest else -1, written

    keys = sorted(chosen.index[chosen.duplicated(keep=False)], key=last_asked)
    return [
        key
        for place, key in enumerate(keys)
        if any(
            versions.loc[key].equals(versions.loc[later])
            or (chosen.loc[key].equals(chosen.loc[later]) and content[key] != content[later])
            for later in keys[place + 1 :]
        )
    ]


def _mixed_metrics(traces: Iterable[Trace]) -> list[str]:
    """Returns a warning for each metric whose code differs between a configuration's trials."""
    sources = defaultdict(set)
    for trial in (trial for trace in traces for trial in trace.trials):
        for name, metric in trial.metrics.items():
            sources[name].add(metric["source"])
    return [
        f"The metric {name} was edited between trials; ask for it at every seed and size again."
        for name in sources
        if len(sources[name]) > 1
    ]


def _order(manifest: Manifest) -> list[Any]:
    """A sort key for jobs, as in the papers' tables: study, task, model, budget, depth, heads."""
    settings = manifest.settings
    family = "model.budget" if settings.get("model.budget") else "model.hidden_size"
    keys = ("study", "task", "model", family, "model.num_layers", "model.num_heads")
    values = [*(settings.get(key) for key in keys), *settings.values()]
    sortable = [(v, "") if isinstance(v, int | float) else (-1, str(v)) for v in values]
    return [sortable, manifest.sweep is None, manifest.name]


def _tables(configuration: Configuration, reporter: Reporter) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yields each table in which a configuration has rows, by name."""
    tables = dict(common_tables(configuration)) | dict(reporter.study.tables(configuration))
    if reporter.home == "custom" and configuration.trials:
        tables.setdefault("curves", curve_table(configuration.trials))
    supply = configuration.manifest.supply
    for name, table in tables.items():
        if supply and "size" in table:
            table = table.assign(size_share=table["size"] / supply)
        if len(table):
            yield name, table


def _settings(configurations: Mapping[str, Configuration]) -> pd.DataFrame:
    """Returns a table of every setting, with a row for each configuration."""
    manifests = [configuration.manifest for configuration in configurations.values()]
    rows = [{"sweep": job.sweep, **job.settings, **_later_settings(job)} for job in manifests]
    given = pd.DataFrame(rows, index=list(configurations), dtype=object)
    columns = {column: pd.array([*map(_cell, values)]) for column, values in given.items()}
    return pd.DataFrame(columns, index=given.index)


def _cell(value: Any) -> Any:
    """Returns a setting's value for a table: a list as text, and text without stray bytes."""
    return str(value).encode(errors="replace").decode() if isinstance(value, list | str) else value


def _later_settings(manifest: Manifest) -> dict[str, Any]:
    """The settings that were added after a job was stored, each at its old value."""
    task = built_in("task").get(manifest.recipe["task"]["name"], Task)
    study = built_in("study").get(manifest.study, Study)
    later = {
        f"{group}.{field.name}": field.default
        for group, kind in (("task", task), ("protocol", Protocol), ("study", study))
        for field in fields(kind)
        if "omitted_at" in field.metadata and field.name != "optimizer"
    }
    return {key: value for key, value in later.items() if key not in manifest.settings}


def _joined(parts: list[pd.DataFrame | None]) -> pd.DataFrame:
    """Joins several configurations' rows of one table, and gives each column one type."""
    table = pd.concat(parts, ignore_index=True)
    mixed = table.columns[table.dtypes == "object"]
    numbers = ("empty", "integer", "floating", "mixed-integer-float")
    kinds = {column: "float" for column in mixed if infer_dtype(table[column]) in numbers}
    kinds |= {column: "Int64" for column in COUNTS if column in table}
    return table.astype(kinds)[[*table.columns.drop("configuration"), "configuration"]]
