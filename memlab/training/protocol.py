"""How a trial is trained: its optimizer, learning-rate schedule, batch size and budget.

It imports torch only when `protocol.optimizer` is set.
"""

from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from memlab.config.settings import Between, Component, added_later, not_in_name
from memlab.config.user_code import UserCode
from memlab.errors import SettingError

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
            raise SettingError(
                f"protocol.max_epochs={self.max_epochs} with protocol.max_updates="
                f"{self.max_updates}: set one of them and make the other null".replace(
                    "None", "null"
                )
            )
        if self.optimizer and "lr" in self.optimizer.arguments:
            raise SettingError("protocol.optimizer.lr: set protocol.lr, which the schedule scales")

    def identity(self) -> dict[str, Any]:
        values = super().identity()
        traits = self.examine_optimizer()
        if self.optimizer and traits and (self.optimizer.source or traits.is_muon):
            values["optimizer"]["revision"] = 2
        if self.rehearse:
            values["rehearsal_revision"] = 2  # it rehearses related text too
        # Revision 2 trains otherwise only where a batch or the warm-up may have to be cut short.
        if self.max_updates:
            may_be_cut = self.warmup(self.max_updates) < self.warmup_updates
        else:
            may_be_cut = self.warmup_updates or (self.last_batch == "full" and self.batch_size)
        return values | {"revision": 2} if may_be_cut else values

    def settings(self) -> dict[str, Any]:
        """Every setting, with the betas, eps and weight decay that the optimizer really uses."""
        values, traits = super().settings(), self.examine_optimizer()
        if traits and not traits.is_muon:  # beside Muon, they are those of its AdamW
            used = traits.used
            used = used | dict(zip(("beta1", "beta2"), used.get("betas") or (), strict=False))
            for key in ("beta1", "beta2", "eps", "weight_decay"):
                values[key] = float(used[key]) if isinstance(used.get(key), Real) else None
        return values

    @property
    def adamw_arguments(self) -> dict[str, Any]:
        betas = self.beta1, self.beta2
        return {"betas": betas, "eps": self.eps, "weight_decay": self.weight_decay}

    def examine_optimizer(self) -> "Traits | None":
        """How `optimizer` is to be called, and with which settings. None for the built-in AdamW."""
        if not (code := self.optimizer):
            return None
        from memlab.training.optimizers import examine

        with code.blamed("taking a step"):
            return examine(code.definition, code.arguments, self.adamw_arguments)

    @property
    def resumable(self) -> bool:
        """Whether a checkpoint would hold all of the optimizer's state."""
        return not (traits := self.examine_optimizer()) or traits.resumable

    def batch(self, size: int) -> int:
        """The examples in a full batch of a trial with `size` training examples."""
        if self.batch_size and self.max_epochs and self.last_batch == "full":
            return min(self.batch_size, size)  # or one update would be several epochs
        return self.batch_size or size

    def budget(self, size: int) -> int:
        """The most updates that a trial with `size` training examples may make."""
        if self.max_epochs is None:
            return self.max_updates or 0
        if self.last_batch == "short":
            return self.max_epochs * self.batches_per_epoch(size)
        return -(-self.max_epochs * size // self.batch(size))

    def warmup(self, budget: ArrayLike) -> Any:
        """The updates over which the rate rises: never more than half of the budget."""
        return np.minimum(self.warmup_updates, np.floor_divide(budget, 2))

    def batches_per_epoch(self, size: int) -> int:
        return -(-size // self.batch(size))

    def epochs(self, size: int, updates: int) -> float:
        """How many times the training set has been seen after that many updates."""
        if self.last_batch == "full":
            return updates * self.batch(size) / size
        whole, batches = divmod(updates, self.batches_per_epoch(size))
        return whole + batches * self.batch(size) / size

    def interval(self, size: int) -> int:
        """Updates between evaluations."""
        return self.eval_every or max(self.batches_per_epoch(size), self.min_eval_every)

    def learning_rates(
        self, updates: NDArray, budget: ArrayLike, peak: ArrayLike, warmup: Any = None
    ) -> NDArray:
        """The rate of each update, counted from 0. The final rate comes just after the last one."""
        if warmup is None:
            warmup = self.warmup(budget)
        done = (updates - warmup) / np.maximum(np.subtract(budget, warmup), 1)
        if self.schedule == "cosine":
            height = (1 + np.cos(np.pi * done)) / 2
        else:
            height = 1 - done * (self.schedule == "linear")
        decayed = self.final_lr_ratio + (1 - self.final_lr_ratio) * height
        rising = (updates + 1) / np.maximum(warmup, 1)
        return np.multiply(peak, np.where(updates < warmup, rising, decayed))
