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
# What `torch.compile` says on a GPU. TF32 stays off so that float32 means the same on every path,
# and the empty graph is one that PyTorch records for its own use.
COMPILER_NOISE = "TensorFloat32 tensor cores|The CUDA Graph is empty"


@dataclass(frozen=True)
class Score:
    """How well a trial predicts the targets of some examples.

    Attributes:
        loss: The mean loss in nats over the real target tokens, the end token among them.
        right: Whether each target token is the likeliest, by [example, token]. Padding is right.
        tokens: How many target tokens are real.
        log_probabilities: That of each target token, by [example, token].
        scored: False for the padding, by [example, token].
    """

    loss: float
    right: NDArray[np.bool_]
    tokens: int
    log_probabilities: NDArray[Any]
    scored: NDArray[np.bool_]

    @classmethod
    def of(cls, true: NDArray[Any], rival: NDArray[Any], scored: NDArray[np.bool_]) -> "Score":
        """Makes a score from the log-probabilities of each true token and its likeliest rival."""
        real = true[scored]
        right = (true > rival) | ~scored
        return cls(-float(real.mean(dtype=np.float64)), right, real.size, true, scored)

    @property
    def example_losses(self) -> NDArray[np.float64]:
        """Each example's loss in nats, summed over its real target tokens."""
        return -self.log_probabilities.sum(1, np.float64, where=self.scored)


def initial_model(job: Job, seed: int) -> nn.Module:
    """Builds the job's model on the CPU, with the weights that a trial of this seed starts from."""
    return untrained_model(job.model, job.shape, seed)


def model_log_probabilities(job: Job, model: Any, tokens: Tensor) -> Tensor:
    """Scores examples, by [example, input and target], under a model and without dropout.

    Returns:
        Two rows with a column for each target token of each example: the log-probability of that
        token, and that of the likeliest other token.
    """
    parts = [
        job.model.log_probabilities(model, inputs, targets)
        for inputs, targets in _evaluation_batches(job, tokens)
    ]
    return torch.cat(parts, dim=1)


def model_logits(job: Job, model: Any, tokens: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields, in parts, a row of logits for each real target token, and each row's true column."""
    for inputs, targets in _evaluation_batches(job, tokens):
        yield from job.model.scored_logits(model, job.shape, inputs, targets)


def _evaluation_batches(job: Job, tokens: Tensor) -> Iterator[Sequence[Tensor]]:
    """Yields the inputs and the targets of as many examples at a time as suit the device."""
    passes = EVALUATED_AT_ONCE["cuda" if tokens.is_cuda else "cpu"]
    examples = max(1, passes // job.model.passes_per_example(job.shape))
    for part in tokens.split(min(examples, job.scored_at_once or examples)):
        yield inputs_and_targets(job, part.long())


def choose_gradients(job: Job, weights: Tensor) -> type[Gradients]:
    """Returns the faster way to compute the gradients of these weights in plain PyTorch."""
    return OneByOne if weights.is_cpu and not job.options.compile else Vectorized


class Stack(LightningModule):
    """Trains up to `width` trials at once, each as a row of one weight matrix.

    Live trials fill the first rows, and a finished one gives up its row to the next. This class
    works in plain PyTorch. Its subclasses make the same updates in other ways.
    """

    def __init__(self, job: Job, data: StackData, width: int) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.job = job
        self.data = data
        self.width = width
        self.compiled_update: Callable[[Batch, Tensor], None] | None = None
        self.compiled_sizes: set[int] = set()  # of the batches that it has been compiled for
        self.allocate()

    def allocate(self) -> None:
        """Sets aside the memory for the weights and the optimizer."""
        job, device = self.job, self.data.device
        self.models = [initial_model(job, 0).to(device) for _ in range(self.width)]
        self.layout = Layout(self.models[0])
        self.weights = torch.zeros(self.width, self.layout.length, device=device)
        for model, row in zip(self.models, self.weights, strict=True):
            for name, view in self.layout.views(row).items():
                model.get_parameter(name).data = view
        self.gradients = self.kind_of_gradients()(job, self.layout, self.weights, self.models)
        self.adamw = StackedAdamW(job.protocol, self.layout, self.weights)
        if job.options.compile:
            self._compile_update()

    def kind_of_gradients(self) -> type[Gradients]:
        """Returns the class that computes this stack's gradients."""
        return choose_gradients(self.job, self.weights)

    def configure_optimizers(self) -> None:
        """Gives Lightning none, since its optimizers cannot keep a step count for each row."""
        return None

    @property
    def code_path(self) -> str:
        """The code that makes its updates: `eager`, `kernels` (C++), `graph` or `compiled`."""
        if self.compiled_update:
            return "compiled"
        return "kernels" if kernels.usable(self.weights) else "eager"

    @property
    def state(self) -> dict[str, Tensor]:
        """The weights and AdamW's two moments, each with a row for each trial."""
        return {"weights": self.weights, "mean": self.adamw.mean, "square": self.adamw.square}

    # Trials come and go

    def admit(self, spec: TrialSpec) -> Slot:
        """Starts a trial in the first free row, and returns its slot."""
        row = len(self.data.slots)
        slot = self.data.make_slot(spec)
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
        """Returns a copy of a trial's weights and optimizer state, for a checkpoint."""
        row = self.data.slots.index(slot)
        return {name: tensor[row].to("cpu", copy=True) for name, tensor in self.state.items()}

    def can_restore(self, saved: dict[str, Any]) -> bool:
        """Says whether a `snapshot` is of the model that is here now."""
        return True

    def restore(self, slot: Slot, saved: dict[str, Any]) -> None:
        """Gives a trial the weights and optimizer state of a `snapshot`."""
        for name, tensor in self.state.items():
            tensor[self.data.slots.index(slot)] = saved[name]

    def model_of(self, slot: Slot) -> nn.Module:
        """Returns a trial's live model: a change to it changes the trial."""
        return self.models[self.data.slots.index(slot)]

    def model_copy(self, slot: Slot, may_share: bool = False) -> nn.Module:
        """Returns a copy of a trial's model. With `may_share`, frozen weights are not copied."""
        weights = self.model_of(slot).state_dict()
        model = plain_model(self.job.model, self.job.shape, weights, slot.spec.seed, may_share)
        return model.to(self.data.device)

    def saved_weights(self, slot: Slot) -> dict[str, Tensor]:
        """Returns the weights from which `plain_model` gives a trial's model again."""
        return self.model_of(slot).state_dict()

    # Training

    def training_step(self, segment: Segment, index: int) -> None:
        """Makes a segment's updates and counts them. That is one step to Lightning."""
        self.run(segment)
        for slot in self.data.slots:
            slot.updates += len(segment)
        if self._trainer:  # `global_step` counts steps of Lightning's optimizers, and it has none
            loop = self._trainer.fit_loop.epoch_loop.manual_optimization
            loop.optim_step_progress.increment_completed()

    def run(self, segment: Segment) -> None:
        """Makes the segment's updates. Each kind of stack does this in its own way."""
        by_update = self.adamw.coefficients(segment.lr, segment.numbers)
        for batch, coefficients in zip(segment, by_update, strict=True):
            if self.compiled_update:
                self._compiled_step(batch, coefficients)
            else:
                self.step(batch, coefficients)

    def step(self, batch: Batch, coefficients: Tensor) -> None:
        """Makes one update of every live trial, given its `StackedAdamW.coefficients`."""
        self.adamw.step(self.gradients(batch), coefficients)

    def _compiled_step(self, batch: Batch, coefficients: Tensor) -> None:
        """Makes one update through `torch.compile`."""
        # Full batches have a new shape at each size, and PyTorch compiles only so many shapes.
        size = batch.tokens.shape[1]
        if len(self.compiled_sizes | {size}) > torch._dynamo.config.recompile_limit:
            self._compile_update()
        self.compiled_sizes.add(size)
        assert self.compiled_update
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", COMPILER_NOISE)
            self.compiled_update(*self._with_idle_rows(batch, coefficients))

    def _compile_update(self) -> None:
        """Sets `compiled_update` anew, and forgets all that has been compiled so far."""
        torch.compiler.reset()  # what was compiled before would count toward the limit on shapes
        self.compiled_sizes.clear()
        for tensor in self.state.values():
            torch._dynamo.mark_static_address(tensor)  # CUDA graphs may then update it in place
        compiled = partial(torch.compile, fullgraph=True, dynamic=False)
        if self.weights.is_cuda:
            self.compiled_update = compiled(self.step, mode="reduce-overhead")
            return
        # Inductor's C++ backend crashes on fusing the clipping norm with AdamW.
        gradients = compiled(self.gradients)

        def update(batch: Batch, coefficients: Tensor) -> None:
            self.adamw.step(gradients(batch), coefficients)

        self.compiled_update = update

    def _with_idle_rows(self, batch: Batch, coefficients: Tensor) -> tuple[Batch, Tensor]:
        """Pads an update to the stack's width with rows of zeros, so that its shape is fixed."""
        idle = self.width - len(batch.counts)

        def padded(tensor: Tensor) -> Tensor:
            return F.pad(tensor, (0, 0) * (tensor.ndim - 1) + (0, idle))

        counts = [batch.tokens.shape[1]] * self.width
        full = Batch(padded(batch.tokens), padded(batch.token_weights), padded(batch.keys), counts)
        return full, padded(coefficients)

    # Scoring

    def score(self, slot: Slot, tokens: Tensor) -> Score:
        """Scores a live trial on some examples, given by [example, input and target]."""
        return self.score_all([(slot, tokens)])[0]

    @torch.inference_mode()
    def score_all(self, requests: Sequence[tuple[Slot, Tensor]]) -> list[Score]:
        """Scores each trial on the examples given with it, with one read of the device for all.

        One teacher-forced pass suffices: if every token is right given the true ones before it,
        greedy decoding writes them all too.
        """
        if not requests:
            return []
        results = [self.log_probabilities(slot, tokens) for slot, tokens in requests]
        scores = self._read_scores(results, [tokens for _, tokens in requests])
        return [
            self._with_other_answers(score, tokens, partial(self.log_probabilities, slot))
            for score, (slot, tokens) in zip(scores, requests, strict=True)
        ]

    def score_copy(self, slot: Slot, model: nn.Module, tokens: Tensor) -> Score:
        """Scores a `model_copy`. The trial trains on as if nothing had happened."""
        evaluate = partial(model_log_probabilities, self.job, model)
        with seeded(slot.dropout_seed - 1, self.data.device), torch.no_grad():
            (score,) = self._read_scores([evaluate(tokens)], [tokens])
            return self._with_other_answers(score, tokens, evaluate)

    def log_probabilities(self, slot: Slot, tokens: Tensor) -> Tensor:
        """Returns `model_log_probabilities` for a live trial, in float32 and without dropout."""
        return model_log_probabilities(self.job, self.model_of(slot), tokens)

    def _with_other_answers(
        self, score: Score, tokens: Tensor, evaluate: Callable[[Tensor], Tensor]
    ) -> Score:
        """Counts an answer as right where the model writes another that the task accepts.

        Args:
            score: The score against each example's own target.
            tokens: Those examples.
            evaluate: Gives the model's `log_probabilities` for further examples.
        """
        other_answers = self.job.task.other_answer_tokens
        if not other_answers:
            return score
        shape = self.job.task.answer_shape
        examples = tokens.cpu().numpy()
        answer = slice(shape.target_length)
        width = shape.input_length + shape.target_length  # of an example without any suffix
        missed = np.flatnonzero(~score.right[:, answer].all(1))
        alternatives = [
            other_answers.get(int(key), examples[:0, :width])
            for key in fingerprints(examples[missed, :width])
        ]
        owners = np.repeat(missed, [len(rows) for rows in alternatives])  # each one's example
        if not len(owners):
            return score
        tried = examples[owners]
        tried[:, :width] = np.concatenate(alternatives)
        sent = torch.from_numpy(tried).to(tokens.device)
        written = self._read_scores([evaluate(sent)], [sent])[0].right[:, answer]

        # A model that writes another answer but does not stop there misses only the end token.
        right = score.right.copy()
        is_end = examples[:, shape.input_length : width] == shape.end_token
        is_tried_end = tried[:, shape.input_length : width] == shape.end_token
        ran_on = owners[(written | is_tried_end).all(1)]
        right[ran_on, answer] = ~(is_end & score.scored[:, answer])[ran_on]
        right[owners[written.all(1)], answer] = True
        return replace(score, right=right)

    def _read_scores(self, results: list[Tensor], sets: Sequence[Tensor]) -> list[Score]:
        """Turns the `log_probabilities` of some sets of examples into scores, in one transfer."""
        shape = self.data.shape
        table = torch.cat(results, dim=1)
        has_padding = shape.end_token is not None
        if has_padding:
            targets = torch.cat([tokens[:, shape.input_length :] for tokens in sets])
            table = torch.cat([table, shape.scored(targets).view(1, -1)])
        rows = table.cpu().numpy().reshape(len(table), -1, shape.target_length)
        true, rival = rows[:2]
        scored = rows[2] > 0 if has_padding else np.ones(true.shape, bool)
        return [
            Score.of(true[start:stop], rival[start:stop], scored[start:stop])
            for start, stop in pairwise(accumulate(map(len, sets), initial=0))
        ]
