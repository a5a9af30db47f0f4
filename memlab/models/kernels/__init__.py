"""Optional C++ for the CPU. Without a compiler, PyTorch does the same work.

`cpp/` holds a second implementation of each built-in model, `build.py` compiles it, and
`network.py` calls it. Any other model that trains in a stack gets only the C++ AdamW, from here.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from memlab.models.kernels.build import library
from memlab.models.kernels.network import AdamW, address

_active: ctypes.CDLL | None = None


@contextmanager
def enabled(wanted: bool = True) -> Iterator[None]:
    """Inside, stacks of float32 weights on the CPU use the C++ AdamW."""
    global _active
    before, _active = _active, library() if wanted else None
    try:
        yield
    finally:
        _active = before


def usable(x: Tensor) -> bool:
    """Whether `adamw` can update this tensor."""
    return _active is not None and x.is_cpu and x.dtype == torch.float32


def adamw(state: list[Tensor], rates: Tensor, decayed: int, settings: Tensor) -> None:
    """Clips and updates the first `len(rates)` trials.

    `state` is the weights, gradient and two moments, each [trial, parameter].
    """
    assert _active
    (weights, gradient, mean, square), trials = state, len(rates)
    optimizer = AdamW.of([weights, mean, square], decayed, settings.tolist())
    rows = address(gradient[:trials], trials, optimizer.length)
    _active.adamw(ctypes.byref(optimizer), trials, rows, address(rates, trials, 3))
