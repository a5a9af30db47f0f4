"""The user's own model: how it is built, and the checks that keep it from giving a wrong number.

It comes in one of two forms. An ordinary classifier has `forward(x)`, and is wrapped in a
`Classifier`. A model of token sequences has `forward(inputs, targets, dropout)`, like memlab's.
"""

import copy
import inspect
import textwrap
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from memlab.config import python_objects
from memlab.config.fingerprint import Fingerprint
from memlab.config.settings import convert, memory_limit, not_in_name, suggestion
from memlab.config.user_code import UserCode
from memlab.errors import SettingError
from memlab.models import classifier, probes
from memlab.models.classifier import Classifier
from memlab.models.layers import Dropout
from memlab.models.probes import Counts, check_size, count_unbuilt, random_examples, shaken
from memlab.models.specs import Budget, FastPath, ModelSpec, fit_budget, training_bytes
from memlab.tasks.base import Shape

USUAL_WIDTHS = ("hidden_size", "width", "d_model")
CALLING = "calling model(inputs, targets, dropout)"


@dataclass(frozen=True)
class ModelTraits:
    """What `UserModel.resolve` has found out by building the model.

    Attributes:
        reuses_layers: Whether two builds hold the same layer or tensor, as when a function closes
            over a backbone. Each trial then gets a copy.
        fixed_weights: A hash of the weights that do not depend on the seed, such as those of a
            checkpoint that the code loads; None if there are none.
        is_classifier: Whether its `forward` takes the inputs alone.
        passes: How often a classifier uses each weight on one example, on average.
        fast_path: How to train it as the built-in MLP, if it is one.
    """

    reuses_layers: bool = False
    fixed_weights: str | None = None
    is_classifier: bool = False
    passes: int | None = None
    fast_path: FastPath | None = None


@dataclass(frozen=True, kw_only=True)
class UserModel(ModelSpec):
    """Builds what `model._target_` names, with the other `model.*` keys as its arguments.

    That is a class or a function, or from Python a module whose weights every trial starts from.
    """

    name = "custom"
    usual_lr = 1e-3
    takes_numbers = True

    code: UserCode
    # The budget, and the argument solved from it. A field called `budget` would take that setting
    # away from a constructor that has such an argument.
    solved_budget: dict[str, Any] | None = not_in_name(default=None)
    model_traits: ModelTraits = not_in_name(default=ModelTraits())

    def identity(self) -> dict[str, Any]:
        """Returns the values that enter a trial's name, with the weights that the code loads."""
        if self.model_traits.fixed_weights:
            return super().identity() | {"content": self.model_traits.fixed_weights}
        return super().identity()

    def settings(self) -> dict[str, Any]:
        """Returns the target, its arguments, and the budget if one was solved."""
        hidden = ("solved_budget", "model_traits")
        shown = {k: v for k, v in super().settings().items() if not k.startswith(hidden)}
        return shown | (self.solved_budget or {})

    def resolve(self, shape: Shape) -> Self:
        """Solves any budget, and refuses a model that is too large or gives the wrong logits."""
        if not callable(self.code.definition):
            raise self._refusal("must be a subclass of torch.nn.Module, or a function building one")
        if isinstance(self.code.definition, nn.Module) and self.code.arguments:
            raise SettingError(
                f"model.{next(iter(self.code.arguments))}: a module that is already built takes "
                "no settings; give a function or a class that builds it"
            )
        spec = self._fit_budget(shape)
        spec._check_size(shape)
        with torch.random.fork_rng(devices=[]):
            spec = replace(spec, model_traits=spec._compare_two_builds(shape))
            model = shaken(spec, shape)
            if isinstance(model, Classifier):
                return replace(spec, model_traits=spec._examine_classifier(model.network, shape))
            given = f" on real inputs of the shape {shape.input_shape}" if shape.input_shape else ""
            with self.code.blamed(CALLING + given):
                fault = probes.fault_in_logits(model, shape)
        if fault:
            raise self._refusal(fault)
        return spec

    def notes(self, shape: Shape, without_dropout: bool) -> list[str]:
        """Warns of weights that are never used, and of dropout that the protocol leaves on."""
        notes = []
        is_classifier = self.model_traits.is_classifier
        calling = "calling it in training mode" if is_classifier else CALLING
        with torch.random.fork_rng(devices=[]), self.code.blamed(calling):
            model = shaken(self, shape)
            # They stay trainable, because other examples may reach them.
            if unused := probes.without_gradient(model, shape):
                notes.append(
                    f"{self.code.target}: {textwrap.shorten(', '.join(unused), 100)} got no "
                    "gradient from a few random examples. Weights that are never used still count "
                    "as parameters, unless you freeze or remove them."
                )
            if without_dropout and not is_classifier and probes.has_dropout(model, shape):
                notes.append(
                    f"{self.code.target} has dropout or other noise in training, and this "
                    "protocol does not switch it off in a model of your own."
                )
        return notes

    def check_for_gpu(self, shape: Shape) -> None:
        """Raises SettingError if the model would leave a tensor on the CPU."""
        with torch.random.fork_rng(devices=[]), self.code.blamed("a check for the GPU"):
            probes.run_on_meta(self.build(shape), shape)

    def count_parameters(self, shape: Shape) -> int:
        """Returns the number of weights that require a gradient."""
        return self._counted(shape).trained

    def count_frozen(self, shape: Shape) -> int:
        """Returns the number of weights that require no gradient."""
        return self._counted(shape).frozen

    def passes_per_example(self, shape: Shape) -> int:
        """Returns what was measured for a classifier; any other is taken for a transformer."""
        return self.model_traits.passes or shape.input_length + shape.target_length

    def build(self, shape: Shape) -> nn.Module:
        """Returns a new model in training mode, which shares nothing with the user's objects."""
        with self.code.blamed("building it"), torch.device("cpu"):
            model = self._construct(shape)
            if self.model_traits.reuses_layers:
                model = copy.deepcopy(model)
            if self._is_imported_sequence_model:  # its stored trials began as it was built
                return model
            if self.model_traits.fast_path:
                classifier.flatten_from_the_end(model.get_submodule("network"), shape)
            if isinstance(model, Classifier) and shape.input_shape:
                classifier.give_embeddings_integers(model)
            return model.cpu().train()

    def fast_path(self) -> FastPath | None:
        """Describes the model as the built-in MLP, if it is a `Sequential` of the same layers."""
        return self.model_traits.fast_path

    def can_stack(self, shape: Shape) -> bool:
        """Tests whether trials can share a stack: `vmap` runs, and the model keeps no other state.

        It is tried on the CPU and not timed, so every machine gives the same answer.
        """
        if self.fast_path():
            return True
        with torch.random.fork_rng(devices=[]):
            model = shaken(self, shape)
            parameters = dict(model.named_parameters())
            trained = all(p.requires_grad and p.dtype == torch.float32 for p in parameters.values())
            if not trained or list(model.buffers()):
                return False
            other = shaken(self, shape, seed=1)
            other.load_state_dict(model.state_dict())
            inputs, targets = random_examples(shape)

            def total(parameters: dict[str, Tensor], inputs: Tensor, targets: Tensor) -> Tensor:
                arguments = inputs, targets, Dropout()
                return torch.func.functional_call(model, parameters, arguments).sum()

            try:  # vmap refuses random numbers and control flow that reads a tensor
                logits = model(inputs, targets, Dropout())
                torch.autograd.grad(logits.sum(), list(parameters.values()))
                stacked = {name: parameter.detach()[None] for name, parameter in parameters.items()}
                with warnings.catch_warnings(), sdpa_kernel(SDPBackend.MATH):  # as in a stack
                    # vmap warns where it must loop over the trials, which is slower than no stack.
                    warnings.filterwarnings("error", ".*batching rule")
                    torch.vmap(torch.func.grad(total))(stacked, inputs[None], targets[None])
                alone = other.eval()(inputs[:1], targets[:1], Dropout())
            except Exception:
                return False
            return torch.allclose(alone, logits[:1], 1e-4, 1e-5)

    def change_since(self, identity: Mapping[str, Any]) -> str | None:
        """Says if the code has changed since a trial, or a notebook's value that it reads has."""
        if python_objects.has_changed(f"{self.code.target}@{self.code.source}"):
            return "its model's code, or a value that the code reads, has changed"
        return super().change_since(identity)

    # Building it

    def _construct(self, shape: Shape) -> nn.Module:
        """Calls the user's code, and returns a module that takes `(inputs, targets, dropout)`."""
        definition: Any = self.code.definition
        if isinstance(definition, nn.Module):
            model = definition
        elif self._shape_argument == next(iter(self._parameters_of_code), ""):
            model = definition(shape, **self.code.arguments)
        elif self._shape_argument:
            model = definition(shape=shape, **self.code.arguments)
        else:
            model = definition(**self.code.arguments)
        if not isinstance(model, nn.Module):
            raise self._refusal(f"must build a torch.nn.Module, and gave a {type(model).__name__}")
        takes_all_three = self._shape_argument and _accepts(model.forward, 3)
        if _accepts(model.forward, 1) and not takes_all_three:
            model = Classifier(model)
        if any(map(nn.parameter.is_lazy, chain(model.parameters(), model.buffers()))):
            model = copy.deepcopy(model)
            with torch.no_grad():  # the first call gives lazy layers their sizes
                model.eval()(*random_examples(shape), Dropout())
        return model

    @cached_property
    def _parameters_of_code(self) -> Mapping[str, inspect.Parameter]:
        """The arguments that the class or function takes, by name."""
        if isinstance(self.code.definition, nn.Module):
            return {}
        with self.code.blamed("reading its arguments"):
            return inspect.signature(self.code.definition).parameters

    @cached_property
    def _shape_argument(self) -> str | None:
        """The argument that gets the task's `Shape`: `shape`, or a sequence model's first one."""
        definition = self.code.definition
        if "shape" in self._parameters_of_code and "shape" not in self.code.arguments:
            return "shape"
        if isinstance(definition, type) and issubclass(definition, nn.Module):
            takes_inputs_alone = _accepts(definition.forward, 2)  # with `self`
            return None if takes_inputs_alone else next(iter(self._parameters_of_code), None)
        return None

    @cached_property
    def _is_imported_sequence_model(self) -> bool:
        """Whether it is a class from a file, with `forward(inputs, targets, dropout)`."""
        definition: Any = self.code.definition
        is_class = isinstance(definition, type) and issubclass(definition, nn.Module)
        if not is_class or python_objects.is_reference(self.code.target):
            return False
        return bool(self._shape_argument) and _accepts(definition.forward, 4)  # with `self`

    # Examining it

    def _check_size(self, shape: Shape) -> None:
        """Refuses a model with nothing to train, or with more weights than memory holds."""
        parameters, frozen = self._counted(shape)
        if not parameters:
            raise self._refusal("it has no parameters to train")
        count = partial(self._count_with, shape)
        check_size(parameters, count, self.code.arguments, "model.", self.code.key)
        if training_bytes(parameters, frozen) > memory_limit():
            raise self._refusal(f"its {frozen:,} frozen weights do not fit in memory")

    def _compare_two_builds(self, shape: Shape) -> ModelTraits:
        """Builds the model from two seeds, and finds the layers and weights that both have."""
        if self._is_imported_sequence_model:  # its stored trials are named by its files alone
            return ModelTraits()
        models, hashes = [], []
        for seed in (0, 1):
            torch.default_generator.manual_seed(seed)
            with self.code.blamed("building it"), torch.device("cpu"):
                models.append(self._construct(shape))
            tensors = [*models[-1].named_parameters(), *models[-1].named_buffers()]
            hashes.append({(name, Fingerprint(tensor).digest) for name, tensor in tensors})
        first, second = ({*m.modules(), *m.parameters(), *m.buffers()} for m in models)
        fixed = sorted(hashes[0] & hashes[1])
        return ModelTraits(
            reuses_layers=not first.isdisjoint(second),
            fixed_weights=Fingerprint(fixed).digest if fixed else None,
        )

    def _examine_classifier(self, network: nn.Module, shape: Shape) -> ModelTraits:
        """Refuses a classifier that cannot learn the task, and otherwise returns its traits."""
        with self.code.blamed(f"calling it on {classifier.describe_inputs(shape)}"):
            if fault := classifier.fault_in_classifier(network, shape):
                raise self._refusal(fault)
            passes = classifier.uses_per_weight(network, shape)
        fast_path = classifier.as_mlp(network, shape)
        return replace(self.model_traits, is_classifier=True, passes=passes, fast_path=fast_path)

    def _counted(self, shape: Shape) -> Counts:
        """Counts the trained and the frozen weights, once for each shape."""
        if shape not in self._counts:
            with self.code.blamed("building it"):
                self._counts[shape] = count_unbuilt(partial(self._construct, shape))
        return self._counts[shape]

    @cached_property
    def _counts(self) -> dict[Shape, Counts]:
        """The cache of `_counted`."""
        return {}

    def _count_with(self, shape: Shape, arguments: dict[str, Any]) -> int:
        """Counts the trained weights that the model would have with other arguments."""
        return self._with_arguments(arguments).count_parameters(shape)

    def _fit_budget(self, shape: Shape) -> Self:
        """Returns the model with `budget` among its arguments replaced by the width that it gives.

        A constructor that can take `budget` gets it, unless `budget_solves` is set.
        """
        arguments = dict(self.code.arguments)
        accepted = self._parameters_of_code
        takes_any = any(argument.kind is argument.VAR_KEYWORD for argument in accepted.values())
        key = arguments.pop("budget_solves", None)
        if not key and ("budget" in accepted or takes_any):
            return self._with_arguments(arguments)
        given = arguments.pop("budget", None)
        if given is None:
            return self._with_arguments(arguments)

        budget = convert(given, Budget, "model.budget")
        names = [name for name in accepted if name != self._shape_argument]
        key = key or next((name for name in USUAL_WIDTHS if name in names), None)
        if not key or not (key in names or takes_any):
            raise SettingError(
                f"model.budget_solves={key or 'null'}: name the argument of {self.code.target} "
                f"that model.budget is to set{suggestion(key or '', names)}"
            )

        def count(width: int) -> int:
            return self._count_with(shape, arguments | {key: width})

        def run(width: int) -> None:
            """Tries a forward pass, in which heads that do not divide the width may first fail."""
            if count(width) <= probes.parameter_limit():  # a larger one is refused for its size
                model = self._with_arguments(arguments | {key: width}).build(shape)
                with self.code.blamed(CALLING):
                    model.eval()(*random_examples(shape), Dropout())

        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
            width = fit_budget(count, budget, key, arguments.get(key), check=run)
        solved = {"budget": budget, "budget_solves": key}
        return replace(self._with_arguments(arguments | {key: width}), solved_budget=solved)

    def _with_arguments(self, arguments: dict[str, Any]) -> Self:
        """Returns the same model with other arguments for its constructor."""
        return replace(self, code=replace(self.code, arguments=arguments))

    def _refusal(self, reason: str) -> SettingError:
        """Returns the error that names this model and says why it cannot be used."""
        return SettingError(f"{self.code.key}={self.code.target}: {reason}")


def _accepts(function: Callable[..., Any], count: int) -> bool:
    """Whether a function can be called with so many positional arguments and no others."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a TorchScript method has no signature, and is taken for a classifier's
        return count == 1
    return True
