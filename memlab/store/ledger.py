"""The ledger: which trials each run asked for, and what for.

A run's record is written while it trains. So reading a folder follows no search's rule, and a rule
may change without reopening the runs that it has finished.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from memlab.store import migrations
from memlab.store.files import Store
from memlab.store.trial import (
    PER_TRIAL,
    Finder,
    Manifest,
    Run,
    Trace,
    Trial,
    TrialSpec,
    remembering,
)

# Each role, with the list of a `Trace` that holds its trials. They are asked for in this order.
ROLES = {"tuning": "tuning", "first_stage": "first_stages", "probe": "trials", "doubled": "doubled"}
Record = dict[str, Any]


def advance(
    store: Store, job: Manifest, run: Run, find: Finder, rule: Callable[[], Trace]
) -> Trace:
    """How far a run has come: as recorded if it was finished, and otherwise as `rule` says now.

    A store that is opened for writing records what the rule has asked for.
    """
    record = store.record(_path(store, job, run))
    if record and not record["next"] and (trace := _follow(record, job, run, find)):
        return trace
    trace = rule()
    if store.repair and trace.every_trial and record != _record(trace):
        store.write_record(_path(store, job, run), _record(trace), durable=False)
    return trace


def read(store: Store, jobs: Sequence[Manifest]) -> Iterator[tuple[Manifest, list[Trace]]]:
    """Yields each job with its runs. Any that have no record are worked out from their trials."""
    find = remembering(store.find)
    stored_trials = functools.cache(lambda: list(store.every_trial()))

    @functools.cache
    def trials_of(job_number: int) -> list[Trial]:
        return [trial for trial in stored_trials() if jobs[job_number].could_give(trial)]

    @functools.cache
    def trace(job_number: int, run: Run) -> Trace:
        job = jobs[job_number]
        record = store.record(_path(store, job, run))
        recorded = record and _follow(record, job, run, find)
        return recorded or migrations.trace_of(job, run, trials_of(job_number))

    # Jobs of one configuration share their runs. One that has a ledger knows most about them.
    owners = {job.configuration: number for number, job in enumerate(jobs)}
    owners |= {job.configuration: n for n, job in enumerate(jobs) if job.asked is not None}
    for job in jobs:
        owner = owners[job.configuration]
        if job.asked is None and job.study != "custom":
            job = migrations.with_runs(job, trials_of(owner))
        if job.asked is None and jobs[owner].asked is None:  # only the user's code knows its runs
            trials = sorted(trials_of(owner), key=lambda trial: (trial.spec.size, trial.spec.seed))
            yield job, [Trace(Run(t.spec.seed, t.spec.size), [t], None) for t in trials]
        else:
            yield job, [trace(owner, run) for run in job.runs]


def upgrade(store: Store) -> None:
    """Writes a ledger for the jobs of earlier formats, before anything is added to their folder."""
    older = {path: job for path, job in store.jobs()[0].items() if job.asked is None}
    older = {path: job for path, job in older.items() if job.study != "custom"}
    for path, (job, traces) in zip(older, read(store, [*older.values()]), strict=True):
        _adopt(store, job, traces)
        if path.stem != job.name:
            path.unlink(missing_ok=True)


def merge(store: Store, other: Store) -> None:
    """Copies in the other folder's jobs and runs, and the trials that this one lacks."""
    upgrade(store)
    store.copy_trials(other)
    present = {job.name: job for job in store.manifests()[0]}
    for job, traces in read(other, other.manifests()[0]):
        further = max(present.get(job.name, job), job, key=lambda version: len(version.runs))
        _adopt(store, further, traces)
    store.add_names(other.names() | store.names())
    store.mark_as_latest(other.latest_configurations() + store.latest_configurations())


def _adopt(store: Store, job: Manifest, traces: Sequence[Trace]) -> None:
    """Stores a job, and records each of its runs unless the ledger already takes it as far."""
    for trace in traces:
        if job.asked is None or not trace.every_trial:
            continue
        path, record = _path(store, job, trace.run), _record(trace)
        known = store.record(path)
        if not known or (known["next"] and len(record["asked"]) > len(known["asked"])):
            store.write_record(path, record, durable=False)
    store.save_manifest(job)


def _path(store: Store, job: Manifest, run: Run) -> Path:
    """Returns the file that records one run of a job's configuration."""
    name = f"seed-{run.seed}-size-{run.size}" if run.size else f"seed-{run.seed}"
    return store.folder / "ledger" / Path(job.configuration).name / f"{name}.json"


def _record(trace: Trace) -> Record:
    """Returns a run as the ledger keeps it: each trial's role and outcome, and the next trial."""
    asked = [
        {"role": role, **_entry(trial.spec), "outcome": trial.outcome}
        for role, trials in ROLES.items()
        for trial in getattr(trace, trials)
    ]
    return {"asked": asked, "next": trace.missing and _entry(trace.missing)}


def _entry(spec: TrialSpec) -> Record:
    """Returns what tells a trial from the others of its job."""
    entry = {"size": spec.size, "seed": spec.seed} | {key: spec.protocol[key] for key in PER_TRIAL}
    if spec.second_stage:
        entry["stage"] = 2
    return entry


def _follow(record: Record, job: Manifest, run: Run, find: Finder) -> Trace | None:
    """A run as it was recorded, up to the first trial that `find` lacks.

    None if a trial now ends otherwise, as one from another machine may: the rest no longer follows.
    """

    def spec(entry: Record) -> TrialSpec:
        plain = TrialSpec(job.recipe, entry["size"], entry["seed"])
        plain = plain if entry.get("stage") == 2 else plain.first_stage
        return plain.with_protocol(**{key: entry[key] for key in PER_TRIAL})

    trace = Trace(run, [], record["next"] and spec(record["next"]))
    for entry in record["asked"]:
        if not (trial := find(spec(entry))):
            return replace(trace, missing=spec(entry))
        if trial.outcome != entry["outcome"]:
            return None
        getattr(trace, ROLES[entry["role"]]).append(trial)
    return trace
