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
SEGMENT_UPDATES = 100
SEGMENT_FLOPS = {"cpu": 5e10, "cuda": 1e14}
SEGMENT_TOKENS = 2**22


@dataclass(eq=False)
class Slot:
    """A trial in training. Slot i of the data goes with row i of the stack.

    Attributes:
        spec: What names the trial.
        tokens: Its training set, by [example, input and target].
        sampler: Chooses the examples of each batch.
        budget: The most updates that it may make.
        lr: Its peak learning rate.
        warmup: The updates over which the learning rate rises.
        next_evaluation: The update after which it is next scored.
        dropout_seed: What its dropout masks, and any other random draws, are derived from.
        seen_target_share: The share of held-out answers that are also a training answer.
        subsets: The named parts of its training set, as in `Examples`.
        counts: How often each example is drawn, as in `Examples`.
        updates: How many it has made.
        seconds: Its share of the time spent so far.
        curve: Its evaluations so far.
        measures: The declaration of each measure in the curve, by name.
        with_further: `tokens` and then `TrainingData.further`, if there are further examples.
    """

    spec: TrialSpec
    tokens: Tensor
    sampler: Sampler
    budget: int
    lr: float
    warmup: int
    next_evaluation: int
    dropout_seed: int
    seen_target_share: float | None
    subsets: dict[str, NDArray[np.bool_]]
    counts: NDArray[np.float64] | None
    updates: int = 0
    seconds: float = 0.0
    curve: Curve = field(default_factory=dict)
    measures: dict[str, Measure] = field(default_factory=dict)
    with_further: Tensor | None = None

    @property
    def drawn_from(self) -> Tensor:
        """The examples that the sampler's indices refer to."""
        return self.tokens if self.with_further is None else self.with_further


@dataclass(frozen=True)
class Batch:
    """One update of every live trial. Its fields are those of `Segment`, without the first axis."""

    tokens: Tensor
    token_weights: Tensor
    keys: Tensor
    counts: list[int]


@dataclass(frozen=True)
class Segment:
    """Consecutive updates of every live trial. Each field is contiguous, by [update, trial, ...].

    The tensors are on the device. The arrays are on the host, which never waits to read them.

    Attributes:
        tokens: int64 by [..., example, input and target]. Short batches are padded.
        token_weights: float32 by [..., example, target]: each token's weight in its batch's mean
            loss, which is 0 for padding.
        keys: int32 by [..., 2], for dropout.
        counts: The number of real examples, which come first.
        numbers: How many updates the trial has had before this one.
        lr: The learning rate.
    """

    tokens: Tensor
    token_weights: Tensor
    keys: Tensor
    counts: NDArray[np.int64]
    numbers: NDArray[np.int64]
    lr: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, updates: slice) -> "Segment":
        return Segment(*(column[updates] for column in vars(self).values()))

    def __iter__(self) -> Iterator[Batch]:
        for update, counts in enumerate(self.counts.tolist()):
            yield Batch(self.tokens[update], self.token_weights[update], self.keys[update], counts)


def inputs_and_targets(job: Job, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Splits int64 examples, by [..., input and target], into the two tensors that a model takes.

    Where inputs are real numbers, each example's one input token is replaced by its vector.
    """
    inputs, targets = tokens.split([job.shape.input_length, job.shape.target_length], -1)
    vectors = vectors_on(job, tokens.device)
    if vectors is not None:
        inputs = vectors[inputs[..., 0]]
    return inputs, targets


def vectors_on(job: Job, device: torch.device) -> Tensor | None:
    """Returns the task's real inputs, if it has any. A GPU gets one copy; the CPU needs none."""
    if job.vectors is None:
        return None
    if device not in job.vectors.tensors:
        job.vectors.tensors[device] = torch.from_numpy(job.vectors.values).to(device)
    return job.vectors.tensors[device]


class StackData(LightningDataModule):
    """Holds the live trials' examples, and gathers the batches that their samplers choose."""

    def __init__(self, job: Job, device: torch.device) -> None:
        super().__init__()
        self.job = job
        self.device = device
        self.shape = job.task.shape
        self.vectors = vectors_on(job, device)  # sent now, since a recorded update could not do it
        self.slots: list[Slot] = []
        self._prepared: Segment | None = None  # batches that are gathered, but not yet used
        self._prepared_for: list[Slot] = []

    @cached_property
    def held_out(self) -> Examples | None:
        """The task's validation set, if it has one."""
        return self.job.task.validation_set()

    def on_device(self, examples: Examples) -> Tensor:
        """Returns examples as one tensor on the device, by [example, input and target]."""
        return torch.from_numpy(np.hstack([examples.inputs, examples.targets])).to(self.device)

    def make_slot(self, spec: TrialSpec) -> Slot:
        """Draws a trial's data, and returns its slot as it is before the first update."""
        protocol = self.job.protocol_for(spec)
        data = self.job.study.training_data(self.job.task, protocol, spec)
        budget = protocol.budget(spec.size)
        slot = Slot(
            spec=spec,
            tokens=self.on_device(data.examples),
            sampler=data.sampler,
            budget=budget,
            lr=protocol.lr or 0,
            warmup=int(protocol.warmup(budget)),
            next_evaluation=min(self.job.next_evaluation(spec, 0), budget),
            dropout_seed=int(stream(spec.seed, "dropout").integers(2**62)),
            seen_target_share=self._seen_target_share(data.examples),
            subsets=data.examples.subsets,
            counts=data.examples.counts,
        )
        if data.further:
            slot.with_further = torch.cat([slot.tokens, self.on_device(data.further)])
            slot.counts = None  # they do not decide how often an example is drawn
        return slot

    def segment(self) -> Segment:
        """Returns the next updates, which go no further than any trial's next evaluation."""
        # Batches are prepared in bulk, and stay good while the same trials are in the same rows.
        if not self._prepared or self._prepared_for != self.slots:
            self._prepared = self._gather_batches(self._updates_to_prepare())
            self._prepared_for = list(self.slots)
        length = min(SEGMENT_UPDATES, *(slot.next_evaluation - slot.updates for slot in self.slots))
        segment = self._prepared[:length]
        self._prepared = self._prepared[length:]
        return segment

    def train_dataloader(self) -> "Segments":
        """Returns the segments, which Lightning takes for batches."""
        return Segments(self)

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        """Leaves a segment as it is, since its tensors are made on the device."""
        return batch

    def _seen_target_share(self, examples: Examples) -> float | None:
        """Returns the share of held-out answers that are among these examples' answers."""
        if not self.held_out:
            return None
        answer = slice(self.job.task.answer_shape.target_length)
        held_out_answers = fingerprints(self.held_out.targets[:, answer])
        return float(np.isin(held_out_answers, fingerprints(examples.targets[:, answer])).mean())

    def _updates_to_prepare(self) -> int:
        """Returns how many updates' batches to gather at once, as time and memory allow."""
        slots = self.slots
        examples = len(slots) * max(slot.sampler.batch for slot in slots)
        flops = SEGMENT_FLOPS["cuda" if self.device.type == "cuda" else "cpu"]
        by_time = flops / (examples * self.job.flops_per_example)
        by_memory = SEGMENT_TOKENS / (examples * slots[0].tokens.shape[1])
        # What is left over when a trial ends is wasted, so only long trials get several segments.
        segments = max(1, min(slot.updates for slot in slots) // (2 * SEGMENT_UPDATES))
        updates = max(1, int(min(by_time, by_memory, segments * SEGMENT_UPDATES)))
        return min(updates, *(slot.budget - slot.updates for slot in slots))

    def _gather_batches(self, length: int) -> Segment:
        """Returns the batches and learning rates of every live trial's next `length` updates."""
        slots = self.slots
        widest = max(slot.sampler.batch for slot in slots)
        indices = np.full((len(slots), length, widest), -1)
        for rows, slot in zip(indices, slots, strict=True):
            batches = slot.sampler.batches(slot.updates, length)
            rows[:, : batches.shape[1]] = batches
        is_real = np.ascontiguousarray((indices >= 0).swapaxes(0, 1))
        picks = self._send(np.maximum(indices, 0).reshape(len(slots), -1))
        examples = [
            slot.drawn_from.index_select(0, pick).view(length, widest, -1)
            for slot, pick in zip(slots, picks, strict=True)
        ]
        tokens = torch.stack(examples, 1).long()

        numbers = np.add.outer(np.arange(length), [slot.updates for slot in slots])
        lr = self.job.protocol.learning_rates(
            numbers,
            budget=[slot.budget for slot in slots],
            peak=[slot.lr for slot in slots],
            warmup=[slot.warmup for slot in slots],
        )
        hashes = scramble((numbers + [slot.dropout_seed for slot in slots]).astype(np.uint64))
        keys = self._send(hashes[..., None].view(np.int32))
        token_weights = self._token_weights(tokens, is_real)
        return Segment(tokens, token_weights, keys, is_real.sum(2), numbers, lr)

    def _token_weights(self, tokens: Tensor, is_real: NDArray[np.bool_]) -> Tensor:
        """Returns equal weights that add up to 1 over the real target tokens of each batch."""
        targets = tokens[..., self.shape.input_length :]
        if self.shape.end_token is None:  # the same numbers, without a pass over the tokens
            weights = is_real / (is_real.sum(2, keepdims=True) * self.shape.target_length)
            return self._send(weights.astype(np.float32))[..., None].expand_as(targets).contiguous()
        scored = (self.shape.scored(targets) & self._send(is_real)[..., None]).float()
        return scored / scored.sum((2, 3), keepdim=True)

    def _send(self, array: NDArray[Any]) -> Tensor:
        """Returns an array as a contiguous tensor on the device."""
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)


@dataclass
class Segments:
    """What Lightning takes for a data loader: one epoch, which lasts while any trial is live."""

    data: StackData

    def __iter__(self) -> Iterator[Segment]:
        while self.data.slots:
            yield self.data.segment()

    def __len__(self) -> int:
        return sys.maxsize  # without a length, Lightning fetches ahead of the study's decisions
