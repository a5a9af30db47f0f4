"""What each command does, once its settings have been checked."""

import csv
import logging
import sys
from collections.abc import Iterable, Sequence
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
from memlab.tasks.base import Task, listing
from memlab.training.components import make_component, make_sizes, make_task

log = logging.getLogger("memlab")


def run(sweep: Sweep, whole_folder: bool = True) -> Results:
    """Trains what the sweep's folder lacks, writes its files, and prints the sweep's answer.

    Returns:
        The results of the whole folder, or else those of the sweep's own configurations.

    Raises:
        SweepError: If a job failed or was stopped, once the tables of the rest are written.
    """
    first = sweep.jobs[0]
    store = first.store
    refuse_to_overwrite(store.folder, TABLES)
    store.manifests()  # a folder from a newer memlab is refused before anything is added to it
    _say_what_was_read(job.task for job in sweep.jobs)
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
    return results if whole_folder else _only_of(sweep, results, single_pairs=True)


def plan(sweep: Sweep) -> None:
    """Prints a sweep's jobs, what is done, and the time left."""
    from memlab.sweep.plan import print_plan  # it imports torch

    _say_what_was_read(job.task for job in sweep.jobs)
    print_plan(sweep)


def show_settings(sweep: Sweep) -> None:
    """Prints each job's settings as YAML."""
    for job in sweep.jobs:
        logger = vars(logger_settings(job.logger))
        settings = {
            "seed": job.manifest.seeds,
            "size": job.manifest.sizes,
            **job.manifest.settings,
            **vars(job.options),
            **{f"logger.{key}": value for key, value in logger.items()},
            "metrics": [metric.name for metric in job.metrics],
            "callbacks": job.callbacks,
        }
        yaml.safe_dump(settings, sys.stdout, sort_keys=False, explicit_start=True)


def examples(rows: Sequence[GridPoint]) -> None:
    """Prints the training and validation examples of the grid's first point as CSV."""
    config = rows[0].config
    seeds = convert(config["seed"], Seeds, "seed")
    # No other model changes the examples, and the user's own may take long to import.
    pretrained = rows[0].choices["model"] == "pretrained"
    task = make_task(config, make_component(ModelSpec, "model", config) if pretrained else None)
    sizes = make_sizes(config["size"], task) or (10,)
    size = task.supply(sizes[0])
    _say_what_was_read([task])
    if len(rows) * len(seeds) * len(sizes) > 1:
        log.warning("showing the first job's data, for seed=%d and size=%d", seeds[0], size)
    for note in task.notes():
        log.warning("%s", note)
    csv.writer(sys.stdout, lineterminator="\n").writerows(listing(task, seeds[0], size))


def report(words: Sequence[str]) -> None:
    """Makes a folder's tables and figures again, or merges several folders into `out=DIR`."""
    outs = [word.removeprefix("out=") for word in words if word.startswith("out=")]
    folders = [word for word in words if not word.startswith("out=")] or outs
    if not folders or len(outs) > 1 or (len(folders) > 1 and not outs):
        raise SettingError(
            "report: give one results folder, or several and an out=DIR to merge into"
        )
    sources = [open_folder(folder) for folder in folders]
    store = Store(Path((outs or folders)[0]).expanduser(), repair=True)
    refuse_to_overwrite(store.folder, TABLES)
    _refuse_damaged_jobs([*sources, store])
    for source in sources:
        if source.folder.resolve() != store.folder.resolve():
            ledger.merge(store, source)
    _publish(store)


def compare(words: Sequence[str]) -> None:
    """Compares a folder's configurations along the setting `by=`, or on another `measure=`."""
    usage = "compare: give one results folder, and by=SETTING, baseline=VALUE or measure=NAME"
    folder, options = _folder_and_options(words, ("by", "baseline", "measure"), usage)
    if "measure" in options:
        _compare_on_measure(Path(folder), options)
        return
    store = open_folder(folder)
    _refuse_damaged_jobs([store])
    with report_lock(store.folder):
        results, by, baseline = _compared_along(read_studies(store), store.baselines(), options)
        store.add_baseline(by, baseline)
        comparisons = [
            (part, results.compared[study])
            for study, part in results.by_study()
            if results.compared.get(study)
        ]
        summary = summarize(results, comparisons)
        write_files(results, TABLES, lambda: print_summary(summary, store.folder))


def analyze(words: Sequence[str]) -> None:
    """Writes and prints the crossing statistics of another trainer's logs."""
    options = from_words(words)
    files = options.pop("files")
    out = options.pop("out")
    levels = options.pop("levels", None)
    columns = options.pop("columns")
    analyze_logs(files, out, levels, columns, options)


def dashboard(words: Sequence[str]) -> None:
    """Builds the W&B workspace of a results folder."""
    if not find_spec("wandb_workspaces"):
        raise SettingError("dashboard: needs wandb-workspaces, the `dashboard` extra")
    from memlab.report.dashboard import publish

    usage = "dashboard: give one results folder, and optionally logger.entity and logger.project"
    folder, options = _folder_and_options(words, ("logger.entity", "logger.project"), usage)
    results = read_results(open_folder(folder))
    project = options.get("logger.project", "memlab")
    publish(results, results.panels(), options.get("logger.entity"), project)


def _say_what_was_read(tasks: Iterable[Task]) -> None:
    """Prints a line on each different data file that the tasks have read, on stderr."""
    for line in dict.fromkeys(task.what_was_read() for task in tasks):
        if line:
            print(line, file=sys.stderr)


def _publish(store: Store, sweep: Sweep | None = None) -> Results:
    """Writes and returns a whole folder's results, and prints its answer or that of a `sweep`."""
    jobs = sweep.jobs if sweep else []
    with report_lock(store.folder):
        results = read_results(store, {job.manifest.configuration: job.study for job in jobs})
        if sweep:
            summary = _only_of(sweep, results, single_pairs=False).summary(sweep.command)
        else:
            summary = results.summary()
        placing = sweep.placing if sweep else ()
        write_files(
            results, TABLES, lambda: print_summary(summary, store.folder, placing), redraw=not sweep
        )
    return results


def _only_of(sweep: Sweep, results: Results, single_pairs: bool) -> Results:
    """Narrows a folder's results to a sweep's configurations, compared among themselves.

    `single_pairs` says whether to make the table `comparisons` too, which no sentence needs.
    """
    configurations = {job.manifest.configuration for job in sweep.jobs}
    if len(configurations) >= len(results.configurations):
        return results
    baselines = sweep.jobs[0].store.baselines()
    return results.only(configurations).with_comparisons(baselines, single_pairs=single_pairs)


def _folder_and_options(
    words: Sequence[str], keys: Sequence[str], usage: str
) -> tuple[str, dict[str, str]]:
    """Splits a command's words into one folder and the values of `keys`, or raises `usage`."""
    prefixes = tuple(f"{key}=" for key in keys)
    folders = [word for word in words if not word.startswith(prefixes)]
    options = dict(word.split("=", 1) for word in words if word.startswith(prefixes))
    if len(folders) != 1 or len(options) < len(words) - 1:
        raise SettingError(usage)
    return folders[0].removeprefix("out="), options


def _refuse_damaged_jobs(stores: Iterable[Store]) -> None:
    """Raises StoreError if a job's file is damaged, since new tables would silently lack it."""
    for store in stores:
        _, damaged = store.manifests()
        if damaged:
            raise StoreError(damaged_job(damaged[0]))


def _compare_on_measure(folder: Path, options: dict[str, str]) -> None:
    """Writes and prints a comparison of the stored curves on `options["measure"]`."""
    results = at_a_common_time(folder, options["measure"])
    if options.keys() & {"by", "baseline"}:
        results, _, _ = _compared_along(results, {}, options)
    else:
        results = results.with_comparisons({})
    write_files(results, TABLES, lambda: print_summary(results.summary(), results.folder))


def _compared_along(
    results: Results, baselines: dict[str, str | None], options: dict[str, str]
) -> tuple[Results, str, str | None]:
    """Compares results along the setting `options["by"]`, or the only one that varies.

    Returns:
        The results with those comparisons, the setting's full name, and its baseline.
    """
    by = checked_setting(results, options.get("by"), options.get("baseline"))
    baseline = options.get("baseline", baselines.get(by))
    results = results.with_comparisons(baselines | {by: baseline}, by)
    if not results.compared:
        raise SettingError(f"by={by}: no pair has results of the same kind on both sides")
    return results, by, baseline
