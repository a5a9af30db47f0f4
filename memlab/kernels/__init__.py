"""Optional compiled CPU kernels, wrapped for autograd. Without a C++ compiler, PyTorch runs."""

import ctypes
import functools
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from memlab.tasks.base import Shape

SOURCE = str(Path(__file__).with_name("kernels.cpp"))
FLAGS = ["-std=c++17", "-O2", "-march=native", "-fno-math-errno", "-fno-strict-aliasing"]
ARGUMENT_COUNTS = {"matmul": 11, "mlp_gradients": 12, "dropout": 5, "attention": 8, "adamw": 9}

_active: Any = None


class Mask(ctypes.Structure):
    _fields_ = (
        ("low", ctypes.c_uint32),
        ("high", ctypes.c_uint32),
        ("first", ctypes.c_uint32),
        ("cutoff", ctypes.c_int32),
        ("scale", ctypes.c_float),
    )


@functools.cache
def library() -> ctypes.CDLL | None:
    """Built afresh in each process: it takes a second, and a cache could meet another CPU."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        built = str(Path(folder, "kernels.so"))
        command = [os.environ.get("CXX", "c++"), *FLAGS, "-shared", "-fPIC", "-o", built, SOURCE]
        try:
            subprocess.run(command, check=True, capture_output=True, start_new_session=True)
            loaded = ctypes.CDLL(built)
        except (OSError, subprocess.CalledProcessError):
            return None
    for name, count in ARGUMENT_COUNTS.items():
        getattr(loaded, name).argtypes = [ctypes.c_void_p] * count  # 64-bit integers and pointers
    return loaded


@contextmanager
def enabled(wanted: bool = True) -> Iterator[None]:
    """Inside, memlab's layers use the kernels on float32 CPU tensors."""
    global _active
    before, _active = _active, library() if wanted else None
    try:
        yield
    finally:
        _active = before


def usable(x: Tensor) -> bool:
    return _active is not None and x.is_cpu and x.dtype == torch.float32


def mlp_gradients(
    shape: Shape, layers: Tensor, weights: Tensor, out: Tensor, tokens: Tensor, shares: Tensor
) -> None:
    sizes = shape.input_length, shape.target_length, shape.vocabulary, layers.shape[0]
    pointers = (tensor.data_ptr() for tensor in (weights, out, tokens, shares))
    _active.mlp_gradients(*shares.shape, *sizes, layers.data_ptr(), weights.shape[1], *pointers)


def adamw(state: list[Tensor], rates: Tensor, decayed: int, settings: Tensor) -> None:
    """`state` is the weights, gradient and two moments, each [trials, parameters]."""
    pointers = (tensor.data_ptr() for tensor in (*state, rates, settings))
    _active.adamw(rates.shape[0], state[0].shape[1], decayed, *pointers)


class Linear(torch.autograd.Function):
    """Strides are passed by hand because a view costs as much as a small product."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        x = x.contiguous()
        outputs, inputs = weight.shape
        y = x.new_empty(*x.shape[:-1], outputs)
        _active.matmul(
            x.numel() // inputs, inputs, outputs, x.data_ptr(), inputs, 1,
            weight.data_ptr(), 1, inputs, bias.data_ptr(), y.data_ptr(),
        )  # fmt: skip
        ctx.save_for_backward(x, weight)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        dy, dx, dweight = dy.contiguous(), torch.empty_like(x), torch.empty_like(weight)
        outputs, inputs = weight.shape
        rows = x.numel() // inputs
        _active.matmul(
            rows, outputs, inputs, dy.data_ptr(), outputs, 1,
            weight.data_ptr(), inputs, 1, None, dx.data_ptr(),
        )  # fmt: skip
        _active.matmul(
            outputs, rows, inputs, dy.data_ptr(), 1, outputs,
            x.data_ptr(), inputs, 1, None, dweight.data_ptr(),
        )  # fmt: skip
        return dx, dweight, dy.view(rows, outputs).sum(0)


def _masked(x: Tensor, gate: Tensor | None, mask: Mask) -> Tensor:
    out, gate_at = torch.empty_like(x), None if gate is None else gate.data_ptr()
    _active.dropout(x.numel(), x.data_ptr(), gate_at, out.data_ptr(), ctypes.addressof(mask))
    return out


class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Mask, relu: bool) -> Tensor:
        x = x.contiguous()
        out = _masked(x, x if relu else None, mask)
        ctx.mask = mask
        ctx.save_for_backward(out if relu else None)
        return out

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None]:
        return _masked(dy.contiguous(), ctx.saved_tensors[0], ctx.mask), None, None


def _attention(tensors: list[Tensor], heads: int, causal: bool, mask: Mask | None) -> None:
    examples, length, width = tensors[0].shape
    pointers = (ctypes.c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors))
    backward = len(tensors) > 4
    _active.attention(
        examples, length, heads, width // heads, causal, backward, pointers,
        mask and ctypes.addressof(mask),
    )  # fmt: skip


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, heads: int, causal: bool, mask: Mask | None
    ) -> Tensor:
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        out = torch.empty_like(q)
        ctx.settings = heads, causal, mask
        ctx.save_for_backward(q, k, v)
        _attention([q, k, v, out], *ctx.settings)
        return out

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        gradients = [torch.empty_like(tensor) for tensor in inputs]
        _attention([*inputs, dout.contiguous(), *gradients], *ctx.settings)
        return *gradients, None, None, None
