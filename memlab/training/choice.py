"""Chooses the kind of stack that trains a job."""

import torch

from memlab.training import kernel_stack
from memlab.training.device import stack_width, uses_graph
from memlab.training.graph import GraphStack
from memlab.training.job import Job
from memlab.training.solo import SoloStack, needs_solo
from memlab.training.stack import Stack


def choose_stack(job: Job, device: torch.device) -> tuple[type[Stack], int]:
    """The kind of stack and its width."""
    native = kernel_stack.accepts(job, device)
    if needs_solo(job):
        return (kernel_stack.KernelSoloStack if native else SoloStack), 1
    if uses_graph(job, device):
        return GraphStack, stack_width(job, device)
    kind = kernel_stack.KernelStack if native else Stack
    return kind, stack_width(job, device)
