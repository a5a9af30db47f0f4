"""Where a sweep's jobs will run, what is done, and about how long the rest would take."""

import dataclasses
import json
import logging
import time

import joblib
import torch

from memlab.analysis import published
from memlab.answers.statements import display
from memlab.errors import counted
from memlab.report.text import print_display
from memlab.store.files import Store
from memlab.store.trial import Trace, Trial
from memlab.study import Study
from memlab.sweep.compose import Sweep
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
    timers = {group.device: Timer(group.device) for group in groups}
    devices = {number: group.device for group in groups for number in group.jobs}
    store = Store(sweep.jobs[0].store.folder)
    models = [job.manifest.recipe["model"] for job in sweep.jobs]
    dimensions = [key for key in published.DIMENSIONS if any(key in model for model in models)]
    rows, times, starts = [], [], set[str]()
    for number, (row, job, model) in enumerate(zip(sweep.rows, sweep.jobs, models, strict=True)):
        traces = job.traces(store)
        examples = sum(_examples_left(job, trace, starts) for trace in traces if trace.missing)
        times.append(examples and examples * timers[devices[number]].seconds_per_example(job))
        rows.append(
            [
                row.label or job.choices["model"],
                *(model.get(key, "-") for key in dimensions),
                f"{job.parameters:,}" + (f" (and {job.frozen:,} frozen)" if job.frozen else ""),
                f"{sum(not trace.missing for trace in traces)}/{len(traces)}",
                len({t.spec.name for trace in traces for t in _own_trials(trace)}),
                devices[number].type,
                duration(times[-1]) if times[-1] else "done",
            ]
        )
    headings = ["job", *dimensions, "parameters", "runs done", "trials stored"]
    headings += ["device", "time left"]
    print_display(
        display(f"{counted(len(rows), 'job')}, with results in {store.folder}", headings, rows)
    )
    if not any(times):
        rounds = " until=decided may add seeds." if sweep.jobs[0].options.until else ""
        print(f"\nEverything is done.{rounds}")
        return
    busy = [_time_left(sweep, g, times) for g in groups if any(times[n] for n in g.jobs)]
    left, where = duration(sum(s for s, _ in busy)), " and then ".join(words for _, words in busy)
    basis = " or ".join(dict.fromkeys(_study(job).forecast_basis for job in sweep.jobs))
    print(f"\nAbout {left} left on {where}, {basis}.")
    if sweep.jobs[0].options.until:
        print("That is the first round; until=decided then adds seeds where they are needed.")
    if not groups[0].cards and (small := _small_preset(sweep)):
        print(f"This preset is meant for a GPU; +sweep={small} suits a CPU.")


def _time_left(sweep: Sweep, group: DeviceGroup, times: list[float]) -> tuple[float, str]:
    """The seconds that a group of jobs still needs, and a phrase that names its workers."""
    left = [number for number in group.jobs if times[number]]
    # A job stays on one worker, unless its study goes in rounds.
    whole = [times[number] for number in left if not sweep.jobs[number].study.in_rounds]
    workers = min(group.workers, len(left)) if len(whole) == len(left) else group.workers
    at_once = min(workers, len(group.cards) or workers)  # workers take turns on a card
    shared = f" on {counted(at_once, 'card')}" if group.cards else ""
    seconds = max([sum(times[number] for number in left) / at_once, *whole])
    return seconds, counted(workers, f"{group.device.type} worker") + shared


def warn_if_paper_scale(sweep: Sweep, workers: int) -> None:
    """Warns that a preset meant for a GPU would take long on the cores.

    The time comes from operation counts, because even one such update takes a CPU seconds.
    """
    if not (small := _small_preset(sweep)):
        return
    flops = sum(
        _examples_left(job, trace) * job.flops_per_example
        for job in sweep.jobs
        for trace in job.traces(Store(job.store.folder))
        if trace.missing
    )
    rate = matrix_product_rate(sweep.jobs[0].protocol.precision)
    unasked = sweep.on_cluster and not requests_gpu(sweep)
    ask = " Ask for one with hydra.launcher.gpus_per_node=1." if unasked else ""
    log.warning(
        "this preset is meant for a GPU: here its whole budget would take at least %s.%s "
        "+sweep=%s suits a CPU. Stopping with Ctrl-C loses nothing.",
        duration(flops / rate / workers), ask, small,
    )  # fmt: skip


def matrix_product_rate(precision: str, device: torch.device | None = None) -> float:
    """Operations a second that PyTorch reaches on one core, or on a GPU."""
    side = 8192 if device and device.type == "cuda" else 384
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    a = torch.ones(side, side, dtype=dtype, device=device)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    times: list[float] = []
    while sum(times) < MEASURED_SECONDS or len(times) < 2:
        start = time.perf_counter()
        (a @ a)[0, 0].item()
        times.append(time.perf_counter() - start)
    torch.set_num_threads(threads)
    return 2 * side**3 / min(times)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


class Timer:
    """Times a few real updates of each model."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seconds_per_flop: dict[str, float] = {}

    def seconds_per_example(self, job: Job) -> float:
        key, known = json.dumps(job.manifest.recipe), self.seconds_per_flop
        if key not in known and len(known) < MEASURED_JOBS:
            known[key] = self._measure(job) / job.flops_per_example
        return job.flops_per_example * known.get(key, sum(known.values()) / len(known))

    def _measure(self, job: Job) -> float:
        from memlab.training import data, fit  # they import Lightning

        batch = job.protocol.batch(max(job.sizes or [256]))
        if self.device.type == "cpu":
            batch = max(1, min(batch, int(MEASURED_FLOPS / job.flops_per_example)))
        protocol = dataclasses.replace(job.protocol, batch_size=batch, last_batch="full")
        options = dataclasses.replace(job.options, compile=False)
        job = dataclasses.replace(job, protocol=protocol, options=options)
        kind, width = fit.choose_stack(job, self.device)
        width = width if self.device.type == "cuda" or batch * job.flops_per_example < 1e9 else 1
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
    assert isinstance(job.study, Study)
    return job.study


def _small_preset(sweep: Sweep) -> str | None:
    return sweep.rows[0].config.get("preset", {}).get("small")


def _own_trials(trace: Trace) -> list[Trial]:
    return trace.first_stages + trace.trials + trace.doubled


def _examples_left(job: Job, trace: Trace, starts: set[str] | None = None) -> float:
    """The examples that a run has still to train on; an evaluated one counts as a third.

    `starts` gathers the first stages counted so far, since jobs share them.
    """
    total = 0.0
    for trial in _study(job).forecast(job.manifest, trace, job.parameters):
        if starts is not None and job.manifest.has_two_stages:
            if trial.spec.name in starts:
                continue
            starts.add(trial.spec.name)
        protocol, size = job.protocol_for(trial.spec), trial.spec.size
        updates = protocol.budget(size)
        evaluated = trial.evaluated + (job.task.validation_size if trial.validated else 0)
        evaluations = -(-updates // protocol.interval(size))
        total += trial.share * (protocol.epochs(size, updates) * size + evaluated * evaluations / 3)
    return total


def count_workers(sweep: Sweep, default: int = 0) -> int:
    """How many workers to start: as asked, or else `default` if it is given, or one a core."""
    n_jobs = sweep.master.hydra.launcher.get("n_jobs", 1)
    return sweep.jobs[0].options.workers or (
        n_jobs if n_jobs > 0 else default or joblib.cpu_count()
    )


def place_sweep(sweep: Sweep, pieces: int) -> list[DeviceGroup]:
    """Decides where each job runs, and warns if a preset for a GPU has none."""
    if sweep.on_cluster:
        if sweep.jobs[0].options.device == "cpu" or not requests_gpu(sweep):
            warn_if_paper_scale(sweep, pieces)
        return [DeviceGroup(list(range(len(sweep.jobs))), pieces)]
    groups = local_groups(sweep)
    if not groups[0].cards:
        warn_if_paper_scale(sweep, min(groups[0].workers, pieces))
    return groups


def local_groups(sweep: Sweep) -> list[DeviceGroup]:
    """The jobs for the cards, then those for the cores. `workers`, if it is set, holds for both."""
    groups = place(sweep.jobs, cores=count_workers(sweep))
    return [
        dataclasses.replace(g, workers=count_workers(sweep, 1 if _brief(sweep, g) else g.workers))
        for g in groups
    ]


def _brief(sweep: Sweep, group: DeviceGroup) -> bool:
    """Whether this process would finish a group's jobs before new workers had even started.

    That is known only for the C++ kernels, and for runs that are one trial with a fixed budget.
    """
    seconds = 0.0
    for job in (sweep.jobs[n] for n in group.jobs):
        kernels = job.fast_path and job.options.kernels and not job.options.compile
        own_code = job.callbacks or job.metrics or job.study.origin or job.trains_alone
        if group.cards or own_code or job.protocol.lr_search or not (kernels and job.sizes):
            return False
        waiting = (trace for trace in job.traces(Store(job.store.folder)) if trace.missing)
        examples = sum(_examples_left(job, trace) for trace in waiting)
        if (
            seconds := seconds + examples * job.flops_per_example / CORE_RATE
        ) > WORKER_START_SECONDS:
            return False
    return True


def requests_gpu(sweep: Sweep) -> bool:
    """Whether a cluster's launcher asks for a GPU, in any of the ways that SLURM has."""
    launcher = sweep.master.hydra.launcher
    options = {**launcher, **(launcher.get("additional_parameters") or {})}
    return any(
        "gpu" in (str(value) if key == "gres" else key) for key, value in options.items() if value
    )
