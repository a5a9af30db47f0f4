"""Each model's settings. They import no torch, so a bad setting is refused at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from memlab.config.settings import Between, Component, label
from memlab.errors import SettingError
from memlab.tasks.base import Shape

if TYPE_CHECKING:
    from torch import nn

MAX_PARAMETERS = 2_000_000_000
Width = Annotated[int, Between(1, 10_000_000)]
Depth = Annotated[int, Between(1, 256)]
Budget = Annotated[int, Between(1, MAX_PARAMETERS)]
Rate = Annotated[float, Between(0, 0.99)]


@dataclass(frozen=True, kw_only=True)
class ModelSpec(Component, ABC):
    usual_lr: ClassVar[float] = 5e-4  # what `protocol.lr=null` means
    libraries: ClassVar[tuple[str, ...]] = ()  # whose versions a trial records

    @abstractmethod
    def resolve(self, shape: Shape) -> Self:
        """The same model with every dimension filled in and checked."""

    @abstractmethod
    def count_parameters(self, shape: Shape) -> int:
        """For solving budgets and checking limits; tables report the built model's count."""

    def count_frozen(self, shape: Shape) -> int:
        """The weights that the model holds but does not train."""
        return 0

    @abstractmethod
    def build(self, shape: Shape) -> "nn.Module": ...

    @abstractmethod
    def passes_per_example(self, shape: Shape) -> int:
        """How many times an example goes through the weights: its number of positions, or 1."""

    def can_stack(self, shape: Shape) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class MLPSpec(ModelSpec):
    name = "mlp"
    usual_lr = 1e-2

    num_layers: Annotated[int, Between(0, 256)]
    hidden_size: Annotated[int, Between(0, 10_000_000)] | None
    budget: Budget | None = label()

    def resolve(self, shape: Shape) -> Self:
        if self.num_layers == 0:
            return replace(self, hidden_size=0)
        if self.hidden_size == 0:
            raise SettingError("model.hidden_size=0: a hidden layer needs at least one unit")
        budget = self.budget or (None if self.hidden_size else 10_000)
        width = fit_budget(lambda w: self._count(shape, w), budget, "hidden_size", self.hidden_size)
        return replace(self, hidden_size=width, budget=budget)

    def count_parameters(self, shape: Shape) -> int:
        return int(self._count(shape, self.hidden_size or 0))

    def _count(self, shape: Shape, width: float) -> float:
        sizes = [
            shape.input_length * shape.input_vocabulary,
            *[width] * self.num_layers,
            shape.target_length * shape.target_vocabulary,
        ]
        return sum((sizes[i] + 1) * sizes[i + 1] for i in range(len(sizes) - 1))

    def build(self, shape: Shape) -> "nn.Module":
        from memlab.models.mlp import MLP

        return MLP(shape, self.hidden_size or 0, self.num_layers)

    def passes_per_example(self, shape: Shape) -> int:
        return 1


@dataclass(frozen=True, kw_only=True)
class TransformerSpec(ModelSpec):
    name = "transformer"

    num_layers: Depth
    hidden_size: Width
    num_heads: Width
    d_ff: Width | None
    dropout: Rate
    positions: Literal["sinusoidal", "learned"]
    budget: Budget | None = label()

    def resolve(self, shape: Shape) -> Self:
        check_heads(self.hidden_size, self.num_heads)
        d_ff = fit_budget(lambda w: self._count(shape, w), self.budget, "d_ff", self.d_ff)
        return replace(self, d_ff=d_ff or 4 * self.hidden_size)

    def count_parameters(self, shape: Shape) -> int:
        return int(self._count(shape, self.d_ff or 0))

    def _count(self, shape: Shape, d_ff: float) -> float:
        width = self.hidden_size
        rows = shape.input_vocabulary + (shape.target_length > shape.input_length)
        rows += self.passes_per_example(shape) if self.positions == "learned" else 0
        layers = self.num_layers * layer_parameters(width, d_ff, attentions=2)
        return rows * width + layers + (width + 1) * shape.target_vocabulary

    def build(self, shape: Shape) -> "nn.Module":
        from memlab.models.transformer import Transformer

        assert self.d_ff
        dimensions = self.hidden_size, self.num_layers, self.num_heads, self.d_ff
        return Transformer(shape, *dimensions, self.dropout, self.positions)

    def passes_per_example(self, shape: Shape) -> int:
        return max(shape.input_length, shape.target_length)


@dataclass(frozen=True, kw_only=True)
class GPTSpec(ModelSpec):
    name = "gpt"

    depth: Depth = label()
    num_layers: Depth | None
    hidden_size: Width | None
    num_heads: Width | None
    d_ff: Width | None
    dropout: Rate

    def resolve(self, shape: Shape) -> Self:
        width, heads = self.hidden_size or 64 * self.depth, self.num_heads or self.depth
        check_heads(width, heads)
        layers, d_ff = self.num_layers or self.depth, self.d_ff or 4 * width
        return replace(self, num_layers=layers, hidden_size=width, num_heads=heads, d_ff=d_ff)

    def count_parameters(self, shape: Shape) -> int:
        assert self.hidden_size and self.num_layers and self.d_ff
        width = self.hidden_size
        embeddings = (shape.vocabulary + self.passes_per_example(shape)) * width
        layers = self.num_layers * int(layer_parameters(width, self.d_ff, attentions=1))
        return embeddings + layers + 2 * width + (width + 1) * shape.target_vocabulary

    def build(self, shape: Shape) -> "nn.Module":
        from memlab.models.gpt import GPT

        assert self.hidden_size and self.num_layers and self.num_heads and self.d_ff
        dimensions = self.hidden_size, self.num_layers, self.num_heads, self.d_ff
        return GPT(shape, *dimensions, self.dropout)

    def passes_per_example(self, shape: Shape) -> int:
        return shape.input_length + shape.target_length - 1


def layer_parameters(width: int, d_ff: float, attentions: int) -> float:
    norms = 2 * width * (attentions + 1)
    return attentions * 4 * (width + 1) * width + (2 * width + 1) * d_ff + width + norms


def check_heads(width: int, heads: int) -> None:
    if width % heads:
        raise SettingError(f"model.num_heads={heads}: must divide model.hidden_size={width}")


def fit_budget(
    count: Callable[[float], float], budget: int | None, dimension: str, given: int | None
) -> int | None:
    """The whole width nearest to the one at which the model has `budget` parameters."""
    if budget is None:
        return given
    if count(1) > budget:
        raise SettingError(f"model.budget={budget}: too small; this model needs {count(1):,.0f}")
    from scipy.optimize import brentq

    solved = round(brentq(lambda width: count(width) - budget, 1, budget))
    if given not in (None, solved):
        raise SettingError(
            f"model.{dimension}={given}: model.budget={budget} gives {solved}; "
            "set one of them to null"
        )
    return solved
