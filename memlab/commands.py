"""What each command does, once its settings have been checked."""

import csv
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import yaml

from memlab.answers.pairs import checked_setting
from memlab.config.settings import convert
from memlab.errors import SettingError, StoreError
from memlab.logs.analyze import analyze_logs
from memlab.logs.options import from_words
from memlab.models.specs import ModelSpec
from memlab.report.answer import summarize
from memlab.report.files import refuse_to_overwrite, report_lock, write_files
from memlab.report.logger_base import logger_settings
from memlab.report.reading import damaged_job, open_folder, read_results, read_studies
from memlab.report.remeasuring import at_a_common_time
from memlab.report.results import TABLES, Results
from memlab.report.text import print_summary
from memlab.report.tracking import Tracker
from memlab.store import ledger
from memlab.store.files import Store
from memlab.sweep.compose import GridPoint, Sweep
from memlab.sweep.jobs import Seeds
from memlab.sweep.rounds import Rounds
from memlab.tasks.base import listing
from memlab.training.components import make_component, make_sizes, make_task

log = logging.getLogger("memlab")


def run(sweep: Sweep) -> Results:
    """Trains what the folder lacks, then writes and prints its results."""
    first, store = sweep.jobs[0], sweep.jobs[0].store
    refuse_to_overwrite(store.folder, TABLES)
    store.manifests()  # a folder from a newer memlab is refused before anything is added to it
    rounds = Rounds(sweep)
    problem = rounds.run()
    if problem and problem.status:
        with suppress(StoreError):  # the sweep's own failure is the one to report
            _publish(store, sweep)
        raise problem
    results = _publish(store, sweep)
    if rounds.trained:
        Tracker(first.logger, store.folder, first.manifest).log_summary(results.summary_tables())
    if problem:
        log.warning("%s", problem)
    return results


def report(words: Sequence[str]) -> None:
    """Makes a folder's tables and figures again, or merges several folders into `out`."""
    outs = [word.removeprefix("out=") for word in words if word.startswith("out=")]
    folders = [word for word in words if not word.startswith("out=")] or outs
    if not folders or len(outs) > 1 or (len(folders) > 1 and not outs):
        raise SettingError(
            "report: give one results folder, or several and an out=DIR to merge into"
        )
    sources = [open_folder(folder) for folder in folders]
    store = Store(Path((outs or folders)[0]).expanduser(), repair=True)
    refuse_to_overwrite(store.folder, TABLES)
    if damaged := [path for each in (*sources, store) for path in each.manifests()[1]]:
        raise StoreError(damaged_job(damaged[0]))
    for source in sources:
        if source.folder.resolve() != store.folder.resolve():
            ledger.merge(store, source)
    _publish(store)


def compare(words: Sequence[str]) -> None:
    """Compares a folder's configurations along one setting, or on another measure."""
    folders = [word for word in words if not word.startswith(("by=", "baseline=", "measure="))]
    given = dict(word.split("=", 1) for word in words if word not in folders)
    if len(folders) != 1 or len(given) < len(words) - 1:
        raise SettingError(
            "compare: give one results folder, and by=SETTING, baseline=VALUE or measure=NAME"
        )
    if "measure" in given:
        results = at_a_common_time(Path(folders[0].removeprefix("out=")), given["measure"])
        results = _along(results, {}, given)[0] if len(given) > 1 else results.with_comparisons({})
        write_files(results, TABLES, lambda: print_summary(results.summary(), results.folder))
        return
    store = open_folder(folders[0].removeprefix("out="))
    if damaged := store.manifests()[1]:
        raise StoreError(damaged_job(damaged[0]))
    with report_lock(store.folder):
        results, by, baseline = _along(read_studies(store), store.baselines(), given)
        store.add_baseline(by, baseline)
        parts = [(part, results.compared.get(study, [])) for study, part in results.by_study()]
        summary = summarize(results, [(part, said) for part, said in parts if said])
        write_files(results, TABLES, lambda: print_summary(summary, store.folder))


def _along(
    results: Results, baselines: dict[str, str | None], given: dict[str, str]
) -> tuple[Results, str, str | None]:
    """The results compared along the setting that `compare` was given, with it and its baseline."""
    by = checked_setting(results, given.get("by"), given.get("baseline"))
    baseline = given.get("baseline", baselines.get(by))
    if not (results := results.with_comparisons(baselines | {by: baseline}, by)).compared:
        raise SettingError(f"by={by}: no pair has results of the same kind on both sides")
    return results, by, baseline


def analyze(words: Sequence[str]) -> None:
    """Gives the crossing statistics of another trainer's logs."""
    given = from_words(words)
    files, out, columns = (given.pop(key) for key in ("files", "out", "columns"))
    analyze_logs(files, out, given.pop("levels", None), columns, given)


def dashboard(words: Sequence[str]) -> None:
    """Builds the W&B workspace of a results folder."""
    if not find_spec("wandb_workspaces"):
        raise SettingError("dashboard: needs wandb-workspaces, the `dashboard` extra")
    from memlab.report.dashboard import publish

    folders = [word for word in words if not word.startswith(("logger.entity=", "logger.project="))]
    if len(folders) != 1:
        raise SettingError(
            "dashboard: give one results folder, and optionally logger.entity and logger.project"
        )
    given = dict(word.split("=", 1) for word in words if word not in folders)
    results = read_results(open_folder(folders[0].removeprefix("out=")))
    publish(
        results, results.panels(), given.get("logger.entity"), given.get("logger.project", "memlab")
    )


def _publish(store: Store, sweep: Sweep | None = None) -> Results:
    """Writes the whole folder's results, and prints the answer of the sweep that has just run."""
    running = {job.manifest.configuration: job.study for job in sweep.jobs} if sweep else {}
    with report_lock(store.folder):
        own = results = read_results(store, running)
        if sweep and len(running) < len(results.configurations):
            own = results.only(running).with_comparisons(store.baselines(), single_pairs=False)
        summary, placing = (
            own.summary(sweep.command if sweep else None),
            sweep.placing if sweep else (),
        )
        write_files(
            results, TABLES, lambda: print_summary(summary, store.folder, placing), redraw=not sweep
        )
    return results


def plan(sweep: Sweep) -> None:
    """Prints a sweep's jobs, what is done, and the time left."""
    from memlab.sweep.plan import print_plan  # it imports torch

    print_plan(sweep)


def show_settings(sweep: Sweep) -> None:
    """Prints each job's settings as YAML."""
    for job in sweep.jobs:
        manifest = job.manifest
        settings = {"seed": manifest.seeds, "size": manifest.sizes, **manifest.settings}
        logger = vars(logger_settings(job.logger))
        settings |= vars(job.options) | {f"logger.{k}": v for k, v in logger.items()}
        settings |= {"metrics": [metric.name for metric in job.metrics], "callbacks": job.callbacks}
        yaml.safe_dump(settings, sys.stdout, sort_keys=False, explicit_start=True)


def examples(rows: Sequence[GridPoint]) -> None:
    """Prints the first job's training and validation examples as CSV."""
    config = rows[0].config
    seeds = convert(config["seed"], Seeds, "seed")
    # No other model changes the examples, and the user's own may take long to import.
    pretrained = rows[0].choices["model"] == "pretrained"
    task = make_task(config, make_component(ModelSpec, "model", config) if pretrained else None)
    sizes = make_sizes(config["size"], task) or (10,)
    size = task.supply(sizes[0])
    if len(rows) * len(seeds) * len(sizes) > 1:
        log.warning("showing the first job's data, for seed=%d and size=%d", seeds[0], size)
    for note in task.notes():
        log.warning("%s", note)
    csv.writer(sys.stdout, lineterminator="\n").writerows(listing(task, seeds[0], size))
