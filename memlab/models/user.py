"""The user's own `nn.Module`, and the checks that keep it from giving a wrong number."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn

from memlab.errors import SettingError
from memlab.models.layers import Dropout
from memlab.models.specs import ModelSpec
from memlab.tasks.base import Shape
from memlab.user_code import UserCode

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
        if not self.count_parameters(shape):
            raise self._refusal("it has no parameters to train")
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            model, (inputs, targets) = self._shaken(shape, 0).eval(), _examples(shape)
            with self.code.blamed("calling model(inputs, targets, dropout)"):
                logits = _seeded_call(model, inputs, targets)
            wanted = (EXAMPLES, shape.target_length, shape.vocabulary)
            if (got := tuple(getattr(logits, "shape", ()))) != wanted:
                raise self._refusal(
                    f"its logits have shape {got}, not (batch, target, vocabulary) = {wanted}"
                )
            # Exact match is read from one teacher-forced pass, so a model could copy the answer.
            step = -(-shape.target_length // CHECKED_POSITIONS)
            for position in range(0, shape.target_length, step):
                changed = targets.clone()
                changed[:, position:] = (changed[:, position:] + 1) % shape.vocabulary
                seen = slice(position + 1)
                after = _seeded_call(model, inputs, changed)
                if not torch.allclose(after[:, seen], logits[:, seen], 1e-4, 1e-5, equal_nan=True):
                    raise self._refusal(
                        f"it sees the answer: its logits up to position {position} change with "
                        f"targets[:, {position}:], but may depend only on earlier targets"
                    )
        return self

    def count_parameters(self, shape: Shape) -> int:
        if shape not in self._counts:
            with torch.random.fork_rng(devices=[]):
                trained = [p for p in self.build(shape).parameters() if p.requires_grad]
            with self.code.blamed("counting its parameters"):
                self._counts[shape] = sum(parameter.numel() for parameter in trained)
        return self._counts[shape]

    def build(self, shape: Shape) -> nn.Module:
        with self.code.blamed("building it"), torch.device("cpu"):
            return self.code.found(shape, **self.code.arguments)

    def passes_per_example(self, shape: Shape) -> int:
        return shape.input_length + shape.target_length  # unknown, so the most that is usual

    def can_stack(self, shape: Shape) -> bool:
        """Whether its output is a function of its parameters and one example, under `vmap` too."""
        with torch.random.fork_rng(devices=[]):
            model, other = self._shaken(shape, 0), self._shaken(shape, 1)
            named = dict(model.named_parameters())
            plain = all(p.requires_grad and p.dtype == torch.float32 for p in named.values())
            if not plain or list(model.buffers()):
                return False
            other.load_state_dict(model.state_dict())
            inputs, targets = _examples(shape)

            def total(parameters: dict[str, Tensor]) -> Tensor:
                arguments = inputs, targets, Dropout()
                return torch.func.functional_call(model, parameters, arguments).sum()

            try:  # vmap refuses random numbers and control flow that reads a tensor
                logits = model(inputs, targets, Dropout())
                torch.autograd.grad(logits.sum(), list(named.values()))
                torch.vmap(torch.func.grad(total))({n: p.detach()[None] for n, p in named.items()})
            except Exception:
                return False
            alone = other.eval()(inputs[:1], targets[:1], Dropout())
            return torch.allclose(alone, logits[:1], 1e-4, 1e-5)

    @cached_property
    def _counts(self) -> dict[Shape, int]:
        return {}

    def _shaken(self, shape: Shape, seed: int) -> nn.Module:
        """With noise on its weights, because a layer that starts at zero would hide the rest."""
        torch.default_generator.manual_seed(seed)
        model = self.build(shape)
        for parameter in model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        return model

    def _refusal(self, reason: str) -> SettingError:
        return SettingError(f"{self.code.key}={self.code.target}: {reason}")


def _examples(shape: Shape) -> tuple[Tensor, Tensor]:
    inputs = torch.randint(shape.vocabulary, (EXAMPLES, shape.input_length))
    return inputs, torch.randint(shape.vocabulary, (EXAMPLES, shape.target_length))


def _seeded_call(model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
    torch.default_generator.manual_seed(0)
    return model(inputs, targets, Dropout())
