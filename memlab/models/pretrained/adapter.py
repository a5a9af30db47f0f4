"""Adds a LoRA adapter to a model, and gives it back as the files that peft reads."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from peft import LoraConfig, get_peft_model
from peft.tuners import lora
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.pytorch_utils import Conv1D  # GPT-2's linear layer, whose weight is transposed

from memlab.models.pretrained.hub import ADAPTER, ADAPTER_WEIGHTS, quiet

LINEAR_LAYERS = (nn.Linear, Conv1D)
# peft refuses `out_proj` in these, since their fused kernels would pass its adapter by.
MAMBAS = ("mamba", "mamba2", "falcon_mamba", "falcon_h1", "nemotron_h")


def adaptable(model: Any) -> list[str]:
    """Returns the names of the linear layers that can take an adapter. The head is not one."""
    # The decoder leaves out any part that reads images.
    inside = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    names = [name for name, layer in model.named_modules() if layer in inside and _is_linear(layer)]
    if model.config.model_type in MAMBAS:
        return [name for name in names if not name.endswith(".out_proj")]
    return names


def _is_linear(layer: nn.Module) -> bool:
    """Returns whether a layer maps rows linearly. A subclass, such as a router, may not."""
    if type(layer) in LINEAR_LAYERS or not isinstance(layer, nn.Linear):
        return isinstance(layer, LINEAR_LAYERS)
    with suppress(Exception):
        return layer(layer.weight.new_zeros(1, layer.in_features)).shape == (1, layer.out_features)
    return False


def add_adapter(model: Any, modules: list[str], rank: int, alpha: float) -> Any:
    """Returns the model with a new adapter on the named modules, which at first changes nothing."""
    config = LoraConfig(r=rank, lora_alpha=alpha, target_modules=modules, task_type="CAUSAL_LM")
    model = get_peft_model(model, config)
    for layer in model.modules():
        if type(layer) is lora.Linear and type(layer.base_layer) in LINEAR_LAYERS:
            layer.__class__ = InPlaceLora
    return model


def adapter_files(model: Any) -> dict[str, bytes]:
    """Returns what `PeftModel.from_pretrained` reads of a peft model, by file name."""
    with tempfile.TemporaryDirectory() as folder, quiet():
        model.save_pretrained(folder, save_embedding_layers=False)
        return {name: Path(folder, name).read_bytes() for name in (ADAPTER, ADAPTER_WEIGHTS)}


class InPlaceLora(lora.Linear):
    """peft's layer, which adds the adapter's product to the output without three more copies."""

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Returns the base layer's output plus the adapter's. Unusual calls are left to peft."""
        if args or kwargs or self.disable_adapters or self.merged or len(self.scaling) > 1:
            return super().forward(x, *args, **kwargs)
        ((name, scaling),) = self.scaling.items()
        rows = x.reshape(-1, x.shape[-1])
        down = F.linear(rows, self.lora_A[name].weight)
        up = self.lora_B[name].weight.T.to(down.dtype)  # autocast skips an operation in place
        return self.base_layer(rows).addmm_(down, up, alpha=scaling).view(*x.shape[:-1], -1)
