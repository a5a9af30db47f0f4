"""The live trials' data, kept on the device and served a segment at a time."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from numpy.typing import NDArray
from torch import Tensor

from memlab.job import Job
from memlab.randomness import scramble, stream
from memlab.results.trial import Curve, TrialSpec
from memlab.tasks.base import Examples
from memlab.tasks.sampling import fingerprints
from memlab.training.optimizer import update_rates

# A signal is noticed between segments, so one should last about a second at most.
SEGMENT_FLOPS = {"cpu": 5e10, "cuda": 1e14}
SEGMENT_TOKENS = 2**22


@dataclass(eq=False)
class Slot:
    """A trial in training. Slot i of the data goes with row i of the stack."""

    spec: TrialSpec
    tokens: Tensor  # [size, input and target]
    budget: int
    next_evaluation: int
    dropout_seed: int
    seen_target_share: float | None
    subsets: dict[str, NDArray[np.bool_]]  # as in `Examples`
    updates: int = 0
    seconds: float = 0.0
    curve: Curve = field(default_factory=dict)


@dataclass(frozen=True)
class Batch:
    """One update of every live trial."""

    tokens: Tensor  # [trial, example, input and target]; short batches are padded
    shares: Tensor  # [trial, example]: each token's weight in the mean loss, 0 for padding
    keys: Tensor  # [trial, 2], for dropout
    rates: Tensor  # [trial, 3], for the optimizer
    counts: list[int]  # real examples, known without reading the device
    numbers: list[int]  # the updates that each trial has had before this one


class StackData(LightningDataModule):
    def __init__(self, job: Job, device: torch.device) -> None:
        super().__init__()
        self.job, self.device = job, device
        self.shape = job.task.shape
        self.slots: list[Slot] = []
        self._prepared: list[Batch] = []
        self._prepared_for: list[Slot] = []

    @cached_property
    def held_out(self) -> Examples | None:
        return self.job.task.validation_set()

    def on_device(self, examples: Examples) -> Tensor:
        return torch.from_numpy(np.hstack([examples.inputs, examples.targets])).to(self.device)

    def make_slot(self, spec: TrialSpec) -> Slot:
        examples = self.job.task.training_set(spec.seed, spec.size)
        seen = None
        if self.held_out:
            answer = slice(self.job.task.answer_shape.target_length)
            held, trained = (fingerprints(e.targets[:, answer]) for e in (self.held_out, examples))
            seen = float(np.isin(held, trained).mean())
        budget = self.job.protocol_for(spec).budget(spec.size)
        first_evaluation = min(self.job.protocol.interval(spec.size), budget)
        dropout_seed = int(stream(spec.seed, "dropout").integers(2**62))
        tokens = self.on_device(examples)
        return Slot(spec, tokens, budget, first_evaluation, dropout_seed, seen, examples.subsets)

    def segment(self) -> list[Batch]:
        """The updates until some trial is due for evaluation."""
        # Batches are prepared in bulk, and stay good while the same trials are in the same rows.
        if not self._prepared or self._prepared_for != self.slots:
            self._prepared, self._prepared_for = self._prepare(), list(self.slots)
        length = min(slot.next_evaluation - slot.updates for slot in self.slots)
        segment, self._prepared = self._prepared[:length], self._prepared[length:]
        return segment

    def _prepare(self) -> list[Batch]:
        slots, protocol = self.slots, self.job.protocol
        length = min(self._longest_segment(), *(slot.budget - slot.updates for slot in slots))
        order = np.stack(
            [protocol.batches(s.spec.seed, s.spec.size, s.updates, length) for s in slots]
        )
        real = (order >= 0).swapaxes(0, 1)
        counts = real.sum(2)
        shares = (real / (counts[..., None] * self.shape.target_length)).astype(np.float32)
        updates = np.arange(length)[:, None] + [slot.updates for slot in slots]
        peaks = [slot.spec.protocol["lr"] for slot in slots]
        lr = protocol.learning_rates(updates, [slot.budget for slot in slots], peaks)
        words = scramble((updates + [slot.dropout_seed for slot in slots]).astype(np.uint64))

        picks = self._send(np.maximum(order, 0).reshape(len(slots), -1))
        picked = [s.tokens.index_select(0, pick) for s, pick in zip(slots, picks, strict=True)]
        tokens = torch.stack([part.view(length, protocol.batch_size, -1) for part in picked], 1)
        columns = (
            tokens.long(),
            self._send(shares),
            self._send(words[..., None].view(np.int32)),
            self._send(update_rates(protocol, lr, updates)),
            counts.tolist(),
            updates.tolist(),
        )
        return [Batch(*update) for update in zip(*columns, strict=True)]

    def _longest_segment(self) -> int:
        examples = len(self.slots) * self.job.protocol.batch_size
        flops = SEGMENT_FLOPS["cuda" if self.device.type == "cuda" else "cpu"]
        by_time = flops / (examples * self.job.flops_per_example)
        by_memory = SEGMENT_TOKENS / (examples * self.slots[0].tokens.shape[1])
        return max(1, int(min(by_time, by_memory, 100)))

    def _send(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)

    def train_dataloader(self) -> "Segments":
        return Segments(self)

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch


@dataclass
class Segments:
    """One endless epoch; the study ends it."""

    data: StackData

    def __iter__(self) -> Iterator[list[Batch]]:
        while self.data.slots:
            yield self.data.segment()

    def __len__(self) -> int:
        return sys.maxsize  # without a length, Lightning fetches ahead of the study's decisions
