"""What a sweep would do, what is done, and about how long the rest would take."""

import dataclasses
import json
import logging
import time

import torch

from memlab import published
from memlab.job import Job
from memlab.results.store import Store
from memlab.results.trace import Trace
from memlab.sweep.compose import Sweep

log = logging.getLogger("memlab")
MEASURED_SECONDS = 0.1
MEASURED_FLOPS = 2e10  # a heavier update is timed on part of its batch
MEASURED_JOBS = 24  # further ones are scaled from these by their operation counts


def print_plan(sweep: Sweep) -> None:
    from memlab.report.console import print_display
    from memlab.report.display import display
    from memlab.sweep.launch import count_workers
    from memlab.training.device import gpu_count

    gpus = gpu_count(sweep.jobs[0].options.device)
    timer = Timer(torch.device("cuda:0" if gpus else "cpu"))
    store = Store(sweep.jobs[0].store.folder)
    models = [job.manifest.recipe["model"] for job in sweep.jobs]
    dimensions = [key for key in published.DIMENSIONS if any(key in model for model in models)]
    rows, times = [], []
    for row, job, model in zip(sweep.rows, sweep.jobs, models, strict=True):
        traces = job.traces(store)
        examples = sum(_examples_left(job, trace) for trace in traces if trace.missing)
        times.append(examples and examples * timer.seconds_per_example(job))
        with torch.device("meta"):
            built = job.model.build(job.task.shape)
        parameters = sum(p.numel() for p in built.parameters() if p.requires_grad)
        rows.append(
            [
                row.label or job.choices["model"],
                *(model.get(key, "-") for key in dimensions),
                f"{parameters:,}",
                f"{sum(not trace.missing for trace in traces)}/{len(traces)}",
                len({t.spec.name for trace in traces for t in trace.trials + trace.doubled}),
                duration(times[-1]) if times[-1] else "done",
            ]
        )
    headings = ["job", *dimensions, "parameters", "runs done", "trials stored", "time left"]
    print_display(display(f"{len(rows)} job(s), with results in {store.folder}", headings, rows))
    if not any(times):
        print("\nEverything is done.")
        return
    workers = count_workers(sweep, gpus)
    # A job stays on one worker, unless its study goes in rounds.
    whole = [time for time, job in zip(times, sweep.jobs, strict=True) if not job.study.in_rounds]
    if len(whole) == len(times):
        workers = min(workers, sum(map(bool, times)))
    basis = " or ".join(dict.fromkeys(job.study.forecast_basis for job in sweep.jobs))
    left = duration(max([sum(times) / workers, *whole]))
    print(f"\nAbout {left} left on {workers} {timer.device.type} worker(s), {basis}.")
    if not gpus and (small := _small_preset(sweep)):
        print(f"This preset is meant for a GPU; +sweep={small} suits a CPU.")


def warn_if_paper_scale(sweep: Sweep, workers: int) -> None:
    """From operation counts, because even one update at this scale takes a CPU seconds."""
    if not (small := _small_preset(sweep)):
        return
    flops = sum(
        _examples_left(job, trace) * job.flops_per_example
        for job in sweep.jobs
        for trace in job.traces()
        if trace.missing
    )
    rate = matrix_product_rate(sweep.jobs[0].protocol.precision)
    log.warning(
        "this preset is meant for a GPU: here its whole budget would take at least %s. "
        "+sweep=%s suits a CPU. Stopping with Ctrl-C loses nothing.",
        duration(flops / rate / workers), small,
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
        from memlab.training.choice import choose_stack
        from memlab.training.data import StackData
        from memlab.training.device import arithmetic

        batch = job.protocol.batch(max(job.sizes or [256]))
        if self.device.type == "cpu":
            batch = max(1, min(batch, int(MEASURED_FLOPS / job.flops_per_example)))
        protocol = dataclasses.replace(job.protocol, batch_size=batch, last_batch="full")
        options = dataclasses.replace(job.options, compile=False)
        job = dataclasses.replace(job, protocol=protocol, options=options)
        kind, width = choose_stack(job, self.device)
        width = width if batch * job.flops_per_example < 1e9 else 1
        with arithmetic(job, self.device):
            stack = kind(job, StackData(job, self.device), width)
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


def _small_preset(sweep: Sweep) -> str | None:
    return sweep.rows[0].config.get("preset", {}).get("small")


def _examples_left(job: Job, trace: Trace) -> float:
    """The examples that a run has still to train on; an evaluated one counts as a third."""
    total = 0.0
    for trial in job.study.forecast(job.manifest, trace, job.model.count_parameters(job.shape)):
        protocol, size = job.protocol_for(trial.spec), trial.spec.size
        updates = protocol.budget(size)
        evaluated = trial.evaluated + (job.task.validation_size if trial.validated else 0)
        evaluations = -(-updates // protocol.interval(size))
        total += trial.share * (protocol.epochs(size, updates) * size + evaluated * evaluations / 3)
    return total
