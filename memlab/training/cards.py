"""Decides which jobs take a GPU and how many workers share one, by counting operations."""

import logging
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from memlab.errors import SettingError
from memlab.training.device import BUSIES_A_GPU, card_width, flops_per_update, typical_size
from memlab.training.job import Job
from memlab.training.solo import needs_solo

log = logging.getLogger("memlab")

# Round estimates, which lean toward the cores. docs/gpu.md states the rule that they enter.
CORE_RATE = 1e11  # operations a second
GRAPH_SECONDS = 0.002  # a small stack's update on a card, with its share of evaluation
EAGER_SECONDS = 0.02  # the same, launched an operation at a time
START_SECONDS = 5.0  # to start CUDA and record a graph
WORKERS_PER_CARD = 4


@dataclass(frozen=True)
class Group:
    """Jobs that run on one kind of device, and the workers that they can keep busy."""

    jobs: list[int]  # their places in the sweep
    workers: int
    cards: tuple[int, ...] = ()  # none: the cores

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.cards[0]) if self.cards else torch.device("cpu")


def place(jobs: Sequence[Job], cores: int) -> list[Group]:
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
    sharing = min((workers_per_card(jobs[n]) for n in large), default=1)
    groups = [
        Group(large, len(cards) * max(1, min(sharing, cores // max(1, len(cards)))), cards),
        Group(sorted(set(range(len(jobs))) - set(large)), cores),
    ]
    if any(jobs[n].protocol.precision == "bf16" for n in large):
        warn_if_bf16_is_emulated(cards)
    return [group for group in groups if group.jobs]


def suits_a_card(job: Job, cores: float) -> bool:
    """Whether a card would get through such jobs sooner than that many cores, start-up included."""
    graph = (job.options.compile or job.options.kernels) and not needs_solo(job)
    updates = job.protocol.budget(typical_size(job))
    on_card = START_SECONDS + updates * (GRAPH_SECONDS if graph else EAGER_SECONDS)
    return on_card < updates * _stack_flops(job) / (CORE_RATE * max(cores, 1))


def workers_per_card(job: Job) -> int:
    """Workers take turns on a card, so more of them help only while it would wait for the host."""
    return WORKERS_PER_CARD if _stack_flops(job) < BUSIES_A_GPU else 1


def _stack_flops(job: Job) -> int:
    """The operations in one update of all the trials that a card would train at once."""
    alone = needs_solo(job) or job.study.in_rounds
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
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).splitlines()[0]
    if torch.version.hip or runs_on(10 * major + minor, torch.cuda.get_arch_list()):
        return None
    return f"it has no kernels for the {torch.cuda.get_device_name(card)}, sm_{major}{minor}"


def runs_on(capability: int, architectures: Sequence[str]) -> bool:
    """A build for `sm_86` runs on 8.6 to 8.9. One for `compute_86` runs on any later card too."""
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
