"""What memlab asks of any model, the built-in models' settings, and the solver of `model.budget`.

Nothing here imports torch until a model is built, so that a bad setting is refused at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from memlab.config import settings
from memlab.config.settings import Between, Component, not_in_name
from memlab.errors import SettingError
from memlab.tasks.base import Shape, Task

if TYPE_CHECKING:
    from torch import Tensor, nn

    from memlab.models.layers import Dropout
    from memlab.store.files import Store

MAX_PARAMETERS = 2_000_000_000
MAX_WIDTH = 10_000_000
LARGE_VOCABULARY = 2**15  # above this, tokens need 32 bits and logits take most of the memory
LOGITS_AT_ONCE = 2**24
PROJECTIONS = ("query", "key", "value", "out")  # of an attention layer
TRIED_WIDTHS = 64  # how many in a row may fail before a model is taken to be broken at all widths
Width = Annotated[int, Between(1, MAX_WIDTH)]
Depth = Annotated[int, Between(1, 256)]
Budget = Annotated[int, Between(1, MAX_PARAMETERS)]
DropoutRate = Annotated[float, Between(0, 0.99)]


@dataclass(frozen=True)
class FastPath:
    """What a built-in model's faster versions, in C++ and for a GPU, need to know of it."""

    kernel: str  # the C++ twin's name
    parts: list[str]  # the model's modules and parameters, in the order that the twin takes them
    width: int | None
    layers: int | None
    heads: int | None = None
    d_ff: int | None = None
    dropout: float = 0


def training_bytes(trained: int, frozen: int = 0) -> int:
    """Returns the memory that training takes for a model's weights, in float32.

    A trained weight has a gradient and AdamW's two moments, and a new trial's model is built
    beside the old one.
    """
    return 20 * trained + 8 * frozen


@dataclass(frozen=True, kw_only=True)
class ModelSpec(Component, ABC):
    """Describes a model, builds it for a task of a given `Shape`, and knows how to run it.

    A subclass defines the four abstract methods. The defaults of the others suit any module that
    gives logits of shape [batch, target position, vocabulary] from `(inputs, targets, dropout)`.
    """

    usual_lr: ClassVar[float] = 5e-4  # what `protocol.lr=null` means
    libraries: ClassVar[tuple[str, ...]] = ()  # whose versions a trial records
    pretrained: ClassVar[bool] = False  # whether it may know answers before it is trained
    takes_numbers: ClassVar[bool] = False  # whether its inputs may be real numbers, not only tokens
    fused_adamw: ClassVar[bool] = False  # PyTorch's fused kernel is faster, and rounds differently
    shape_type: ClassVar[type[Shape]] = Shape  # of the tasks that `reading` returns

    # Before training

    def task_settings(self, given: Any) -> Any:
        """Returns the `task` group of a config, changed where this model needs it to be."""
        return given

    def reading(self, task: Task) -> Task:
        """Returns the task, converted to the tokens that this model reads."""
        return task

    @abstractmethod
    def resolve(self, shape: Shape) -> Self:
        """Returns the same model with every dimension filled in and checked."""

    def check_rehearsal(self, texts: int) -> None:
        """Raises SettingError if the model cannot rehearse so many `texts` in each update."""
        if texts:
            raise SettingError(f"protocol.rehearse={texts}: needs model=pretrained")

    def check_for_gpu(self, shape: Shape) -> None:
        """Raises SettingError if the model runs on the CPU, but can be shown to fail on a GPU."""
        return

    def notes(self, shape: Shape, without_dropout: bool) -> list[str]:
        """Returns warnings for the report. `without_dropout`: the protocol means to have none."""
        return []

    # Its size

    @abstractmethod
    def count_parameters(self, shape: Shape) -> int:
        """Returns the number of weights that are trained."""

    def count_frozen(self, shape: Shape) -> int:
        """Returns the number of weights that the model holds but does not train."""
        return 0

    def count_bytes(self, shape: Shape) -> int:
        """Returns the memory that training takes for its weights."""
        return training_bytes(self.count_parameters(shape), self.count_frozen(shape))

    @abstractmethod
    def passes_per_example(self, shape: Shape) -> int:
        """Returns how many times an example goes through the weights: its positions, or 1."""

    def size_setting(self, given: Mapping[str, Any]) -> str:
        """Names the setting to change when the model is too large: its greatest whole number.

        Args:
            given: The `model` group of the config, as the user wrote it.
        """
        numbers = {}
        for key, value in settings.dotted(given, "model.").items():
            with suppress(SettingError):
                numbers[key] = settings.count(value, key)
        return max(numbers, key=numbers.__getitem__, default="model")

    # Building and running it

    @abstractmethod
    def build(self, shape: Shape) -> "nn.Module":
        """Returns a new model on the CPU, with weights drawn from PyTorch's global generator."""

    def build_unshared(self, shape: Shape) -> "nn.Module":
        """Returns what `build` does, with no tensor that another model also holds."""
        return self.build(shape)

    def prepare(self, model: Any, examples: "Tensor") -> None:
        """Gets a built `model` ready to train alone on these rows of input and target tokens."""
        return

    def fast_path(self) -> FastPath | None:
        """Describes its faster implementations. A subclass has none: it may build another model."""
        return None

    def can_stack(self, shape: Shape) -> bool:
        """Returns whether several trials can train at once, as the rows of one weight matrix."""
        return True

    def loss(
        self,
        model: Any,
        inputs: "Tensor",
        targets: "Tensor",
        token_weights: "Tensor",
        dropout: "Dropout",
    ) -> "Tensor":
        """Returns the cross-entropy of a built `model` on each target token, as a weighted sum."""
        from torch.nn import functional as F

        logits = model(inputs, targets, dropout).float()
        losses = F.cross_entropy(logits.flatten(0, -2), targets.flatten(), reduction="none")
        return (losses.view_as(targets) * token_weights).sum()

    def log_probabilities(self, model: Any, inputs: "Tensor", targets: "Tensor") -> "Tensor":
        """Scores each target token under a built `model`, without dropout.

        Returns:
            Two rows, with a column for each of `targets.flatten()`: the log-probability of that
            token, and that of the likeliest other token.
        """
        import torch

        from memlab.models.layers import Dropout

        # The vocabulary goes first because reductions over a short last axis are slow.
        table = model(inputs, targets, Dropout()).flatten(0, 1).T.log_softmax(0)
        index = targets.reshape(1, -1)
        true = table.gather(0, index)
        rival = table.scatter_(0, index, -torch.inf).amax(0, keepdim=True)
        return torch.cat([true, rival])

    def scored_logits(
        self, model: Any, shape: Shape, inputs: "Tensor", targets: "Tensor"
    ) -> Iterator[tuple["Tensor", "Tensor"]]:
        """Yields, in parts, the logits of the target tokens that are not padding.

        Each part is a matrix with a row for each token, and the column of each row's true token.
        """
        from memlab.models.layers import Dropout

        scored = shape.scored(targets)
        yield model(inputs, targets, Dropout())[scored], targets[scored]

    def scored_at_once(self, shape: Shape, batch_size: int | None) -> int | None:
        """Returns the most examples for one pass of evaluation; None if memory sets no limit."""
        if shape.target_vocabulary <= LARGE_VOCABULARY:
            return None
        return max(1, LOGITS_AT_ONCE // (shape.target_length * shape.target_vocabulary))

    # Keeping it

    def export(self, model: Any, store: "Store", weights: Path) -> None:
        """Writes the files, if any, from which other libraries load a trained `model`.

        Args:
            model: A trial's model.
            store: The results folder.
            weights: Where memlab keeps the same weights in its own format.
        """
        return

    def is_exported(self, store: "Store", weights: Path) -> bool:
        """Returns whether all that `export` writes is there and sound. Damage is set aside."""
        return True

    def change_since(self, identity: Mapping[str, Any]) -> str | None:
        """Says what has changed since a trial stored this `identity`; None if nothing has."""
        return None if self.identity() == identity else "its model's code has changed"


@dataclass(frozen=True, kw_only=True)
class MLPSpec(ModelSpec):
    """`model=mlp`: a multilayer perceptron that predicts all of a target's tokens at once."""

    name = "mlp"
    usual_lr = 1e-2
    takes_numbers = True

    num_layers: Annotated[int, Between(0, 256)]
    hidden_size: Annotated[int, Between(0, MAX_WIDTH)] | None
    budget: Budget | None = not_in_name()

    def resolve(self, shape: Shape) -> Self:
        """Returns the settings with every dimension filled in, from any budget."""
        if self.num_layers == 0:
            return replace(self, hidden_size=0)
        if self.hidden_size == 0:
            raise SettingError("model.hidden_size=0: a hidden layer needs at least one unit")
        budget = self.budget or (None if self.hidden_size else 10_000)
        count = partial(self._count, shape)
        width = fit_budget(count, budget, "hidden_size", self.hidden_size, round_width=True)
        return replace(self, hidden_size=width, budget=budget)

    def count_parameters(self, shape: Shape) -> int:
        """Returns the number of weights."""
        return int(self._count(shape, self.hidden_size or 0))

    def _count(self, shape: Shape, width: float) -> float:
        """Returns the number of weights as a formula of one width, which need not be whole."""
        sizes = [
            shape.features,
            *[width] * self.num_layers,
            shape.target_length * shape.target_vocabulary,
        ]
        return sum((sizes[i] + 1) * sizes[i + 1] for i in range(len(sizes) - 1))

    def build(self, shape: Shape) -> "nn.Module":
        """Returns a new model on the CPU."""
        from memlab.models.networks import MLP

        return MLP(shape, self.hidden_size or 0, self.num_layers)

    def passes_per_example(self, shape: Shape) -> int:
        """Returns how many times an example goes through the weights."""
        return 1

    def fast_path(self) -> FastPath | None:
        """Describes its C++ twin; None for a subclass."""
        parts = [f"layers.{i}" for i in range(self.num_layers + 1)]
        path = FastPath(self.name, parts, self.hidden_size, self.num_layers)
        return path if type(self) is MLPSpec else None


@dataclass(frozen=True, kw_only=True)
class TransformerSpec(ModelSpec):
    """`model=transformer`: a transformer whose layers have self-attention and cross-attention."""

    name = "transformer"

    num_layers: Depth
    hidden_size: Width
    num_heads: Width
    d_ff: Width | None
    dropout: DropoutRate
    positions: Literal["sinusoidal", "learned"]
    budget: Budget | None = not_in_name()

    def resolve(self, shape: Shape) -> Self:
        """Returns the settings with every dimension filled in, from any budget."""
        check_heads(self.hidden_size, self.num_heads)
        count = partial(self._count, shape)
        d_ff = fit_budget(count, self.budget, "d_ff", self.d_ff, round_width=True)
        return replace(self, d_ff=d_ff or 4 * self.hidden_size)

    def count_parameters(self, shape: Shape) -> int:
        """Returns the number of weights."""
        return int(self._count(shape, self.d_ff or 0))

    def _count(self, shape: Shape, d_ff: float) -> float:
        """Returns the number of weights as a formula of one width, which need not be whole."""
        width = self.hidden_size
        rows = shape.input_vocabulary  # of the embeddings
        if shape.target_length > shape.input_length:
            rows += 1  # for the token that fills out the input
        if self.positions == "learned":
            rows += self.passes_per_example(shape)
        layers = self.num_layers * layer_parameters(width, d_ff, attentions=2)
        return rows * width + layers + (width + 1) * shape.target_vocabulary

    def build(self, shape: Shape) -> "nn.Module":
        """Returns a new model on the CPU."""
        from memlab.models.networks import Transformer

        assert self.d_ff
        dimensions = self.hidden_size, self.num_layers, self.num_heads, self.d_ff
        return Transformer(shape, *dimensions, self.dropout, self.positions)

    def passes_per_example(self, shape: Shape) -> int:
        """Returns how many times an example goes through the weights."""
        return max(shape.input_length, shape.target_length)

    def fast_path(self) -> FastPath | None:
        """Describes its C++ twin; None for a subclass."""
        self_attention = [f"self_attention.{part}" for part in PROJECTIONS]
        cross_attention = [f"cross_attention.{part}" for part in PROJECTIONS]
        layer = [*self_attention, "norm1", *cross_attention, "norm2", "up", "down", "norm3"]
        layers = [f"layers.{i}.{part}" for i in range(self.num_layers) for part in layer]
        dimensions = self.hidden_size, self.num_layers, self.num_heads, self.d_ff, self.dropout
        path = FastPath(self.name, ["embedding", "positions", *layers, "head"], *dimensions)
        return path if type(self) is TransformerSpec else None


@dataclass(frozen=True, kw_only=True)
class GPTSpec(ModelSpec):
    """`model=gpt`: a decoder-only transformer. `depth` sets any dimension that is left null."""

    name = "gpt"

    depth: Depth = not_in_name()
    num_layers: Depth | None
    hidden_size: Width | None
    num_heads: Width | None
    d_ff: Width | None
    dropout: DropoutRate
    budget: Budget | None = not_in_name(default=None)

    def resolve(self, shape: Shape) -> "GPTSpec":
        """Returns the settings with every dimension filled in, from any budget."""
        layers = self.num_layers or self.depth
        heads = self.num_heads or self.depth
        # A stored job holds the width and the d_ff that were solved, and must give them again.
        follows = self.d_ff in (None, 4 * (self.hidden_size or 0))

        def with_width(width: int) -> GPTSpec:
            d_ff = 4 * width if follows else self.d_ff
            return replace(self, num_layers=layers, hidden_size=width, num_heads=heads, d_ff=d_ff)

        def count(width: int) -> int:
            return with_width(width).count_parameters(shape)

        width = fit_budget(count, self.budget, "hidden_size", self.hidden_size, step=heads)
        width = width or 64 * self.depth
        check_heads(width, heads)
        return with_width(width)

    def count_parameters(self, shape: Shape) -> int:
        """Returns the number of weights."""
        assert self.hidden_size and self.num_layers and self.d_ff
        width = self.hidden_size
        embeddings = (shape.vocabulary + self.passes_per_example(shape)) * width
        layers = self.num_layers * int(layer_parameters(width, self.d_ff, attentions=1))
        return embeddings + layers + 2 * width + (width + 1) * shape.target_vocabulary

    def build(self, shape: Shape) -> "nn.Module":
        """Returns a new model on the CPU."""
        from memlab.models.networks import GPT

        assert self.hidden_size and self.num_layers and self.num_heads and self.d_ff
        dimensions = self.hidden_size, self.num_layers, self.num_heads, self.d_ff
        return GPT(shape, *dimensions, self.dropout)

    def passes_per_example(self, shape: Shape) -> int:
        """Returns how many times an example goes through the weights."""
        return shape.input_length + shape.target_length - 1

    def fast_path(self) -> FastPath | None:
        """Describes its C++ twin; None for a subclass."""
        block = ["norm1", *(f"attention.{p}" for p in PROJECTIONS), "norm2", "up", "down"]
        blocks = [f"blocks.{i}.{part}" for i in range(self.num_layers or 0) for part in block]
        dimensions = self.hidden_size, self.num_layers, self.num_heads, self.d_ff, self.dropout
        path = FastPath(self.name, ["embedding", "positions", *blocks, "norm", "head"], *dimensions)
        return path if type(self) is GPTSpec else None


def layer_parameters(width: int, d_ff: float, attentions: int) -> float:
    """Counts the parameters of one transformer layer that has this many attention blocks."""
    norms = 2 * width * (attentions + 1)
    return attentions * 4 * (width + 1) * width + (2 * width + 1) * d_ff + width + norms


def check_heads(width: int, heads: int) -> None:
    """Raises SettingError unless the number of heads divides the width."""
    if width % heads:
        raise SettingError(f"model.num_heads={heads}: must divide model.hidden_size={width}")


def fit_budget(
    count: Callable[[Any], float],
    budget: int | None,
    key: str,
    given: int | None,
    step: int = 1,
    check: Callable[[int], object] = lambda width: None,
    round_width: bool = False,
) -> int | None:
    """Finds the width at which a model has the number of parameters nearest to `budget`.

    `count(width)` is that number, and `check(width)` tries the model. Either raises SettingError
    if the model cannot have that width. Only multiples of `step` are considered. `key` is the
    width's setting and `given` its value, which is returned if there is no budget, and otherwise
    must agree with the solution.

    `round_width` solves a formula exactly and rounds the width, which is the rule for the MLP and
    the transformer. It differs only when the budget lies almost midway between two counts.
    """
    if budget is None:
        return given
    count = cache(count)
    failed: dict[int, SettingError] = {}

    def first_valid(start: int) -> int:
        """Returns the first width from `start` upward that has not been seen to fail."""
        failure = SettingError(f"model.budget={budget}: no model.{key} gives so many parameters")
        for width in range(start, MAX_WIDTH + 1, step)[:TRIED_WIDTHS]:
            if width not in failed:
                try:
                    count(width)
                    return width
                except SettingError as error:
                    failed[width] = error
            failure = failed[width]
        raise failure

    def nearest() -> int:
        """Bisects for the nearest width among those that have not failed."""
        below = above = first_valid(step)
        if count(below) > budget:
            return below
        if round_width:
            from scipy.optimize import brentq

            return round(brentq(lambda width: count(width) - budget, 1, budget))
        while count(above) < budget:
            below, above = above, first_valid(2 * above)
        end = above  # every width from here up to `above` fails
        while end - below > step:
            middle = (below + end) // (2 * step) * step
            if count(width := first_valid(middle)) < budget:
                below = width
            else:
                end, above = middle, width
        return min(below, above, key=lambda width: abs(count(width) - budget))

    for tries in range(1, TRIED_WIDTHS + 1):
        solved = nearest()
        try:
            check(solved)
            break
        except SettingError as error:
            if tries == TRIED_WIDTHS:
                raise
            failed[solved] = error
    if (least := count(first_valid(step))) > budget:
        raise SettingError(f"model.budget={budget}: too small; this model needs {least:,.0f}")
    if given not in (None, solved):
        raise SettingError(
            f"model.{key}={given}: model.budget={budget} gives {solved}; set one of them to null"
        )
    return solved
