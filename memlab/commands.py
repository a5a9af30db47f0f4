"""What each command does. Heavy imports wait until a command needs them."""

import csv
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import memlab
from memlab.errors import SettingError, StoreError
from memlab.job import Seeds, Sizes, make_task
from memlab.results.store import Store
from memlab.settings import convert
from memlab.sweep.compose import Row, Sweep

if TYPE_CHECKING:
    from memlab.results.folder import Results

log = logging.getLogger("memlab")


def run_sweep(sweep: Sweep) -> "Results":
    from memlab.report.files import refuse_to_overwrite

    store = sweep.jobs[0].store
    refuse_to_overwrite(store.folder)
    store.manifests()  # a folder from a newer memlab is refused before anything is added to it
    pending = [n for n, job in enumerate(sweep.jobs) if any(t.missing for t in job.traces())]
    if pending:
        from memlab.sweep.launch import check_machine

        workers = check_machine(sweep, pending)
    for job in sweep.jobs:
        store.save_manifest(replace(job.manifest, command=sweep.command))
    configurations = [job.manifest.configuration for job in sweep.jobs]
    if not pending:
        return _publish(store, configurations)

    from memlab.report.tracking import Tracker
    from memlab.sweep.launch import launch

    if problem := launch(sweep, pending, workers):
        with suppress(StoreError):  # the sweep's own failure is the one to report
            _publish(store, configurations)
        raise problem
    results = _publish(store, configurations)
    Tracker(sweep.jobs[0]).log_summary(results)
    return results


def report(words: Sequence[str]) -> None:
    from memlab.report.files import refuse_to_overwrite
    from memlab.results.folder import open_folder

    outs = [word.removeprefix("out=") for word in words if word.startswith("out=")]
    folders = [word for word in words if not word.startswith("out=")] or outs
    if not folders or len(outs) > 1 or (len(folders) > 1 and not outs):
        raise SettingError(
            "report: give one results folder, or several and an out=DIR to merge into"
        )
    sources = [open_folder(folder) for folder in folders]
    store = Store(Path((outs or folders)[0]).expanduser(), repair=True)
    refuse_to_overwrite(store.folder)
    for source in sources:
        if source.folder.resolve() != store.folder.resolve():
            store.merge(source)
    _publish(store, redraw=True)


def analyze(words: Sequence[str]) -> None:
    from memlab.logs.options import from_words

    memlab.analyze(**from_words(words))


def dashboard(words: Sequence[str]) -> None:
    from memlab.report.dashboard import publish

    folders = [word for word in words if not word.startswith(("logger.entity=", "logger.project="))]
    if len(folders) != 1:
        raise SettingError(
            "dashboard: give one results folder, and optionally logger.entity and logger.project"
        )
    given = dict(word.split("=", 1) for word in words if word not in folders)
    results = memlab.load(folders[0].removeprefix("out="))
    publish(results, given.get("logger.entity"), given.get("logger.project", "memlab"))


def _publish(store: Store, shown: Sequence[str] | None = None, redraw: bool = False) -> "Results":
    from memlab.report.console import print_results
    from memlab.report.files import write_report

    results = write_report(store, redraw)
    print_results(results, shown)
    return results


def plan(sweep: Sweep) -> None:
    from memlab.sweep.plan import print_plan

    print_plan(sweep)


def show_settings(sweep: Sweep) -> None:
    import yaml

    for job in sweep.jobs:
        manifest = job.manifest
        settings = {"seed": manifest.seeds, "size": manifest.sizes, **manifest.settings}
        settings |= vars(job.options) | {f"logger.{k}": v for k, v in vars(job.logger).items()}
        yaml.safe_dump(settings, sys.stdout, sort_keys=False, explicit_start=True)


def examples(rows: Sequence[Row]) -> None:
    config = rows[0].config
    seeds = convert(config["seed"], Seeds, "seed")
    sizes = convert(config["size"], Sizes, "size") or (10,)
    task = make_task(config, None if config["size"] is None else sizes)
    size = task.supply(sizes[0])
    if len(rows) * len(seeds) * len(sizes) > 1:
        log.warning("showing the first job's data, for seed=%d and size=%d", seeds[0], size)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["split", "input", "target"])
    for split, data in ("train", task.training_set(seeds[0], size)), ("val", task.validation_set()):
        if data:
            writer.writerows((split, *example) for example in task.as_text(data))
    sys.stdout.flush()
