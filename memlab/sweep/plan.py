"""Where a sweep's jobs will run, what is done, and about how long the rest would take."""

import dataclasses
import json
import logging
import math
import statistics
import time

import joblib
import torch

from memlab.analysis import published
from memlab.answers.statements import display
from memlab.errors import counted
from memlab.report.text import print_display
from memlab.store.files import Store
from memlab.store.trial import Trace
from memlab.study import Study
from memlab.sweep.compose import Sweep
from memlab.sweep.jobs import can_be_divided
from memlab.training.device import CORE_RATE, DeviceGroup, arithmetic, place
from memlab.training.job import Job

log = logging.getLogger("memlab")
MEASURED_SECONDS = 0.1
MEASURED_FLOPS = 2e10  # a heavier update is timed on part of its batch
MEASURED_JOBS = 24  # further ones are scaled from these by their operation counts
WORKER_START_SECONDS = 6  # for a new worker to import PyTorch and Lightning


def print_plan(sweep: Sweep) -> None:
    """Prints a table of the jobs, and an estimate of the time left. Nothing is written."""
    groups = local_groups(sweep)
    store = Store(sweep.jobs[0].store.folder)
    traces = [job.traces(store) for job in sweep.jobs]
    devices = {number: group.device for group in groups for number in group.jobs}
    timers = {group.device: UpdateTimer(group.device) for group in groups}
    first_stages: set[str] = set()
    seconds = []
    for number, job in enumerate(sweep.jobs):
        examples = _examples_left(job, traces[number], first_stages)
        timer = timers[devices[number]]
        seconds.append(examples * timer.seconds_per_example(job) if examples else 0)
    _print_jobs(sweep, traces, devices, seconds)
    _print_time_left(sweep, groups, seconds)


def _print_jobs(
    sweep: Sweep, traces: list[list[Trace]], devices: dict[int, torch.device], seconds: list[float]
) -> None:
    """Prints a row for each job, from its runs, its device and the seconds that it still needs."""
    models = [job.manifest.recipe["model"] for job in sweep.jobs]
    dimensions = [key for key in published.DIMENSIONS if any(key in model for model in models)]
    rows = []
    for number, job in enumerate(sweep.jobs):
        runs = traces[number]
        stored = [trial for run in runs for trial in run.first_stages + run.trials + run.doubled]
        frozen = f" (and {job.frozen:,} frozen)" if job.frozen else ""
        rows.append(
            [
                sweep.rows[number].label or job.choices["model"],
                *(models[number].get(key, "-") for key in dimensions),
                f"{job.parameters:,}{frozen}",
                f"{sum(not run.missing for run in runs)}/{len(runs)}",
                len({trial.spec.name for trial in stored}),
                devices[number].type,
                duration(seconds[number]) if seconds[number] else "done",
            ]
        )
    title = f"{counted(len(rows), 'job')}, with results in {sweep.jobs[0].store.folder}"
    progress = ["runs done", "trials stored", "device", "time left"]
    print_display(display(title, ["job", *dimensions, "parameters", *progress], rows))


def _print_time_left(sweep: Sweep, groups: list[DeviceGroup], seconds: list[float]) -> None:
    """Prints how long the whole sweep would take, from the seconds that each job still needs."""
    adds_seeds = sweep.jobs[0].options.until
    if not any(seconds):
        rounds = " until=decided may add seeds." if adds_seeds else ""
        print(f"\nEverything is done.{rounds}")
        return
    busy = [group for group in groups if any(seconds[number] for number in group.jobs)]
    estimates = [_time_of_group(sweep, group, seconds) for group in busy]
    total = duration(sum(group_seconds for group_seconds, _ in estimates))
    workers = " and then ".join(phrase for _, phrase in estimates)
    basis = " or ".join(dict.fromkeys(_study(job).forecast_basis for job in sweep.jobs))
    print(f"\nAbout {total} left on {workers}, {basis}.")
    if adds_seeds:
        print("That is the first round; until=decided then adds seeds where they are needed.")
    if not groups[0].gpus and (small := _preset_for_a_cpu(sweep)):
        print(f"This preset is meant for a GPU; +sweep={small} suits a CPU.")


def _time_of_group(sweep: Sweep, group: DeviceGroup, seconds: list[float]) -> tuple[float, str]:
    """Returns the seconds that a group of jobs still needs, and a phrase that names its workers."""
    unfinished = [number for number in group.jobs if seconds[number]]
    on_one_worker = [
        seconds[number]
        for number in unfinished
        if not (sweep.jobs[number].study.in_rounds or can_be_divided(sweep.jobs[number]))
    ]
    workers = group.workers
    if len(on_one_worker) == len(unfinished):
        workers = min(workers, len(unfinished))
    at_once = min(workers, len(group.gpus) or workers)  # workers take turns on a GPU
    phrase = counted(workers, f"{group.device.type} worker")
    if group.gpus:
        phrase += f" on {counted(at_once, 'GPU')}"
    evenly_spread = sum(seconds[number] for number in unfinished) / at_once
    return max([evenly_spread, *on_one_worker]), phrase


def duration(seconds: float) -> str:
    """Writes a time roughly, in the largest unit of which it has at least two."""
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


# How much work is left, and how fast it goes


def _examples_left(job: Job, traces: list[Trace], first_stages: set[str] | None = None) -> float:
    """Returns how many examples a job's runs have still to train on; a scored one counts a third.

    Args:
        job: The job.
        traces: How far each of its runs has come.
        first_stages: The names of the trials that other jobs have counted, since two-stage jobs
            share them. This job's are added.
    """
    total = 0.0
    for trace in filter(lambda trace: trace.missing, traces):
        for trial in _study(job).forecast(job.manifest, trace, job.parameters):
            if first_stages is not None and job.manifest.has_two_stages:
                if trial.spec.name in first_stages:
                    continue
                first_stages.add(trial.spec.name)
            protocol = job.protocol_for(trial.spec)
            size = trial.spec.size
            updates = protocol.budget(size)
            trained = protocol.epochs(size, updates) * size
            scored = trial.evaluated + (job.task.validation_size if trial.validated else 0)
            evaluations = math.ceil(updates / protocol.interval(size))
            total += trial.share * (trained + scored * evaluations / 3)
    return total


def _flops_left(job: Job) -> float:
    """Returns the operations that a job's unfinished runs still need. Nothing is written."""
    return _examples_left(job, job.traces(Store(job.store.folder))) * job.flops_per_example


def matrix_product_rate(precision: str, device: torch.device | None = None) -> float:
    """Measures the operations a second that a matrix product reaches on one core, or on a GPU."""
    side = 8192 if device and device.type == "cuda" else 384
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    matrix = torch.ones(side, side, dtype=dtype, device=device)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    times: list[float] = []
    while sum(times) < MEASURED_SECONDS or len(times) < 2:
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    torch.set_num_threads(threads)
    return 2 * side**3 / min(times)


class UpdateTimer:
    """Times a few real updates of each different model on one device."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seconds_per_flop: dict[str, float] = {}  # by recipe

    def seconds_per_example(self, job: Job) -> float:
        """Returns the time to train on one example, measured or else scaled from other jobs."""
        recipe = json.dumps(job.manifest.recipe)
        measured = self.seconds_per_flop
        if recipe not in measured and len(measured) < MEASURED_JOBS:
            measured[recipe] = self._measure(job) / job.flops_per_example
        return job.flops_per_example * measured.get(recipe, statistics.fmean(measured.values()))

    def _measure(self, job: Job) -> float:
        """Trains a stack of this job briefly, and returns the seconds for each example."""
        from memlab.training import data, fit  # they import Lightning

        batch = job.protocol.batch(max(job.sizes or [256]))
        if self.device.type == "cpu":
            batch = max(1, min(batch, int(MEASURED_FLOPS / job.flops_per_example)))
        protocol = dataclasses.replace(job.protocol, batch_size=batch, last_batch="full")
        options = dataclasses.replace(job.options, compile=False)
        job = dataclasses.replace(job, protocol=protocol, options=options)
        kind, width = fit.choose_stack(job, self.device)
        if self.device.type == "cpu" and batch * job.flops_per_example >= 1e9:
            width = 1  # one such trial says enough
        with arithmetic(job, self.device):
            stack = kind(job, data.StackData(job, self.device), width)
            for seed in range(width):
                slot = stack.admit(job.any_spec(job.task.supply(batch), seed))
            update = stack.data.segment()[:1]
            times: list[float] = []
            while sum(times[1:]) < MEASURED_SECONDS:  # the first one warms up
                start = time.perf_counter()
                stack.run(update)
                stack.score(slot, slot.tokens[:1])  # waits for the device
                times.append(time.perf_counter() - start)
        return min(times) / (width * batch)


def _study(job: Job) -> Study:
    """Returns a job's study as a `Study`, of which training knows only the rules."""
    assert isinstance(job.study, Study)
    return job.study


# Where the jobs run


def place_sweep(sweep: Sweep, pieces: int) -> list[DeviceGroup]:
    """Decides where each job runs, and warns if a preset for a GPU has none.

    `pieces` is the number of pieces of work that are left; a cluster gives each its own worker.
    """
    if sweep.on_cluster:
        if sweep.jobs[0].options.device == "cpu" or not requests_gpu(sweep):
            warn_if_paper_scale(sweep, pieces)
        return [DeviceGroup(list(range(len(sweep.jobs))), pieces)]
    groups = local_groups(sweep)
    if not groups[0].gpus:
        warn_if_paper_scale(sweep, min(groups[0].workers, pieces))
    return groups


def local_groups(sweep: Sweep) -> list[DeviceGroup]:
    """Returns the jobs for this machine's GPUs, then those for its cores, with their workers.

    `workers`, if it is set, holds for both.
    """
    groups = []
    for group in place(sweep.jobs, cores=count_workers(sweep)):
        default = 1 if _is_brief(sweep, group) else group.workers
        groups.append(dataclasses.replace(group, workers=count_workers(sweep, default)))
    return groups


def count_workers(sweep: Sweep, default: int = 0) -> int:
    """Returns how many workers to start: as asked, or else `default`, or else one for each core."""
    if workers := sweep.jobs[0].options.workers:
        return workers
    n_jobs = sweep.master.hydra.launcher.get("n_jobs", 1)
    if n_jobs > 0:
        return n_jobs
    return default or joblib.cpu_count()


def _is_brief(sweep: Sweep, group: DeviceGroup) -> bool:
    """Whether this process would finish a group's jobs before new workers had even started.

    That is known only for the C++ kernels, and for runs that are one trial with a fixed budget.
    """
    seconds = 0.0
    for number in group.jobs:
        job = sweep.jobs[number]
        uses_kernels = job.fast_path and job.options.kernels and not job.options.compile
        runs_python = job.callbacks or job.metrics or job.study.origin or job.trains_alone
        has_fixed_trials = job.sizes and not job.protocol.lr_search
        if group.gpus or runs_python or not (uses_kernels and has_fixed_trials):
            return False
        seconds += _flops_left(job) / CORE_RATE
        if seconds > WORKER_START_SECONDS:
            return False
    return True


def requests_gpu(sweep: Sweep) -> bool:
    """Whether a cluster's launcher asks for a GPU, in any of the ways that SLURM has."""
    launcher = sweep.master.hydra.launcher
    options = {**launcher, **(launcher.get("additional_parameters") or {})}
    return any(
        "gpu" in (str(value) if key == "gres" else key) for key, value in options.items() if value
    )


def warn_if_paper_scale(sweep: Sweep, workers: int) -> None:
    """Warns that a preset meant for a GPU would take long on so many cores.

    The time comes from operation counts, because even one such update takes a CPU seconds.
    """
    small = _preset_for_a_cpu(sweep)
    if not small:
        return
    flops = sum(map(_flops_left, sweep.jobs))
    seconds = flops / matrix_product_rate(sweep.jobs[0].protocol.precision) / workers
    advice = f"+sweep={small} suits a CPU."
    if sweep.on_cluster and not requests_gpu(sweep):
        advice = f"Ask for one with hydra.launcher.gpus_per_node=1. {advice}"
    log.warning(
        "this preset is meant for a GPU: here its whole budget would take at least %s. %s "
        "Stopping with Ctrl-C loses nothing.",
        duration(seconds),
        advice,
    )


def _preset_for_a_cpu(sweep: Sweep) -> str | None:
    """Returns the smaller preset that a preset for a GPU names; None for any other sweep."""
    return sweep.rows[0].config.get("preset", {}).get("small")
