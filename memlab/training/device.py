"""Where a job trains: on the cores or a GPU, how many trials at once, and in what arithmetic.

The choices come from counting operations, never from timing, so a command always makes the same.
"""

import logging
import math
import platform
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version

import torch

from memlab.config.settings import memory_limit
from memlab.errors import SettingError
from memlab.models import kernels
from memlab.models.specs import LARGE_VOCABULARY, training_bytes
from memlab.training.job import Job
from memlab.version import __version__

log = logging.getLogger("memlab")

CPU_WIDTH = 8  # a wider stack leaves the cache and is slower
CPU_BYTES = 2**29
FILLS_A_GPU = 1_000_000  # parameters; such a model gains more from fused attention than stacking
BUSIES_A_GPU = 2e10  # operations in an update; beyond this, a stack's idle rows would cost time
# Round estimates, which lean toward the cores. docs/gpu.md states the rule that they enter.
CORE_RATE = 1e11  # operations a second
GRAPH_SECONDS = 0.002  # a small stack's update on a GPU, with its share of evaluation
EAGER_SECONDS = 0.02  # the same, launched an operation at a time
START_SECONDS = 5.0  # to start CUDA and record a graph
WORKERS_PER_GPU = 4
# Apart from its own exception, PyTorch passes on what CUDA, its libraries and C++ say.
OUT_OF_MEMORY = re.compile(
    "out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC(ATION)?_FAILED"
    "|CUBLAS_STATUS_NOT_INITIALIZED"
)


# How many trials at once


def stack_width(job: Job, device: torch.device) -> int:
    """Returns how many trials to train at once: as asked, or as the cache or the GPU allows."""
    if job.options.stack_width:
        width = job.options.stack_width
    elif device.type == "cpu":
        sets = job.task.sets_in_memory(typical_size(job))
        width = min(CPU_WIDTH, CPU_BYTES // training_bytes(job.parameters, job.frozen), sets)
    else:
        free_bytes = torch.cuda.mem_get_info(device)[0]
        width = min(gpu_width(job), free_bytes // 2 // bytes_per_trial(job))
    return max(1, min(width, job.run_count))


def gpu_width(job: Job) -> int:
    """Returns how many trials a GPU trains at once, if it has the memory for them."""
    if job.parameters + job.frozen >= FILLS_A_GPU:
        return 1
    return min(math.ceil(BUSIES_A_GPU / flops_per_update(job)), job.run_count)


def flops_per_update(job: Job) -> int:
    """Returns the floating-point operations in one update of one trial."""
    return job.protocol.batch(typical_size(job)) * job.flops_per_example


def typical_size(job: Job) -> int:
    """Returns the job's largest training set, or for a search a guess of a bit per parameter."""
    bits = job.task.bits_per_example() or job.shape.target_length
    return max(job.sizes or [1 + int(job.parameters / bits)])


def bytes_per_trial(job: Job) -> int:
    """Guesses generously at a trial's memory on a GPU. If too low, `fit` narrows the stack."""
    shape, size = job.shape, typical_size(job)
    examples = job.trained_at_once or job.protocol.batch(size)
    # A layer keeps far fewer activations per position than it has weights.
    positions = examples * job.model.passes_per_example(shape)
    activations = positions * (job.parameters + job.frozen) // 2
    token_bytes = 2 if shape.vocabulary <= LARGE_VOCABULARY else 4
    data = token_bytes * size * (shape.input_length + shape.target_length)
    spare = 12 * job.parameters  # the copy of the state against which a CUDA graph is checked
    return training_bytes(job.parameters, job.frozen) + spare + activations + data


def out_of_memory(error: BaseException | None) -> bool:
    """Says whether an error, or one that caused it, means that some device's memory ran out."""
    if error is None:
        return False
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    if isinstance(error, RuntimeError) and OUT_OF_MEMORY.search(str(error)):
        return True
    return out_of_memory(error.__cause__)


# In what arithmetic


def uses_graph(job: Job, device: torch.device) -> bool:
    """Says whether a stack of this job's trials replays its updates as a CUDA graph."""
    return device.type == "cuda" and job.options.kernels and not job.options.compile


def uses_kernels(job: Job, device: torch.device) -> bool:
    """Says whether the job may use the C++ kernels on this device, and they can be built."""
    is_plain = job.protocol.precision == "fp32" and not job.options.compile
    return job.options.kernels and device.type == "cpu" and is_plain and bool(kernels.library())


@contextmanager
def arithmetic(job: Job, device: torch.device) -> Iterator[None]:
    """Sets up repeatable arithmetic for the block: one thread, and the kernels if they apply.

    One thread fixes the order of sums, whatever the number of workers.
    """
    if device.type == "cuda":
        torch.cuda.set_device(device)  # else graphs and libraries would set up on the first GPU
    matmul = torch.backends.cuda.matmul
    threads = torch.get_num_threads()
    rounds_partial_sums = matmul.allow_bf16_reduced_precision_reduction
    # Else cuBLAS may round partial sums to bf16, at some stack widths and not at others.
    matmul.allow_bf16_reduced_precision_reduction = False
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # a dead unit's moments decay into slow denormal numbers
    try:
        with kernels.enabled(uses_kernels(job, device)):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
        matmul.allow_bf16_reduced_precision_reduction = rounds_partial_sums


def versions(job: Job, device: torch.device) -> dict[str, str]:
    """Returns the software's versions and the hardware's name, which each trial records."""
    cpu = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return {
        "memlab": __version__,
        "python": platform.python_version(),
        **{name: version(name) for name in ("torch", "lightning", "numpy", *job.model.libraries)},
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
    }


# On which device


@dataclass(frozen=True)
class DeviceGroup:
    """Jobs that run on one kind of device.

    Attributes:
        jobs: Their places in the sweep.
        workers: How many workers they can keep busy.
        gpus: The indices of the GPUs that they run on; none for the cores.
    """

    jobs: list[int]
    workers: int
    gpus: tuple[int, ...] = ()

    @property
    def device(self) -> torch.device:
        """The first of its GPUs, or else the CPU."""
        return torch.device("cuda", self.gpus[0]) if self.gpus else torch.device("cpu")


def place(jobs: Sequence[Job], cores: int) -> list[DeviceGroup]:
    """Divides a sweep between the GPUs and the cores.

    Args:
        jobs: All of the sweep's jobs, finished ones too, so that a resumed sweep keeps its devices.
        cores: How many cores may be used.

    Returns:
        The group for the GPUs and then that for the cores, without either if it has no jobs.
    """
    choice = jobs[0].options.device
    gpus: tuple[int, ...] = ()
    if choice == "cuda":
        gpus = usable_gpus(required=True)
    elif choice == "auto" and torch.cuda.device_count() and any(suits_a_gpu(j, 1) for j in jobs):
        gpus = usable_gpus(required=False)

    pieces = math.inf if any(job.study.in_rounds for job in jobs) else len(jobs)
    cores_per_gpu = min(cores, pieces) / max(1, min(len(gpus), pieces))  # of those at work
    on_gpus, on_cores = [], []
    for number, job in enumerate(jobs):
        if gpus and (choice == "cuda" or suits_a_gpu(job, cores_per_gpu)):
            job.model.check_for_gpu(job.shape)
            on_gpus.append(number)
        else:
            on_cores.append(number)

    groups = []
    if on_gpus:
        gpus, workers = _gpus_with_room([jobs[number] for number in on_gpus], gpus, cores)
        groups.append(DeviceGroup(on_gpus, workers, gpus))
        if any(jobs[number].protocol.precision == "bf16" for number in on_gpus):
            warn_if_bf16_is_emulated(gpus)
    if on_cores:
        most_bytes = max(jobs[number].model.count_bytes(jobs[number].shape) for number in on_cores)
        groups.append(DeviceGroup(on_cores, min(cores, max(1, memory_limit() // most_bytes))))
    return groups


def suits_a_gpu(job: Job, cores: float) -> bool:
    """Says whether a GPU would finish such jobs sooner than that many cores, start-up included."""
    has_graph = (job.options.compile or job.options.kernels) and not job.trains_alone
    updates = job.protocol.budget(typical_size(job))
    on_gpu = START_SECONDS + updates * (GRAPH_SECONDS if has_graph else EAGER_SECONDS)
    on_cores = updates * _stack_flops(job) / (CORE_RATE * max(cores, 1))
    return on_gpu < on_cores


def _stack_flops(job: Job) -> int:
    """Returns the operations in one update of all the trials that a GPU would train at once."""
    if job.trains_alone or job.study.in_rounds:
        return flops_per_update(job)
    return flops_per_update(job) * gpu_width(job)


def _gpus_with_room(
    jobs: Sequence[Job], gpus: tuple[int, ...], cores: int
) -> tuple[tuple[int, ...], int]:
    """Returns the GPUs that have room for each of these jobs, and how many workers to start.

    Raises:
        SettingError: If no GPU has room.
    """
    memory = {gpu: torch.cuda.get_device_properties(gpu).total_memory for gpu in gpus}
    largest = max(jobs, key=least_bytes_on_gpu)
    needed = least_bytes_on_gpu(largest)
    gpus = tuple(gpu for gpu in gpus if memory[gpu] >= needed)
    if not gpus:
        frozen = f" beside {largest.frozen:,} frozen ones" if largest.frozen else ""
        raise SettingError(
            f"device={largest.options.device}: training {largest.parameters:,} parameters{frozen} "
            f"takes at least {needed / 1e9:,.1f} GB, and the largest GPU has "
            f"{max(memory.values()) / 1e9:,.1f} GB; choose a smaller model, or set device=cpu"
        )
    by_memory = min(memory[gpu] for gpu in gpus) // (2 * needed)  # half is left for activations
    per_gpu = max(1, min(*map(workers_per_gpu, jobs), by_memory, cores // len(gpus)))
    # Workers start together. Each loads a model in main memory, and builds a trial's beside it.
    host_bytes = max(10 * job.parameters + 6 * job.frozen for job in jobs)
    return gpus, max(1, min(len(gpus) * per_gpu, memory_limit() // host_bytes))


def least_bytes_on_gpu(job: Job) -> int:
    """Returns the memory without which a trial cannot train: weights, gradients and moments."""
    return (8 if job.protocol.optimizer else 16) * job.parameters + 4 * job.frozen


def workers_per_gpu(job: Job) -> int:
    """Returns how many workers share a GPU. They take turns, which helps only small updates."""
    return WORKERS_PER_GPU if _stack_flops(job) < BUSIES_A_GPU else 1


# Which GPUs work


def gpu_count(device: str) -> int:
    """Counts the GPUs that the `device` setting allows, usable or not, without starting CUDA."""
    count = 0 if device == "cpu" else torch.cuda.device_count()
    if device == "cuda" and not count:
        raise SettingError("device=cuda: PyTorch sees no CUDA device")
    return count


def usable_gpus(required: bool = False) -> tuple[int, ...]:
    """Returns the GPUs that this PyTorch can run on, and says in one line why it skips any other.

    Raises:
        SettingError: If one is `required`, and there is none.
    """
    seen = range(torch.cuda.device_count())  # even those that the driver or the build cannot use
    with warnings.catch_warnings(record=True) as caught:  # PyTorch's own run to many lines
        warnings.simplefilter("always")
        if seen and not torch.cuda.is_available():
            reason = "its driver does not start"
            if caught:
                reason = str(caught[0].message).split(". ")[0]
            faults = dict.fromkeys(seen, " ".join(reason.split()))
        else:
            faults = {gpu: fault for gpu in seen if (fault := _why_unusable(gpu))}
    gpus = tuple(gpu for gpu in seen if gpu not in faults)
    why = "; ".join(dict.fromkeys(faults.values()))
    if required and not gpus:
        raise SettingError(f"device=cuda: {why or 'PyTorch sees no CUDA device'}")
    if faults:
        instead = "the other GPUs" if gpus else "the CPU"
        log.warning(
            "PyTorch %s cannot use a GPU here (%s): using %s", torch.__version__, why, instead
        )
    return gpus


def _why_unusable(gpu: int) -> str | None:
    """Returns the reason why PyTorch cannot run on the GPU of this index; None if it can."""
    try:
        major, minor = torch.cuda.get_device_capability(gpu)
    except AssertionError:  # "Invalid device id": the count came from NVML, and CUDA has fewer
        return "CUDA sees fewer GPUs than are installed, as it does under MIG"
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).splitlines()[0]
    if torch.version.hip or runs_on(10 * major + minor, torch.cuda.get_arch_list()):
        return None
    return f"it has no kernels for the {torch.cuda.get_device_name(gpu)}, sm_{major}{minor}"


def runs_on(capability: int, architectures: Sequence[str]) -> bool:
    """Says whether a build for these architectures runs on a GPU of a capability such as 86.

    `sm_86` runs on 8.6 to 8.9, and `compute_86` on any later one too.
    """
    for architecture in architectures:
        kind, number = architecture.rstrip("af").split("_")
        is_same_generation = int(number) // 10 == capability // 10
        if int(number) <= capability and (kind == "compute" or is_same_generation):
            return True
    return False


def warn_if_bf16_is_emulated(gpus: Sequence[int]) -> None:
    """Logs a warning if any of these GPUs is older than Ampere, and so has no native bf16."""
    # `is_bf16_supported` has this rule, but for the current GPU alone.
    old = [gpu for gpu in gpus if torch.cuda.get_device_capability(gpu)[0] < 8]
    if old and not torch.version.hip:
        log.warning(
            "protocol.precision=bf16: the %s only emulates it, so fp32 is likely to be faster",
            torch.cuda.get_device_name(old[0]),
        )
