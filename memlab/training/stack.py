"""The LightningModule that trains several trials of one model side by side, and scores them."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from memlab.models import kernels
from memlab.store.trial import TrialSpec
from memlab.tasks.randomness import fingerprints
from memlab.training.data import Batch, Segment, Slot, StackData, inputs_and_targets
from memlab.training.job import Job
from memlab.training.update import Gradients, Layout, OneByOne, StackedAdamW, Vectorized
from memlab.training.weights import load_weights, plain_model, seeded, untrained_model

EVALUATED_AT_ONCE = {"cpu": 512, "cuda": 65_536}  # passes through the weights
# What `torch.compile` says on a card. TF32 stays off so that float32 means the same on every path,
# and the empty graph is one that PyTorch records for its own use.
COMPILER_NOISE = "TensorFloat32 tensor cores|The CUDA Graph is empty"


@dataclass(frozen=True)
class Score:
    """How well a trial predicts the targets of some examples."""

    loss: float  # the mean over the real target tokens, the end token among them
    right: NDArray[np.bool_]  # [example, target token]; padding counts as right
    tokens: int  # how many are real
    log_probabilities: NDArray[Any]  # [example, target token]
    scored: NDArray[np.bool_]  # [example, target token]; False for padding

    @classmethod
    def of(cls, true: NDArray[Any], rival: NDArray[Any], scored: NDArray[np.bool_]) -> "Score":
        """The score, from each true token's log-probability and the likeliest other token's."""
        real, right = true[scored], (true > rival) | ~scored
        return cls(-float(real.mean(dtype=np.float64)), right, real.size, true, scored)

    @property
    def example_losses(self) -> NDArray[np.float64]:
        """Each example's loss in nats, summed over its real target tokens."""
        return -self.log_probabilities.sum(1, np.float64, where=self.scored)


def initial_model(job: Job, seed: int) -> nn.Module:
    """The job's model, as a trial with this seed starts."""
    return untrained_model(job.model, job.shape, seed)


def model_log_odds(job: Job, model: Any, tokens: Tensor) -> Tensor:
    """Two rows: each target token's log-probability, and that of the likeliest other token."""
    parts = [
        job.model.log_probabilities(model, inputs, targets)
        for inputs, targets in _passes(job, tokens)
    ]
    return torch.cat(parts, dim=1)


def model_logits(job: Job, model: Any, tokens: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The logits of the real target tokens and the tokens themselves, some at a time."""
    for inputs, targets in _passes(job, tokens):
        yield from job.model.scored_logits(model, job.shape, inputs, targets)


def _passes(job: Job, tokens: Tensor) -> Iterator[Sequence[Tensor]]:
    """The inputs and the targets of as many examples at a time as suit the device."""
    passes = EVALUATED_AT_ONCE["cuda" if tokens.is_cuda else "cpu"]
    chunk = max(1, passes // job.model.passes_per_example(job.shape))
    for part in tokens.split(min(chunk, job.scored_at_once or chunk)):
        yield inputs_and_targets(job, part.long())


def choose_gradients(job: Job, weights: Tensor) -> type[Gradients]:
    return OneByOne if weights.is_cpu and not job.options.compile else Vectorized


class Stack(LightningModule):
    """Trains up to `width` trials at once, each as a row of one weight matrix.

    Live trials fill the first rows, and a finished one gives up its row to the next.
    """

    def __init__(self, job: Job, data: StackData, width: int) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.job, self.data, self.width = job, data, width
        self.compiled_update: Callable[[Batch, Tensor], None] | None = None
        self.compiled_sizes: set[int] = set()  # of the batches that it has been compiled for
        self.allocate()

    def allocate(self) -> None:
        """Sets aside the memory for the weights and the optimizer."""
        job, data, width = self.job, self.data, self.width
        self.models = [initial_model(job, 0).to(data.device) for _ in range(width)]
        self.layout = Layout(self.models[0])
        self.weights = torch.zeros(width, self.layout.length, device=data.device)
        for model, row in zip(self.models, self.weights, strict=True):
            for name, view in self.layout.views(row).items():
                model.get_parameter(name).data = view
        self.gradients = self.kind_of_gradients()(job, self.layout, self.weights, self.models)
        self.adamw = StackedAdamW(job.protocol, self.layout, self.weights)
        if job.options.compile:
            self._compile_update()

    @property
    def code_path(self) -> str:
        """The code that makes its updates: `eager`, `kernels` (C++), `graph` or `compiled`."""
        if self.compiled_update:
            return "compiled"
        return "kernels" if kernels.usable(self.weights) else "eager"

    def kind_of_gradients(self) -> type[Gradients]:
        return choose_gradients(self.job, self.weights)

    @property
    def state(self) -> dict[str, Tensor]:
        return {"weights": self.weights, "mean": self.adamw.mean, "square": self.adamw.square}

    def admit(self, spec: TrialSpec) -> Slot:
        """Starts a trial in the first free row."""
        row, slot = len(self.data.slots), self.data.make_slot(spec)
        for tensor in self.state.values():
            tensor[row] = 0
        for name, parameter in initial_model(self.job, spec.seed).named_parameters():
            self.models[row].get_parameter(name).data.copy_(parameter.data)
        self.data.slots.append(slot)
        return slot

    def start_from(self, slot: Slot, weights: dict[str, Tensor]) -> None:
        """Gives a trial that was just admitted the `saved_weights` of another."""
        load_weights(self.model_of(slot), weights)

    def retire(self, slot: Slot) -> None:
        """Drops a trial, and moves the last live one into its row."""
        slots = self.data.slots
        row, last = slots.index(slot), len(slots) - 1
        for tensor in self.state.values():
            tensor[row] = tensor[last]
        slots[row] = slots[last]
        slots.pop()

    def snapshot(self, slot: Slot) -> dict[str, Any]:
        """A trial's weights and optimizer state, for a checkpoint."""
        row = self.data.slots.index(slot)
        return {name: tensor[row].to("cpu", copy=True) for name, tensor in self.state.items()}

    def can_restore(self, saved: dict[str, Any]) -> bool:
        """Whether a snapshot is of the model that is here now."""
        return True

    def restore(self, slot: Slot, saved: dict[str, Any]) -> None:
        for name, tensor in self.state.items():
            tensor[self.data.slots.index(slot)] = saved[name]

    def model_of(self, slot: Slot) -> nn.Module:
        """A trial's own model: a change to it changes the trial."""
        return self.models[self.data.slots.index(slot)]

    def model_copy(self, slot: Slot, may_share: bool = False) -> nn.Module:
        """A copy of a trial's model, on its device. `may_share` lets it share frozen weights."""
        job, weights = self.job, self.model_of(slot).state_dict()
        model = plain_model(job.model, job.shape, weights, slot.spec.seed, may_share)
        return model.to(self.data.device)

    def saved_weights(self, slot: Slot) -> dict[str, Tensor]:
        """The weights from which `plain_model` gives a trial's model again."""
        return self.model_of(slot).state_dict()

    def training_step(self, segment: Segment, index: int) -> None:
        self.run(segment)
        for slot in self.data.slots:
            slot.updates += len(segment)
        if self._trainer:  # `global_step` counts steps of Lightning's optimizers, and it has none
            loop = self._trainer.fit_loop.epoch_loop.manual_optimization
            loop.optim_step_progress.increment_completed()

    def run(self, segment: Segment) -> None:
        """Makes the segment's updates. Each kind of stack does this in its own way."""
        for batch, rates in zip(
            segment, self.adamw.rates(segment.lr, segment.numbers), strict=True
        ):
            if self.compiled_update:
                self._compiled_step(batch, rates)
            else:
                self.step(batch, rates)

    def step(self, batch: Batch, rates: Tensor) -> None:
        self.adamw.step(self.gradients(batch), rates)

    def score(self, slot: Slot, tokens: Tensor) -> Score:
        return self.score_all([(slot, tokens)])[0]

    @torch.inference_mode()
    def score_all(self, requests: Sequence[tuple[Slot, Tensor]]) -> list[Score]:
        """Scores each trial on the examples given with it, with one read of the device for all.

        One teacher-forced pass suffices: if every token is right given the true ones before it,
        greedy decoding writes them all too.
        """
        log_odds = [self.log_odds(slot, tokens) for slot, tokens in requests]
        scores = self._read_scores(log_odds, [tokens for _, tokens in requests]) if requests else []
        return [
            self._with_other_answers(score, tokens, partial(self.log_odds, slot))
            for score, (slot, tokens) in zip(scores, requests, strict=True)
        ]

    def score_copy(self, slot: Slot, model: nn.Module, tokens: Tensor) -> Score:
        """Scores a `model_copy`. The trial trains on as if nothing had happened."""
        log_odds = partial(model_log_odds, self.job, model)
        with seeded(slot.dropout_seed - 1, self.data.device), torch.no_grad():
            (score,) = self._read_scores([log_odds(tokens)], [tokens])
            return self._with_other_answers(score, tokens, log_odds)

    def _with_other_answers(
        self, score: Score, tokens: Tensor, log_odds: Callable[[Tensor], Tensor]
    ) -> Score:
        """Counts an answer as right where the model writes another that the task accepts."""
        if not (others := self.job.task.other_answer_tokens):
            return score
        shape, rows = self.job.task.answer_shape, tokens.cpu().numpy()
        answer, width = slice(shape.target_length), shape.input_length + shape.target_length
        missed = np.flatnonzero(~score.right[:, answer].all(1))
        found = [
            others.get(int(key), rows[:0, :width]) for key in fingerprints(rows[missed, :width])
        ]
        if not len(owners := np.repeat(missed, list(map(len, found)))):
            return score
        tried = rows[owners]  # with each owner's suffix, if there is one
        tried[:, :width] = np.concatenate(found)
        sent = torch.from_numpy(tried).to(tokens.device)
        written = self._read_scores([log_odds(sent)], [sent])[0].right[:, answer]
        own_end, end = (r[:, shape.input_length : width] == shape.end_token for r in (rows, tried))
        right, ran_on = score.right.copy(), owners[(written | end).all(1)]
        right[ran_on, answer] = ~(own_end & score.scored[:, answer])[ran_on]  # all but the end
        right[owners[written.all(1)], answer] = True
        return replace(score, right=right)

    def _read_scores(self, log_odds: list[Tensor], sets: Sequence[Tensor]) -> list[Score]:
        shape, columns = self.data.shape, [torch.cat(log_odds, dim=1)]
        if shape.end_token is not None:
            targets = torch.cat([tokens[:, shape.input_length :] for tokens in sets])
            columns.append(shape.scored(targets).view(1, -1))
        read = torch.cat(columns).cpu().numpy().reshape(len(columns) + 1, -1, shape.target_length)
        scored = read[2] > 0 if len(read) > 2 else np.ones(read.shape[1:], bool)
        ends = accumulate(map(len, sets), initial=0)
        return [Score.of(read[0, a:b], read[1, a:b], scored[a:b]) for a, b in pairwise(ends)]

    def log_odds(self, slot: Slot, tokens: Tensor) -> Tensor:
        """As `model_log_odds`, for a live trial; in float32 and without dropout."""
        return model_log_odds(self.job, self.model_of(slot), tokens)

    def configure_optimizers(self) -> None:
        return None  # Lightning's optimizers cannot give each row its own step count

    def _compiled_step(self, batch: Batch, rates: Tensor) -> None:
        # Full batches have a new shape at each size, and PyTorch compiles only so many shapes.
        size = batch.tokens.shape[1]
        if len(self.compiled_sizes | {size}) > torch._dynamo.config.recompile_limit:
            self._compile_update()
        self.compiled_sizes.add(size)
        assert self.compiled_update
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", COMPILER_NOISE)
            self.compiled_update(*self._padded(batch, rates))

    def _compile_update(self) -> None:
        torch.compiler.reset()  # what was compiled before would count toward the limit on shapes
        self.compiled_sizes.clear()
        for tensor in self.state.values():
            torch._dynamo.mark_static_address(tensor)  # CUDA graphs may then update it in place
        capture = partial(torch.compile, fullgraph=True, dynamic=False)
        if self.weights.is_cuda:
            self.compiled_update = capture(self.step, mode="reduce-overhead")
        else:  # Inductor's C++ backend crashes on fusing the clipping norm with AdamW
            gradients = capture(self.gradients)
            self.compiled_update = lambda batch, rates: self.adamw.step(gradients(batch), rates)

    def _padded(self, batch: Batch, rates: Tensor) -> tuple[Batch, Tensor]:
        """Fills a batch out with idle rows of weight zero, so that its shape does not change."""
        idle = self.width - len(batch.counts)
        tokens, shares, keys, rates = (
            F.pad(tensor, (0, 0) * (tensor.ndim - 1) + (0, idle))
            for tensor in (batch.tokens, batch.shares, batch.keys, rates)
        )
        return Batch(tokens, shares, keys, [tokens.shape[1]] * self.width), rates
