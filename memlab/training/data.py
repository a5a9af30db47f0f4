"""Keeps the data of the trials in training on the device, and serves their batches."""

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

from memlab.measure import Measure
from memlab.store.trial import Curve, TrialSpec
from memlab.tasks.base import Examples
from memlab.tasks.randomness import fingerprints, scramble, stream
from memlab.training.job import Job
from memlab.training.sampler import Sampler

# A signal is noticed between segments, so one should last about a second at most.
SEGMENT_FLOPS = {"cpu": 5e10, "cuda": 1e14}
SEGMENT_TOKENS = 2**22


@dataclass(eq=False)
class Slot:
    """A trial in training. Slot i of the data goes with row i of the stack."""

    spec: TrialSpec
    tokens: Tensor  # [size, input and target]
    sampler: Sampler
    budget: int
    lr: float
    warmup: int  # the updates over which the learning rate rises
    next_evaluation: int
    dropout_seed: int
    seen_target_share: float | None  # of held-out answers that are also a training answer
    subsets: dict[str, NDArray[np.bool_]]  # as in `Examples`
    counts: NDArray[np.float64] | None  # the same
    updates: int = 0
    seconds: float = 0.0
    curve: Curve = field(default_factory=dict)
    measures: dict[str, Measure] = field(default_factory=dict)  # as in `Trial`
    with_further: Tensor | None = None  # `tokens`, and then `TrainingData.further`

    @property
    def drawn_from(self) -> Tensor:
        return self.tokens if self.with_further is None else self.with_further


@dataclass(frozen=True)
class Batch:
    """One update of every live trial: a row of a `Segment`."""

    tokens: Tensor
    shares: Tensor
    keys: Tensor
    counts: list[int]


@dataclass(frozen=True)
class Segment:
    """Consecutive updates of every live trial. Each field is contiguous, [update, trial, ...].

    The tensors are on the device. The arrays are on the host, which never waits to read them.
    """

    tokens: Tensor  # int64 [..., example, input and target]; short batches are padded
    shares: Tensor  # float32 [..., example, target]: weights in the mean loss, 0 for padding
    keys: Tensor  # int32 [..., 2], for dropout
    counts: NDArray[np.int64]  # the real examples, which come first
    numbers: NDArray[np.int64]  # the updates that the trial has had before this one
    lr: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, updates: slice) -> "Segment":
        return Segment(*(column[updates] for column in vars(self).values()))

    def __iter__(self) -> Iterator[Batch]:
        for update, counts in enumerate(self.counts.tolist()):
            yield Batch(self.tokens[update], self.shares[update], self.keys[update], counts)


def inputs_and_targets(job: Job, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Examples as a model takes them, from int64 [..., input and target]."""
    inputs, targets = tokens.split([job.shape.input_length, job.shape.target_length], -1)
    vectors = vectors_on(job, tokens.device)
    return inputs if vectors is None else vectors[inputs[..., 0]], targets


def vectors_on(job: Job, device: torch.device) -> Tensor | None:
    """The task's real inputs, if it has any. A card gets one copy, and the CPU needs none."""
    if job.vectors is None:
        return None
    if device not in job.vectors.tensors:
        job.vectors.tensors[device] = torch.from_numpy(job.vectors.values).to(device)
    return job.vectors.tensors[device]


class StackData(LightningDataModule):
    """Holds the live trials' examples, and gathers the batches that their samplers choose."""

    def __init__(self, job: Job, device: torch.device) -> None:
        super().__init__()
        self.job, self.device = job, device
        self.shape = job.task.shape
        self.vectors = vectors_on(job, device)  # sent now, since a recorded update could not do it
        self.slots: list[Slot] = []
        self._prepared: Segment | None = None
        self._prepared_for: list[Slot] = []

    @cached_property
    def held_out(self) -> Examples | None:
        return self.job.task.validation_set()

    def on_device(self, examples: Examples) -> Tensor:
        return torch.from_numpy(np.hstack([examples.inputs, examples.targets])).to(self.device)

    def make_slot(self, spec: TrialSpec) -> Slot:
        protocol = self.job.protocol_for(spec)
        data = self.job.study.training_data(self.job.task, protocol, spec)
        examples = data.examples
        seen = None
        if self.held_out:
            answer = slice(self.job.task.answer_shape.target_length)
            held, trained = (fingerprints(e.targets[:, answer]) for e in (self.held_out, examples))
            seen = float(np.isin(held, trained).mean())
        budget = protocol.budget(spec.size)
        first_evaluation = min(self.job.next_evaluation(spec, 0), budget)
        dropout_seed = int(stream(spec.seed, "dropout").integers(2**62))
        tokens = self.on_device(examples)
        slot = Slot(
            spec=spec,
            tokens=tokens,
            sampler=data.sampler,
            budget=budget,
            lr=protocol.lr or 0,
            warmup=int(protocol.warmup(budget)),
            next_evaluation=first_evaluation,
            dropout_seed=dropout_seed,
            seen_target_share=seen,
            subsets=examples.subsets,
            counts=examples.counts,
        )
        if data.further:
            slot.with_further = torch.cat([tokens, self.on_device(data.further)])
            slot.counts = None  # they do not decide how often an example is drawn
        return slot

    def segment(self) -> Segment:
        """The updates until some trial is due for evaluation."""
        # Batches are prepared in bulk, and stay good while the same trials are in the same rows.
        if not self._prepared or self._prepared_for != self.slots:
            self._prepared, self._prepared_for = self._prepare(), list(self.slots)
        length = min(slot.next_evaluation - slot.updates for slot in self.slots)
        segment, self._prepared = self._prepared[:length], self._prepared[length:]
        return segment

    def _prepare(self) -> Segment:
        slots, protocol = self.slots, self.job.protocol
        widest = max(slot.sampler.batch for slot in slots)
        length = min(self._longest_segment(widest), *(s.budget - s.updates for s in slots))
        order = np.full((len(slots), length, widest), -1)
        for rows, slot in zip(order, slots, strict=True):
            batches = slot.sampler.batches(slot.updates, length)
            rows[:, : batches.shape[1]] = batches
        real = np.ascontiguousarray((order >= 0).swapaxes(0, 1))
        numbers = np.add.outer(np.arange(length), [slot.updates for slot in slots])
        peaks = [slot.lr for slot in slots]
        budgets = [slot.budget for slot in slots]
        lr = protocol.learning_rates(numbers, budgets, peaks, [slot.warmup for slot in slots])
        words = scramble((numbers + [slot.dropout_seed for slot in slots]).astype(np.uint64))

        picks = self._send(np.maximum(order, 0).reshape(len(slots), -1))
        picked = [s.drawn_from.index_select(0, pick) for s, pick in zip(slots, picks, strict=True)]
        tokens = torch.stack([part.view(length, widest, -1) for part in picked], 1).long()
        keys = self._send(words[..., None].view(np.int32))
        return Segment(tokens, self._shares(tokens, real), keys, real.sum(2), numbers, lr)

    def _shares(self, tokens: Tensor, real: NDArray[np.bool_]) -> Tensor:
        """Equal weights that add up to 1 over the real target tokens of each batch."""
        targets = tokens[..., self.shape.input_length :]
        if self.shape.end_token is None:  # the same numbers, without a pass over the tokens
            shares = real / (real.sum(2, keepdims=True) * self.shape.target_length)
            return self._send(shares.astype(np.float32))[..., None].expand_as(targets).contiguous()
        scored = (self.shape.scored(targets) & self._send(real)[..., None]).float()
        return scored / scored.sum((2, 3), keepdim=True)

    def _longest_segment(self, batch: int) -> int:
        examples = len(self.slots) * batch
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
    """What Lightning takes for a data loader: one epoch, which lasts while any trial is live."""

    data: StackData

    def __iter__(self) -> Iterator[Segment]:
        while self.data.slots:
            yield self.data.segment()

    def __len__(self) -> int:
        return sys.maxsize  # without a length, Lightning fetches ahead of the study's decisions
