"""Chooses the kind of stack that trains a job."""

import torch

from memlab.job import Job
from memlab.training.device import stack_width
from memlab.training.solo import SoloStack, needs_solo
from memlab.training.stack import Stack


def choose_stack(job: Job, device: torch.device) -> tuple[type[Stack], int]:
    """The kind of stack and its width."""
    return (SoloStack, 1) if needs_solo(job) else (Stack, stack_width(job, device))
