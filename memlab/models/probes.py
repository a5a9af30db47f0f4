"""Finds out about a model that memlab did not write, by building it and trying it on examples."""

import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from memlab.config.settings import memory_limit
from memlab.errors import SettingError
from memlab.models.layers import Dropout
from memlab.models.specs import MAX_PARAMETERS, ModelSpec, training_bytes
from memlab.tasks.base import Shape

SMALL = 10_000_000  # numbers that are quick to allocate and draw
ALLOCATORS = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)
EXAMPLES = 7
CHECKED_POSITIONS = 32
ROUNDING = 1e-5  # the most that it changes a logit, as a share of the largest one


class Counts(NamedTuple):
    """A model's numbers of weights."""

    trained: int
    frozen: int


@contextmanager
def one_thread() -> Iterator[None]:
    """Runs a block on one thread, as trials are, so that its rounding is the same everywhere."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def count_unbuilt(build: Callable[[], nn.Module]) -> Counts:
    """Counts the weights of `build()`. A large model is built on the meta device, without memory.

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


def checksum(weights: Iterable[Tensor]) -> int:
    """Returns a checksum of these tensors; 0 if there are none."""
    total = 0
    for weight in weights:
        content = weight.detach().cpu().contiguous().view(-1).view(torch.uint8)
        total = zlib.crc32(content.numpy().data, total)
    return total


def parameter_limit() -> int:
    """Returns the most parameters that a model may have and still be trained on this machine."""
    return min(MAX_PARAMETERS, memory_limit() // training_bytes(1))


def check_size(
    parameters: int,
    count: Callable[[dict[str, Any]], int],
    settings: dict[str, Any],
    prefix: str,
    fallback: str,
) -> None:
    """Refuses a model that is too large to train, and names the setting whose halving saves most.

    `count` gives the parameters for other `settings`. `fallback` is named if no halving helps.
    """
    limit = parameter_limit()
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


def shaken(spec: ModelSpec, shape: Shape, seed: int = 0) -> nn.Module:
    """Builds the model and adds noise to its weights, as a layer of zeros would hide the rest."""
    torch.default_generator.manual_seed(seed)
    model = spec.build(shape)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def random_examples(shape: Shape) -> tuple[Tensor, Tensor]:
    """Returns a few random inputs and targets of this shape, from PyTorch's global generator."""
    if shape.input_shape:
        # Not negative, since a model may take their log, or use them as indices.
        inputs = 2 * torch.rand(EXAMPLES, *shape.input_shape)
    else:
        inputs = torch.randint(shape.input_vocabulary, (EXAMPLES, shape.input_length))
    return inputs, torch.randint(shape.target_vocabulary, (EXAMPLES, shape.target_length))


@torch.no_grad()
@one_thread()
def fault_in_logits(model: nn.Module, shape: Shape) -> str | None:
    """Says what is wrong if the logits have the wrong shape or see the answer; else None."""
    inputs, targets = random_examples(shape)
    logits = _seeded_call(model.eval(), inputs, targets)
    wanted = (*targets.shape, shape.target_vocabulary)
    wide = (*targets.shape, shape.vocabulary)
    if (got := tuple(getattr(logits, "shape", ()))) not in (wanted, wide):
        return f"its logits have shape {got}, not (batch, target, target vocabulary) = {wanted}"
    # Exact match is read from one teacher-forced pass, so a model could copy the answer.
    tolerance = ROUNDING * max(1, float(logits.nan_to_num(0, 0, 0).abs().max()))
    step = -(-shape.target_length // CHECKED_POSITIONS)
    for position in range(0, shape.target_length, step):
        changed = targets.clone()
        changed[:, position:] = (changed[:, position:] + 1) % shape.target_vocabulary
        seen = slice(position + 1)
        after = _seeded_call(model, inputs, changed)
        if not torch.allclose(after[:, seen], logits[:, seen], 1e-4, tolerance, equal_nan=True):
            return (
                f"it sees the answer: its logits up to position {position} change with "
                f"targets[:, {position}:], but may depend only on earlier targets"
            )
    return None


@torch.enable_grad()
def without_gradient(model: nn.Module, shape: Shape) -> list[str]:
    """Names the trainable parameters that the logits of a few examples do not depend on."""
    return unreached(model, _seeded_call(model, *random_examples(shape)))


def unreached(model: nn.Module, logits: Tensor) -> list[str]:
    """Names the trainable parameters that these logits do not depend on."""
    named = {name: p for name, p in model.named_parameters() if p.requires_grad}
    if not logits.requires_grad:
        return list(named)
    gradients = torch.autograd.grad(logits.sum(), list(named.values()), allow_unused=True)
    return [name for name, gradient in zip(named, gradients, strict=True) if gradient is None]


@torch.no_grad()
def has_dropout(model: nn.Module, shape: Shape) -> bool:
    """Returns whether a training pass is random, by PyTorch's generator or memlab's dropout."""
    examples = random_examples(shape)
    dropout = Dropout(torch.zeros(2, dtype=torch.int32))
    before = torch.get_rng_state()
    model.train()(*examples, dropout)
    return dropout.calls > 0 or not torch.equal(before, torch.get_rng_state())


def run_on_meta(model: nn.Module, shape: Shape) -> None:
    """Raises LeftOnCPU if the model, once moved to another device, would still use a CPU tensor.

    The meta device stands in for a GPU. It holds no values, so a model that reads one is checked
    only up to that point.
    """
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            examples = [part.to("meta") for part in random_examples(shape)]
            model.to("meta")
            with _OneDevice():
                for training in (True, False):
                    model.train(training)(*examples, Dropout())
    except LeftOnCPU:
        raise
    except Exception:
        return


class LeftOnCPU(Exception):
    """An operation was given tensors on two devices."""


class _OneDevice(TorchDispatchMode):
    """Refuses to mix devices as CUDA does. The meta device alone lets some mixtures pass."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        if name in ("index", "index_put", "index_put_") and args[0].is_meta:
            tensors = [args[0], *args[2:3]]  # the indices in x[...] may be on the CPU
        mixed = any(x.is_meta for x in tensors) and any(x.is_cpu and x.ndim for x in tensors)
        if mixed and name not in ("copy_", "_pack_padded_sequence"):
            raise LeftOnCPU(
                f"{name} would get a tensor that is still on the CPU; create it with "
                "device=inputs.device, or register it as a buffer"
            )
        return func(*args, **(kwargs or {}))


def _seeded_call(model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
    """Returns the model's logits, with the same random numbers at every call."""
    torch.default_generator.manual_seed(0)
    return model(inputs, targets, Dropout())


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
    """Skips drawing normal numbers, for which the meta device needs seconds of imports."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.Tensor.normal_, nn.init.normal_):
            return args[0] if args else kwargs["tensor"]
        return (torch.empty if func is torch.randn else func)(*args, **kwargs)
