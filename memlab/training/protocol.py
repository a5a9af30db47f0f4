"""How a trial is trained, and the schedule and batch order that follow from it.

It imports torch only when `protocol.optimizer` is set.
"""

from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from memlab.config.settings import Between, Component, added_later, label
from memlab.config.user_code import UserCode
from memlab.errors import SettingError
from memlab.tasks.randomness import stream

if TYPE_CHECKING:
    from memlab.training.optimizers.rehearsal import Findings

Updates = Annotated[int, Between(1, 1_000_000_000)]
Batch = Annotated[int, Between(1, 1_000_000)]
Rate = Annotated[float, Between(0, 1e30)]
Beta = Annotated[float, Between(0, 0.999999)]


@dataclass(frozen=True, kw_only=True)
class Protocol(Component):
    name = "protocol"

    lr: Rate | None  # None until the search over `lr_search` has chosen it
    schedule: Literal["linear", "cosine", "constant"]
    final_lr_ratio: Annotated[float, Between(0, 1)]
    warmup_updates: Annotated[int, Between(0, 1_000_000_000)]
    beta1: Beta
    beta2: Beta
    eps: Annotated[float, Between(1e-30, 1)]
    weight_decay: Annotated[float, Between(0, 1000)]
    clip: Annotated[float, Between(1e-9, 1e9)] | None
    batch_size: Batch | None  # None: the whole training set
    last_batch: Literal["short", "full"]
    max_epochs: Updates | None
    max_updates: Updates | None
    eval_every: Updates | None
    plateau_patience: Updates | None
    plateau_delta: Annotated[float, Between(0, 1000)]
    precision: Literal["fp32", "bf16"]
    micro_batch: Batch | None = label()
    lr_search: tuple[Rate, ...] | None = label()
    double_budget: bool = label()
    optimizer: UserCode | None = added_later(None)

    def __post_init__(self) -> None:
        if (self.max_epochs is None) == (self.max_updates is None):
            raise SettingError(
                f"protocol.max_epochs={self.max_epochs or 'null'} with protocol.max_updates="
                f"{self.max_updates or 'null'}: set one of them and make the other null"
            )
        if self.optimizer and "lr" in self.optimizer.arguments:
            raise SettingError("protocol.optimizer.lr: set protocol.lr, which the schedule scales")

    def identity(self) -> dict[str, Any]:
        values = super().identity()
        if (findings := self.examine_optimizer()) and findings.corrected:
            values["optimizer"]["revision"] = 2
        return values

    def settings(self) -> dict[str, Any]:
        """The betas, eps and weight decay are the optimizer's own, or None where it has none."""
        values, findings = super().settings(), self.examine_optimizer()
        if findings and not findings.is_muon:  # beside Muon, they are those of its AdamW
            used = findings.used
            used = used | dict(zip(("beta1", "beta2"), used.get("betas") or (), strict=False))
            for key in ("beta1", "beta2", "eps", "weight_decay"):
                values[key] = float(used[key]) if isinstance(used.get(key), Real) else None
        return values

    @property
    def adamw_arguments(self) -> dict[str, Any]:
        betas = self.beta1, self.beta2
        return {"betas": betas, "eps": self.eps, "weight_decay": self.weight_decay}

    def examine_optimizer(self) -> "Findings | None":
        """How `optimizer` is to be called, and with which settings. None for the built-in AdamW."""
        if not (code := self.optimizer):
            return None
        from memlab.training.optimizers.rehearsal import examine

        with code.blamed("taking a step"):
            return examine(code.found, code.arguments, self.adamw_arguments)

    @property
    def resumable(self) -> bool:
        """Whether a checkpoint would hold all of the optimizer's state."""
        return not (findings := self.examine_optimizer()) or findings.resumable

    def batch(self, size: int) -> int:
        """The examples in a full batch of a trial with `size` training examples."""
        return self.batch_size or size

    def budget(self, size: int) -> int:
        """In updates."""
        if self.max_epochs is None:
            return self.max_updates or 0
        if self.last_batch == "short":
            return self.max_epochs * self.batches_per_epoch(size)
        # Less data than a batch still gets an update for each epoch, as with a short last batch.
        return -(-self.max_epochs * max(size, self.batch(size)) // self.batch(size))

    def batches_per_epoch(self, size: int) -> int:
        return -(-size // self.batch(size))

    def epochs(self, size: int, updates: int) -> float:
        """Examples seen over the dataset's size."""
        if self.last_batch == "full":
            return updates * self.batch(size) / size
        whole, batches = divmod(updates, self.batches_per_epoch(size))
        return whole + batches * self.batch(size) / size

    def interval(self, size: int) -> int:
        """Updates between evaluations."""
        return self.eval_every or self.batches_per_epoch(size)

    def learning_rates(self, updates: NDArray, budget: ArrayLike, peak: ArrayLike) -> NDArray:
        """For updates counted from 0. The final rate is reached just after the last one."""
        warmup = self.warmup_updates
        done = (updates - warmup) / np.maximum(np.subtract(budget, warmup), 1)
        if self.schedule == "cosine":
            height = (1 + np.cos(np.pi * done)) / 2
        else:
            height = 1 - done * (self.schedule == "linear")
        decayed = self.final_lr_ratio + (1 - self.final_lr_ratio) * height
        rising = (updates + 1) / max(warmup, 1)
        return np.multiply(peak, np.where(updates < warmup, rising, decayed))

    def batches(self, seed: int, size: int, first: int, count: int) -> NDArray[np.int64]:
        """The examples of `count` updates, one row each; -1 pads a short batch.

        They depend on the update's number alone, so a resumed trial meets the same ones.
        """
        if self.batch_size is None:  # the order within a batch does not change its gradient
            return np.tile(np.arange(size), (count, 1))
        batch = self.batch_size
        span = self.batches_per_epoch(size) * batch if self.last_batch == "short" else size
        start, stop = first * batch, (first + count) * batch
        pieces = [
            _shuffled(seed, size, epoch, span)[max(start - epoch * span, 0) : stop - epoch * span]
            for epoch in range(start // span, (stop - 1) // span + 1)
        ]
        return np.concatenate(pieces).reshape(count, batch)


@lru_cache(maxsize=16)
def _shuffled(seed: int, size: int, epoch: int, span: int) -> NDArray[np.int64]:
    order = np.full(span, -1)
    order[:size] = stream(seed, "order", epoch).permutation(size)
    return order
