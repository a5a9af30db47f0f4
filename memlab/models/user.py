"""The user's own `nn.Module`, and the checks that keep it from giving a wrong number."""

import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from memlab.config.user_code import UserCode
from memlab.errors import SettingError
from memlab.models.layers import Dropout
from memlab.models.size import Counts, check_size, count_unbuilt
from memlab.models.specs import ModelSpec
from memlab.tasks.base import Shape

EXAMPLES = 7
CHECKED_POSITIONS = 32


@dataclass(frozen=True, kw_only=True)
class UserModel(ModelSpec):
    name = "custom"
    usual_lr = 1e-3

    code: UserCode

    def resolve(self, shape: Shape) -> Self:
        found = self.code.found
        if not (isinstance(found, type) and issubclass(found, nn.Module)):
            raise self._refusal("must be a subclass of torch.nn.Module")
        if not (parameters := self.count_parameters(shape)):
            raise self._refusal("it has no parameters to train")
        count = partial(self._count, shape)
        check_size(parameters, count, self.code.arguments, "model.", self.code.key)
        with torch.random.fork_rng(devices=[]):
            model = shaken(self, shape)
            with self.code.blamed("calling model(inputs, targets, dropout)"):
                fault = fault_in_logits(model, shape)
        if fault:
            raise self._refusal(fault)
        return self

    def count_parameters(self, shape: Shape) -> int:
        return self._counted(shape).trained

    def count_frozen(self, shape: Shape) -> int:
        return self._counted(shape).frozen

    def _counted(self, shape: Shape) -> Counts:
        if shape not in self._counts:
            with self.code.blamed("building it"):
                build = partial(self.code.found, shape, **self.code.arguments)
                self._counts[shape] = count_unbuilt(build)
        return self._counts[shape]

    def build(self, shape: Shape) -> nn.Module:
        with self.code.blamed("building it"), torch.device("cpu"):
            return self.code.found(shape, **self.code.arguments)

    def passes_per_example(self, shape: Shape) -> int:
        return shape.input_length + shape.target_length  # unknown, so the most that is usual

    def can_stack(self, shape: Shape) -> bool:
        """Whether its output is a function of its parameters and one example, under `vmap` too.

        It is tried on the CPU and not timed, so every machine gives the same answer.
        """
        with torch.random.fork_rng(devices=[]):
            model, other = shaken(self, shape), shaken(self, shape, seed=1)
            named = dict(model.named_parameters())
            plain = all(p.requires_grad and p.dtype == torch.float32 for p in named.values())
            if not plain or list(model.buffers()):
                return False
            other.load_state_dict(model.state_dict())
            inputs, targets = random_examples(shape)

            def total(parameters: dict[str, Tensor], inputs: Tensor, targets: Tensor) -> Tensor:
                arguments = inputs, targets, Dropout()
                return torch.func.functional_call(model, parameters, arguments).sum()

            try:  # vmap refuses random numbers and control flow that reads a tensor
                logits = model(inputs, targets, Dropout())
                torch.autograd.grad(logits.sum(), list(named.values()))
                stacked = {name: parameter.detach()[None] for name, parameter in named.items()}
                with warnings.catch_warnings(), sdpa_kernel(SDPBackend.MATH):  # as in a stack
                    # vmap warns where it must loop over the trials, which is slower than no stack.
                    warnings.filterwarnings("error", ".*batching rule")
                    torch.vmap(torch.func.grad(total))(stacked, inputs[None], targets[None])
            except Exception:
                return False
            alone = other.eval()(inputs[:1], targets[:1], Dropout())
            return torch.allclose(alone, logits[:1], 1e-4, 1e-5)

    @cached_property
    def _counts(self) -> dict[Shape, Counts]:
        return {}

    def _count(self, shape: Shape, arguments: dict[str, Any]) -> int:
        return count_unbuilt(partial(self.code.found, shape, **arguments)).trained

    def _refusal(self, reason: str) -> SettingError:
        return SettingError(f"{self.code.key}={self.code.target}: {reason}")


def shaken(spec: ModelSpec, shape: Shape, seed: int = 0) -> nn.Module:
    """Its model with noise on the weights, because a layer that starts at zero hides the rest."""
    torch.default_generator.manual_seed(seed)
    model = spec.build(shape)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def random_examples(shape: Shape) -> tuple[Tensor, Tensor]:
    inputs = torch.randint(shape.input_vocabulary, (EXAMPLES, shape.input_length))
    return inputs, torch.randint(shape.target_vocabulary, (EXAMPLES, shape.target_length))


@torch.no_grad()
def fault_in_logits(model: nn.Module, shape: Shape) -> str | None:
    """Why the model's logits cannot be scored, if they cannot."""
    inputs, targets = random_examples(shape)
    logits = _seeded_call(model.eval(), inputs, targets)
    wanted, wide = ((*targets.shape, n) for n in (shape.target_vocabulary, shape.vocabulary))
    if (got := tuple(getattr(logits, "shape", ()))) not in (wanted, wide):
        return f"its logits have shape {got}, not (batch, target, target vocabulary) = {wanted}"
    # Exact match is read from one teacher-forced pass, so a model could copy the answer.
    step = -(-shape.target_length // CHECKED_POSITIONS)
    for position in range(0, shape.target_length, step):
        changed = targets.clone()
        changed[:, position:] = (changed[:, position:] + 1) % shape.target_vocabulary
        seen, after = slice(position + 1), _seeded_call(model, inputs, changed)
        if not torch.allclose(after[:, seen], logits[:, seen], 1e-4, 1e-5, equal_nan=True):
            return (
                f"it sees the answer: its logits up to position {position} change with "
                f"targets[:, {position}:], but may depend only on earlier targets"
            )
    return None


def _seeded_call(model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
    torch.default_generator.manual_seed(0)
    return model(inputs, targets, Dropout())
