"""How wide a job's stack is on a device, and the arithmetic that it runs under."""

import math
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

import torch

from memlab.errors import SettingError
from memlab.models import kernels
from memlab.training.job import Job
from memlab.version import __version__

CPU_WIDTH = 8  # a wider stack leaves the cache and is slower
CPU_BYTES = 2**29
FILLS_A_GPU = 1_000_000  # parameters; such a model gains more from fused attention than stacking
BUSIES_A_GPU = 2e10  # operations in an update; beyond this, a stack's idle rows would cost time
# Apart from its own exception, PyTorch passes on what CUDA, its libraries and C++ say.
OUT_OF_MEMORY = re.compile(
    "out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC(ATION)?_FAILED"
    "|CUBLAS_STATUS_NOT_INITIALIZED"
)


def gpu_count(device: str) -> int:
    """The cards that PyTorch sees, without starting CUDA. It may not be able to use them all."""
    count = 0 if device == "cpu" else torch.cuda.device_count()
    if device == "cuda" and not count:
        raise SettingError("device=cuda: PyTorch sees no CUDA device")
    return count


def stack_width(job: Job, device: torch.device) -> int:
    shape = job.task.shape
    parameters = job.model.count_parameters(shape)
    if job.options.stack_width:
        width = job.options.stack_width
    elif device.type == "cpu":
        sets = job.task.sets_in_memory(typical_size(job))
        width = min(CPU_WIDTH, CPU_BYTES // (16 * parameters), sets)
    else:
        free = torch.cuda.mem_get_info(device)[0]
        width = min(card_width(job), free // 2 // bytes_per_trial(job))
    return max(1, min(width, len(job.runs)))


def card_width(job: Job) -> int:
    """The trials that a GPU with room for them trains at once."""
    if job.model.count_parameters(job.shape) >= FILLS_A_GPU:
        return 1
    return min(math.ceil(BUSIES_A_GPU / flops_per_update(job)), len(job.runs))


def flops_per_update(job: Job) -> int:
    """Of one trial."""
    return job.protocol.batch(typical_size(job)) * job.flops_per_example


def typical_size(job: Job) -> int:
    """The job's largest training set, or for a search a guess of a bit per parameter."""
    bits = job.task.bits_per_example() or job.shape.target_length
    return max(job.sizes or [1 + int(job.model.count_parameters(job.shape) / bits)])


def bytes_per_trial(job: Job) -> int:
    """A generous guess; running out of memory narrows the stack anyway."""
    shape, protocol = job.task.shape, job.protocol
    parameters = job.model.count_parameters(shape)
    # A layer keeps far fewer activations per position than it has weights.
    size = typical_size(job)
    passes = (protocol.micro_batch or protocol.batch(size)) * job.model.passes_per_example(shape)
    data = 2 * size * (shape.input_length + shape.target_length)
    return 32 * parameters + passes * parameters // 2 + data


def out_of_memory(error: BaseException | None) -> bool:
    """Whether an error, or one that caused it, means that some device's memory ran out."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    said = isinstance(error, RuntimeError) and OUT_OF_MEMORY.search(str(error))
    return error is not None and (bool(said) or out_of_memory(error.__cause__))


def uses_graph(job: Job, device: torch.device) -> bool:
    return device.type == "cuda" and job.options.kernels and not job.options.compile


def uses_kernels(job: Job, device: torch.device) -> bool:
    plain = job.protocol.precision == "fp32" and not job.options.compile
    return job.options.kernels and device.type == "cpu" and plain and bool(kernels.library())


@contextmanager
def arithmetic(job: Job, device: torch.device) -> Iterator[None]:
    """Runs the block on one thread, with the kernels on if they apply.

    One thread fixes the order of sums, whatever the number of workers.
    """
    if device.type == "cuda":
        torch.cuda.set_device(device)  # else graphs and libraries would set up on the first card
    threads, matmul = torch.get_num_threads(), torch.backends.cuda.matmul
    rough_sums = matmul.allow_bf16_reduced_precision_reduction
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
        matmul.allow_bf16_reduced_precision_reduction = rough_sums


def versions(job: Job, device: torch.device) -> dict[str, str]:
    cpu = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    fast = uses_kernels(job, device) or uses_graph(job, device)
    path = "compiled" if job.options.compile else "kernels" if fast else "eager"
    return {
        "memlab": __version__,
        "python": platform.python_version(),
        **{name: version(name) for name in ("torch", "lightning", "numpy", *job.model.libraries)},
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
        "code_path": path,
    }
