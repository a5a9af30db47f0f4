"""The user's own `nn.Module`, and the checks that keep it from giving a wrong number."""

import inspect
import textwrap
import warnings
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from memlab.config.settings import convert, memory_limit, not_in_name, suggestion
from memlab.config.user_code import UserCode
from memlab.errors import SettingError
from memlab.models import probes
from memlab.models.layers import Dropout
from memlab.models.probes import Counts, check_size, count_unbuilt, random_examples, shaken
from memlab.models.specs import Budget, ModelSpec, fit_budget, training_bytes
from memlab.tasks.base import Shape

USUAL_WIDTHS = ("hidden_size", "width", "d_model")
CALLING = "calling model(inputs, targets, dropout)"


@dataclass(frozen=True, kw_only=True)
class UserModel(ModelSpec):
    """Builds the class that `model._target_` names, with the other `model.*` keys as arguments."""

    name = "custom"
    usual_lr = 1e-3
    takes_numbers = True

    code: UserCode
    # The budget, and the argument solved from it. A field called `budget` would take that setting
    # away from a constructor that has such an argument.
    solved_budget: dict[str, Any] | None = not_in_name(default=None)

    def resolve(self, shape: Shape) -> Self:
        found = self.code.found
        if not (isinstance(found, type) and issubclass(found, nn.Module)):
            raise self._refusal("must be a subclass of torch.nn.Module")
        spec = self._fit_budget(shape)
        if not (parameters := spec.count_parameters(shape)):
            raise self._refusal("it has no parameters to train")
        count = partial(spec._count, shape)
        check_size(parameters, count, spec.code.arguments, "model.", self.code.key)
        frozen = spec.count_frozen(shape)
        if training_bytes(parameters, frozen) > memory_limit():
            raise self._refusal(f"its {frozen:,} frozen weights do not fit in memory")
        given = f" on real inputs of the shape {shape.input_shape}" if shape.input_shape else ""
        with torch.random.fork_rng(devices=[]), self.code.blamed(CALLING + given):
            fault = probes.fault_in_logits(shaken(spec, shape), shape)
        if fault:
            raise self._refusal(fault)
        return spec

    def settings(self) -> dict[str, Any]:
        values = super().settings()
        own = {key: value for key, value in values.items() if not key.startswith("solved_budget")}
        return own | (self.solved_budget or {})

    def notes(self, shape: Shape, without_dropout: bool) -> list[str]:
        notes = []
        with torch.random.fork_rng(devices=[]), self.code.blamed(CALLING):
            model = shaken(self, shape)
            # They stay trainable, because other examples may reach them.
            if unused := probes.without_gradient(model, shape):
                notes.append(
                    f"{self.code.target}: {textwrap.shorten(', '.join(unused), 100)} got no "
                    "gradient from a few random examples. Weights that are never used still count "
                    "as parameters, unless you freeze or remove them."
                )
            if without_dropout and probes.has_dropout(model, shape):
                notes.append(
                    f"{self.code.target} has dropout or other noise in training, and this "
                    "protocol does not switch it off in a model of your own."
                )
        return notes

    def check_for_gpu(self, shape: Shape) -> None:
        with torch.random.fork_rng(devices=[]), self.code.blamed("a check for the GPU"):
            probes.run_on_meta(self.build(shape), shape)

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
        return shape.input_length + shape.target_length  # unknown, so assume a transformer

    def can_stack(self, shape: Shape) -> bool:
        """Tests whether trials can share a stack: `vmap` runs, and the model keeps no other state.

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

    def _fit_budget(self, shape: Shape) -> Self:
        """Replaces `budget` among the arguments by the width that it gives.

        A constructor that can take `budget` gets it, unless `budget_solves` is set.
        """
        arguments = dict(self.code.arguments)
        accepted = inspect.signature(self.code.found).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in accepted.values())
        key = arguments.pop("budget_solves", None)
        is_own = not key and ("budget" in accepted or takes_any)
        if is_own or (given := arguments.pop("budget", None)) is None:
            return self._with(arguments)
        budget, names = convert(given, Budget, "model.budget"), list(accepted)[1:]
        key = key or next((name for name in USUAL_WIDTHS if name in names), None)
        if not key or not (key in names or takes_any):
            raise SettingError(
                f"model.budget_solves={key or 'null'}: name the argument of {self.code.target} "
                f"that model.budget is to set{suggestion(key or '', names)}"
            )

        def count(width: int) -> int:
            return self._with(arguments | {key: width}).count_parameters(shape)

        def run(width: int) -> None:
            """Heads that do not divide the width may fail only in the forward pass."""
            if count(width) <= probes.parameter_limit():  # a larger one is refused for its size
                model = self._with(arguments | {key: width}).build(shape)
                with self.code.blamed(CALLING):
                    model.eval()(*random_examples(shape), Dropout())

        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
            width = fit_budget(count, budget, key, arguments.get(key), check=run)
        solved = {"budget": budget, "budget_solves": key}
        return replace(self._with(arguments | {key: width}), solved_budget=solved)

    def _with(self, arguments: dict[str, Any]) -> Self:
        return replace(self, code=replace(self.code, arguments=arguments))

    @cached_property
    def _counts(self) -> dict[Shape, Counts]:
        return {}

    def _count(self, shape: Shape, arguments: dict[str, Any]) -> int:
        return count_unbuilt(partial(self.code.found, shape, **arguments)).trained

    def _refusal(self, reason: str) -> SettingError:
        return SettingError(f"{self.code.key}={self.code.target}: {reason}")
