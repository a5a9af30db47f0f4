"""Matrix products through oneDNN, which on AMD processors are twice as fast as PyTorch's default.

PyTorch sends float32 products to MKL. Nearly all the time of a fine-tune is in those products, so
the model that is trained gets linear layers that call oneDNN where it applies.
"""

import os
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.pytorch_utils import Conv1D  # GPT-2's linear layer, whose weight is transposed

FEWEST_PRODUCTS = 2**22  # below this many multiplications, oneDNN's overhead outweighs its speed
HAS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)

# oneDNN, and PyTorch's layer over it, each keep code for the last 1,024 shapes of product. Batches
# of text differ in length, so that would grow to a quarter of a gigabyte and save no time.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Returns `F.linear(x, weight, bias)`, by the faster way for this device, type and size."""
    is_large = x.numel() * len(weight) >= FEWEST_PRODUCTS
    is_float32 = x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if HAS_ONEDNN and x.is_cpu and is_large and is_float32:
        return OneDnnLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


def speed_up(model: Any) -> None:
    """Makes the plain linear layers of a `transformers` model use `linear`, in place."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = FastLinear
        elif type(layer) is Conv1D:
            layer.__class__ = FastConv1D


class FastLinear(nn.Linear):
    """`nn.Linear`, computed by `linear`."""

    def forward(self, x: Tensor) -> Tensor:
        """Applies the layer."""
        return linear(x, self.weight, self.bias)


class FastConv1D(Conv1D):
    """GPT-2's linear layer, computed by `linear`."""

    def forward(self, x: Tensor) -> Tensor:
        """Applies the layer."""
        return linear(x, self.weight.T, self.bias)


class OneDnnLinear(torch.autograd.Function):
    """oneDNN's linear layer, for which PyTorch has no gradient."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Returns `x @ weight.T + bias`. It keeps `x` only if the weight is trained."""
        context.save_for_backward(x if context.needs_input_grad[1] else None, weight)
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        """Returns the gradients of `x`, `weight` and `bias`, from that of the output."""
        x, weight = context.saved_tensors
        needs_x, needs_weight, needs_bias = context.needs_input_grad
        rows = outer.reshape(-1, outer.shape[-1])
        return (
            linear(outer, weight.T) if needs_x else None,
            rows.T @ x.reshape(len(rows), -1) if needs_weight else None,
            rows.sum(0) if needs_bias else None,
        )
