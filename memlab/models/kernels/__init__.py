"""Optional C++ for the CPU. Without a compiler, PyTorch does the same work.

`cpp/` holds a second implementation of each built-in model, `build.py` compiles it, and
`network.py` calls it. Any other model that trains in a stack gets only the C++ AdamW, from here.
"""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from memlab.models.kernels.build import library
from memlab.models.kernels.network import AdamW, address

_active: ctypes.CDLL | None = None


@contextmanager
def enabled(wanted: bool = True) -> Iterator[None]:
    """Lets stacks of float32 weights on the CPU use the C++ AdamW within the block, if `wanted`."""
    global _active
    before = _active
    _active = library() if wanted else None
    try:
        yield
    finally:
        _active = before


def usable(tensor: Tensor) -> bool:
    """Says whether `adamw` can update this tensor."""
    return _active is not None and tensor.is_cpu and tensor.dtype == torch.float32


def adamw(
    state: Sequence[Tensor],
    gradient: Tensor,
    coefficients: Tensor,
    decayed: int,
    settings: Sequence[float],
) -> None:
    """Clips the gradients of the first `len(coefficients)` trials, and updates them in place.

    Args:
        state: The weights and AdamW's two moments, each by [trial, weight].
        gradient: The gradient, likewise.
        coefficients: Each trial's decay factor, step size and second-moment correction.
        decayed: How many weights at the start of a row take weight decay.
        settings: 1 - beta1, 1 - beta2, eps, and the norm at which gradients are clipped.
    """
    assert _active
    trials = len(coefficients)
    optimizer = AdamW.of(state, decayed, settings)
    rows = address(gradient[:trials], trials, optimizer.length)
    _active.adamw(ctypes.byref(optimizer), trials, rows, address(coefficients, trials, 3))
