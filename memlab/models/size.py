"""Counts the parameters of a model that has no formula, and refuses one that is too large."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from memlab.config.settings import memory_limit
from memlab.errors import SettingError
from memlab.models.specs import MAX_PARAMETERS

BYTES_PER_PARAMETER = 16  # the weight, its gradient and AdamW's two moments
SMALL = 10_000_000  # numbers that are quick to allocate and draw
ALLOCATORS = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)


class Counts(NamedTuple):
    trained: int
    frozen: int


def count_unbuilt(build: Callable[[], nn.Module]) -> Counts:
    """Counts the weights. A large model is built on the meta device, which stores nothing.

    A small one is not, because its constructor may read or cache the tensors that it makes.
    """

    def count() -> Counts:
        weights = list(build().parameters())
        trained = sum(p.numel() for p in weights if p.requires_grad)
        return Counts(trained, sum(p.numel() for p in weights) - trained)

    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        with suppress(MemoryError), _SmallOnly():
            return count()
        with suppress(Exception), torch.device("meta"), _Undrawn():
            return count()
        return count()


def check_size(
    parameters: int, count: Callable[[dict[str, Any]], int], settings: dict[str, Any], prefix: str,
    fallback: str,
) -> None:  # fmt: skip
    """Refuses a model that cannot be trained, naming the setting whose halving saves most."""
    limit = min(MAX_PARAMETERS, memory_limit() // BYTES_PER_PARAMETER)
    if parameters <= limit:
        return
    halved = {fallback: parameters}
    for key, value in settings.items():
        if type(value) is int and value > 1:
            with suppress(Exception):  # half may not be a valid value
                halved[f"{prefix}{key}={value}"] = count(settings | {key: value // 2})
    memory = f" in {memory_limit() / 1e9:.1f} GB of memory" if limit < MAX_PARAMETERS else ""
    raise SettingError(
        f"{min(halved, key=halved.__getitem__)}: the model would have at least {parameters:,} "
        f"parameters; the limit{memory} is {limit:,}"
    )


class _SmallOnly(TorchFunctionMode):
    """Raises MemoryError before the tensors made inside it exceed SMALL numbers."""

    total = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in ALLOCATORS:
            size = args or [kwargs["size"]]
            self.total += torch.empty(*size, device="meta").numel()
            if self.total > SMALL:
                raise MemoryError
        return func(*args, **kwargs)


class _Undrawn(TorchFunctionMode):
    """Skips drawing normal numbers, which on the meta device first imports for seconds."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.Tensor.normal_, nn.init.normal_):
            return args[0] if args else kwargs["tensor"]
        return (torch.empty if func is torch.randn else func)(*args, **kwargs)
