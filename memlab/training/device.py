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
GRAPH_SECONDS = 0.002  # a small stack's update on a card, with its share of evaluation
EAGER_SECONDS = 0.02  # the same, launched an operation at a time
START_SECONDS = 5.0  # to start CUDA and record a graph
WORKERS_PER_CARD = 4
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
    """How many trials to train at once: as asked, or as the cache or the card's memory allows."""
    if job.options.stack_width:
        width = job.options.stack_width
    elif device.type == "cpu":
        sets = job.task.sets_in_memory(typical_size(job))
        width = min(CPU_WIDTH, CPU_BYTES // training_bytes(job.parameters, job.frozen), sets)
    else:
        free = torch.cuda.mem_get_info(device)[0]
        width = min(card_width(job), free // 2 // bytes_per_trial(job))
    return max(1, min(width, job.run_count))


def card_width(job: Job) -> int:
    """The trials that a GPU with room for them trains at once."""
    if job.parameters + job.frozen >= FILLS_A_GPU:
        return 1
    return min(math.ceil(BUSIES_A_GPU / flops_per_update(job)), job.run_count)


def flops_per_update(job: Job) -> int:
    """The operations in one update of one trial."""
    return job.protocol.batch(typical_size(job)) * job.flops_per_example


def typical_size(job: Job) -> int:
    """The job's largest training set, or for a search a guess of a bit per parameter."""
    bits = job.task.bits_per_example() or job.shape.target_length
    return max(job.sizes or [1 + int(job.parameters / bits)])


def bytes_per_trial(job: Job) -> int:
    """A generous guess at a trial's memory on a card. If it is too low, the stack is narrowed."""
    shape, size, weights = job.shape, typical_size(job), job.parameters + job.frozen
    examples = job.trained_at_once or job.protocol.batch(size)
    # A layer keeps far fewer activations per position than it has weights.
    activations = examples * job.model.passes_per_example(shape) * weights // 2
    token = 2 if shape.vocabulary <= LARGE_VOCABULARY else 4
    data = token * size * (shape.input_length + shape.target_length)
    spare = 12 * job.parameters  # the copy of the state against which a CUDA graph is checked
    return training_bytes(job.parameters, job.frozen) + spare + activations + data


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
    """Sets up repeatable arithmetic for the block: one thread, and the kernels if they apply.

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
    """The software and hardware that a trial records."""
    cpu = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return {
        "memlab": __version__,
        "python": platform.python_version(),
        **{name: version(name) for name in ("torch", "lightning", "numpy", *job.model.libraries)},
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
    }


@dataclass(frozen=True)
class DeviceGroup:
    """Jobs that run on one kind of device, and the workers that they can keep busy."""

    jobs: list[int]  # their places in the sweep
    workers: int
    cards: tuple[int, ...] = ()  # none: the cores

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.cards[0]) if self.cards else torch.device("cpu")


def place(jobs: Sequence[Job], cores: int) -> list[DeviceGroup]:
    """Divides a sweep between the cards and the cores. A group that has no jobs is left out.

    Give it the finished jobs too, so that a resumed sweep keeps its devices.
    """
    choice = jobs[0].options.device
    seen = 0 if choice == "cpu" else torch.cuda.device_count()
    wanted = choice == "cuda" or (seen and any(suits_a_card(job, 1) for job in jobs))
    cards = usable_cards(required=choice == "cuda") if wanted else ()
    # The cores that would be at work, for each card that would be.
    pieces = math.inf if any(job.study.in_rounds for job in jobs) else len(jobs)
    rivals = min(cores, pieces) / max(1, min(len(cards), pieces))
    large = [
        n for n, job in enumerate(jobs) if cards and (choice == "cuda" or suits_a_card(job, rivals))
    ]
    for n in large:
        jobs[n].model.check_for_gpu(jobs[n].shape)
    if large:
        cards, card_workers = _fit_on_cards([jobs[n] for n in large], cards, cores)
    small = sorted(set(range(len(jobs))) - set(large))
    most_bytes = max((jobs[n].model.count_bytes(jobs[n].shape) for n in small), default=1)
    groups = [
        DeviceGroup(large, card_workers if large else 0, cards),
        DeviceGroup(small, min(cores, max(1, memory_limit() // most_bytes))),
    ]
    if any(jobs[n].protocol.precision == "bf16" for n in large):
        warn_if_bf16_is_emulated(cards)
    return [group for group in groups if group.jobs]


def _fit_on_cards(
    jobs: Sequence[Job], cards: tuple[int, ...], cores: int
) -> tuple[tuple[int, ...], int]:
    """The cards with room for each of these jobs, and how many workers they and the host hold."""
    memory = {card: torch.cuda.get_device_properties(card).total_memory for card in cards}
    largest = max(jobs, key=least_bytes_on_card)
    needed = least_bytes_on_card(largest)
    if not (cards := tuple(card for card in cards if memory[card] >= needed)):
        frozen = f" beside {largest.frozen:,} frozen ones" if largest.frozen else ""
        raise SettingError(
            f"device={largest.options.device}: training {largest.parameters:,} parameters{frozen} "
            f"takes at least {needed / 1e9:,.1f} GB, and the largest card has "
            f"{max(memory.values()) / 1e9:,.1f} GB; choose a smaller model, or set device=cpu"
        )
    room = min(memory[card] for card in cards) // (2 * needed)  # half is left for activations
    sharing = max(1, min(*map(workers_per_card, jobs), room, cores // len(cards)))
    # Workers start together. Each loads a model in main memory, and builds a trial's beside it.
    on_host = max(10 * job.parameters + 6 * job.frozen for job in jobs)
    return cards, max(1, min(len(cards) * sharing, memory_limit() // on_host))


def least_bytes_on_card(job: Job) -> int:
    """The memory without which a trial cannot train: weights, gradients and AdamW's moments."""
    return (8 if job.protocol.optimizer else 16) * job.parameters + 4 * job.frozen


def suits_a_card(job: Job, cores: float) -> bool:
    """Whether a card would get through such jobs sooner than that many cores, start-up included."""
    graph = (job.options.compile or job.options.kernels) and not job.trains_alone
    updates = job.protocol.budget(typical_size(job))
    on_card = START_SECONDS + updates * (GRAPH_SECONDS if graph else EAGER_SECONDS)
    return on_card < updates * _stack_flops(job) / (CORE_RATE * max(cores, 1))


def workers_per_card(job: Job) -> int:
    """How many workers share a card. They take turns, so several help only with small updates."""
    return WORKERS_PER_CARD if _stack_flops(job) < BUSIES_A_GPU else 1


def _stack_flops(job: Job) -> int:
    """The operations in one update of all the trials that a card would train at once."""
    alone = job.trains_alone or job.study.in_rounds
    return flops_per_update(job) * (1 if alone else card_width(job))


def usable_cards(required: bool = False) -> tuple[int, ...]:
    """The cards that this PyTorch can run on. It says in one line why any other is passed over."""
    seen = torch.cuda.device_count()  # it counts those that the driver or the build cannot use
    with warnings.catch_warnings(record=True) as said:  # PyTorch's own run to many lines
        warnings.simplefilter("always")
        if seen and not torch.cuda.is_available():
            reason = str(said[0].message).split(". ")[0] if said else "its driver does not start"
            faults = dict.fromkeys(range(seen), " ".join(reason.split()))
        else:
            faults = {card: fault for card in range(seen) if (fault := _fault(card))}
    cards = tuple(card for card in range(seen) if card not in faults)
    why = "; ".join(dict.fromkeys(faults.values()))
    if required and not cards:
        raise SettingError(f"device=cuda: {why or 'PyTorch sees no CUDA device'}")
    if faults:
        instead = "the other cards" if cards else "the CPU"
        log.warning(
            "PyTorch %s cannot use a GPU here (%s): using %s", torch.__version__, why, instead
        )
    return cards


def _fault(card: int) -> str | None:
    try:
        major, minor = torch.cuda.get_device_capability(card)
    except AssertionError:  # "Invalid device id": the count came from NVML, and CUDA has fewer
        return "CUDA sees fewer cards than are installed, as it does under MIG"
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).splitlines()[0]
    if torch.version.hip or runs_on(10 * major + minor, torch.cuda.get_arch_list()):
        return None
    return f"it has no kernels for the {torch.cuda.get_device_name(card)}, sm_{major}{minor}"


def runs_on(capability: int, architectures: Sequence[str]) -> bool:
    """Whether PyTorch's build suits a card: `sm_86` suits 8.6 to 8.9, `compute_86` any later."""
    for architecture in architectures:
        kind, number = architecture.rstrip("af").split("_")
        if int(number) <= capability and (
            kind == "compute" or int(number) // 10 == capability // 10
        ):
            return True
    return False


def warn_if_bf16_is_emulated(cards: Sequence[int]) -> None:
    # `is_bf16_supported` has this rule, but for the current card alone.
    old = [card for card in cards if torch.cuda.get_device_capability(card)[0] < 8]
    if old and not torch.version.hip:
        log.warning(
            "protocol.precision=bf16: the %s only emulates it, so fp32 is likely to be faster",
            torch.cuda.get_device_name(old[0]),
        )
