"""How a trial is trained: its optimizer, learning-rate schedule, batch size and budget.

It imports torch only when `protocol.optimizer` is set.
"""

import math
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from memlab.config.settings import Between, Component, added_later, not_in_name
from memlab.config.user_code import UserCode
from memlab.errors import SettingError
from memlab.store import migrations

if TYPE_CHECKING:
    from memlab.training.optimizers import Traits

Updates = Annotated[int, Between(1, 1_000_000_000)]
Budget = Annotated[int, Between(0, 1_000_000_000)]
BatchSize = Annotated[int, Between(1, 1_000_000)]
LearningRate = Annotated[float, Between(0, 1e30)]
Beta = Annotated[float, Between(0, 0.999999)]


@dataclass(frozen=True, kw_only=True)
class Protocol(Component):
    """The `protocol.*` settings, and the counts of updates and epochs that follow from them."""

    name = "protocol"

    lr: LearningRate | None  # None until the search over `lr_search` has chosen it
    schedule: Literal["linear", "cosine", "constant"]
    final_lr_ratio: Annotated[float, Between(0, 1)]
    warmup_updates: Annotated[int, Between(0, 1_000_000_000)]
    beta1: Beta
    beta2: Beta
    eps: Annotated[float, Between(1e-30, 1)]
    weight_decay: Annotated[float, Between(0, 1000)]
    clip: Annotated[float, Between(1e-9, 1e9)] | None
    batch_size: BatchSize | None  # None: the whole training set
    last_batch: Literal["short", "full"]
    max_epochs: Budget | None
    max_updates: Budget | None
    eval_every: Updates | None
    plateau_patience: Updates | None
    plateau_delta: Annotated[float, Between(0, 1000)]
    precision: Literal["fp32", "bf16"]
    micro_batch: BatchSize | None = not_in_name()
    lr_search: tuple[LearningRate, ...] | None = not_in_name()
    double_budget: bool = not_in_name()
    optimizer: UserCode | None = added_later(None)
    min_eval_every: Updates = added_later(1)  # the least interval, where `eval_every` is None
    rehearse: Annotated[int, Between(0, 1024)] = added_later(0)

    def __post_init__(self) -> None:
        if (self.max_epochs is None) == (self.max_updates is None):
            given = f"protocol.max_epochs={self.max_epochs}"
            given += f" with protocol.max_updates={self.max_updates}"
            raise SettingError(
                f"{given.replace('None', 'null')}: set one of them and make the other null"
            )
        if self.optimizer and "lr" in self.optimizer.arguments:
            raise SettingError("protocol.optimizer.lr: set protocol.lr, which the schedule scales")

    def identity(self) -> dict[str, Any]:
        """Returns the values that enter a trial's name."""
        traits = self.examine_optimizer()
        return migrations.protocol_identity(super().identity(), bool(traits and traits.is_muon))

    def settings(self) -> dict[str, Any]:
        """Returns every setting, with the betas, eps and weight decay that are really in force."""
        values = super().settings()
        traits = self.examine_optimizer()
        if traits and not traits.is_muon:  # beside Muon, they are those of its AdamW
            betas = dict(zip(("beta1", "beta2"), traits.used.get("betas") or (), strict=False))
            used = traits.used | betas
            for key in ("beta1", "beta2", "eps", "weight_decay"):
                values[key] = float(used[key]) if isinstance(used.get(key), Real) else None
        return values

    # The optimizer

    @property
    def adamw_arguments(self) -> dict[str, Any]:
        """The protocol's settings as keyword arguments of `torch.optim.AdamW`."""
        betas = self.beta1, self.beta2
        return {"betas": betas, "eps": self.eps, "weight_decay": self.weight_decay}

    def examine_optimizer(self) -> "Traits | None":
        """Finds out how `optimizer` is called, and with which settings; None for built-in AdamW."""
        code = self.optimizer
        if not code:
            return None
        from memlab.training.optimizers import examine

        with code.blamed("taking a step"):
            return examine(code.definition, code.arguments, self.adamw_arguments)

    @property
    def resumable(self) -> bool:
        """Whether a checkpoint would hold all of the optimizer's state."""
        traits = self.examine_optimizer()
        return traits is None or traits.resumable

    # Counts, for a trial with `size` training examples

    def batch(self, size: int) -> int:
        """Returns the number of examples in a full batch, for a training set of `size`."""
        if self.batch_size and self.max_epochs and self.last_batch == "full":
            return min(self.batch_size, size)  # or one update would be several epochs
        return self.batch_size or size

    def batches_per_epoch(self, size: int) -> int:
        """Returns the number of batches that cover a training set of `size` once."""
        return math.ceil(size / self.batch(size))

    def budget(self, size: int) -> int:
        """Returns the most updates that a trial with `size` training examples may make."""
        if self.max_epochs is None:
            return self.max_updates or 0
        if self.last_batch == "short":
            return self.max_epochs * self.batches_per_epoch(size)
        return math.ceil(self.max_epochs * size / self.batch(size))

    def epochs(self, size: int, updates: int) -> float:
        """Returns how many times a training set of `size` has been seen after so many updates."""
        if self.last_batch == "full":
            return updates * self.batch(size) / size
        whole, batches = divmod(updates, self.batches_per_epoch(size))
        return whole + batches * self.batch(size) / size

    def interval(self, size: int) -> int:
        """Returns the updates between evaluations: `eval_every`, or else about an epoch."""
        return self.eval_every or max(self.batches_per_epoch(size), self.min_eval_every)

    # The schedule

    def warmup(self, budget: ArrayLike) -> Any:
        """Returns the updates over which the learning rate rises: at most half of the budget."""
        return np.minimum(self.warmup_updates, np.floor_divide(budget, 2))

    def learning_rates(
        self, updates: NDArray, budget: ArrayLike, peak: ArrayLike, warmup: Any = None
    ) -> NDArray:
        """Returns the learning rate of each update. The arguments broadcast against each other.

        Args:
            updates: The updates' numbers, counted from 0.
            budget: The updates in all. The final learning rate comes just after the last one.
            peak: The learning rate at the end of the warm-up.
            warmup: The updates of the warm-up, if they are not this protocol's.
        """
        if warmup is None:
            warmup = self.warmup(budget)
        done = (updates - warmup) / np.maximum(np.subtract(budget, warmup), 1)
        if self.schedule == "cosine":
            height = (1 + np.cos(np.pi * done)) / 2
        elif self.schedule == "linear":
            height = 1 - done
        else:
            height = np.ones_like(done)
        decayed = self.final_lr_ratio + (1 - self.final_lr_ratio) * height
        rising = (updates + 1) / np.maximum(warmup, 1)
        return np.multiply(peak, np.where(updates < warmup, rising, decayed))
