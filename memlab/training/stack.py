"""The LightningModule that trains many same-shaped trials as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from memlab.models.layers import Dropout
from memlab.store.trial import TrialSpec
from memlab.tasks.randomness import stream
from memlab.training.data import Batch, Segment, Slot, StackData
from memlab.training.gradients import Gradients, OneByOne, Vectorized
from memlab.training.job import Job
from memlab.training.optimizer import Layout, StackedAdamW

EVALUATED_AT_ONCE = {"cpu": 512, "cuda": 65_536}  # passes through the weights


@dataclass(frozen=True)
class Score:
    """How well a trial predicts the targets of some examples."""

    loss: float  # the mean over the real target tokens, the end token among them
    right: NDArray[np.bool_]  # [example, target token]; padding counts as right
    tokens: int  # how many are real

    @classmethod
    def of(cls, true: NDArray[Any], rival: NDArray[Any], scored: NDArray[np.bool_]) -> "Score":
        """From the log-probability of each true token, and that of the likeliest other one."""
        real = true[scored]
        return cls(-float(real.mean(dtype=np.float64)), (true > rival) | ~scored, real.size)


def initial_model(job: Job, seed: int) -> nn.Module:
    """Built on the CPU, so that a seed gives the same weights on every device."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(stream(seed, "weights").integers(2**63)))
        return job.model.build(job.task.shape)


def choose_gradients(job: Job, weights: Tensor) -> type[Gradients]:
    return OneByOne if weights.is_cpu and not job.options.compile else Vectorized


class Stack(LightningModule):
    """Live trials fill the first rows of one weight matrix; a finished one gives up its row."""

    def __init__(self, job: Job, data: StackData, width: int) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.job, self.data, self.width = job, data, width
        self.compiled_update: Callable[[Batch, Tensor], None] | None = None
        self.allocate()

    def allocate(self) -> None:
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

    def kind_of_gradients(self) -> type[Gradients]:
        return choose_gradients(self.job, self.weights)

    @property
    def state(self) -> dict[str, Tensor]:
        return {"weights": self.weights, "mean": self.adamw.mean, "square": self.adamw.square}

    def admit(self, spec: TrialSpec) -> Slot:
        row, slot = len(self.data.slots), self.data.make_slot(spec)
        for tensor in self.state.values():
            tensor[row] = 0
        for name, parameter in initial_model(self.job, spec.seed).named_parameters():
            self.models[row].get_parameter(name).data.copy_(parameter.data)
        self.data.slots.append(slot)
        return slot

    def retire(self, slot: Slot) -> None:
        slots = self.data.slots
        row, last = slots.index(slot), len(slots) - 1
        for tensor in self.state.values():
            tensor[row] = tensor[last]
        slots[row] = slots[last]
        slots.pop()

    def snapshot(self, slot: Slot) -> dict[str, Any]:
        row = self.data.slots.index(slot)
        return {name: tensor[row].to("cpu", copy=True) for name, tensor in self.state.items()}

    def restore(self, slot: Slot, saved: dict[str, Any]) -> None:
        for name, tensor in self.state.items():
            tensor[self.data.slots.index(slot)] = saved[name]

    def model_of(self, slot: Slot) -> nn.Module:
        return self.models[self.data.slots.index(slot)]

    def training_step(self, segment: Segment, index: int) -> None:
        self.run(segment)
        for slot in self.data.slots:
            slot.updates += len(segment)

    def run(self, segment: Segment) -> None:
        """Makes the segment's updates. Each kind of stack does this in its own way."""
        for batch, rates in zip(
            segment, self.adamw.rates(segment.lr, segment.numbers), strict=True
        ):
            if self.compiled_update:
                self.compiled_update(*self._padded(batch, rates))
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
        if not requests:
            return []
        shape = self.data.shape
        columns = [torch.cat([self.log_odds(slot, tokens) for slot, tokens in requests], dim=1)]
        if shape.end_token is not None:
            targets = torch.cat([tokens[:, shape.input_length :] for _, tokens in requests])
            columns.append(shape.scored(targets).view(1, -1))
        read = torch.cat(columns).cpu().numpy().reshape(len(columns) + 1, -1, shape.target_length)
        scored = read[2] > 0 if len(read) > 2 else np.ones(read.shape[1:], bool)
        ends = accumulate((len(tokens) for _, tokens in requests), initial=0)
        return [Score.of(read[0, a:b], read[1, a:b], scored[a:b]) for a, b in pairwise(ends)]

    def log_odds(self, slot: Slot, tokens: Tensor) -> Tensor:
        """The two rows that `Score.of` takes, flattened; in float32 and without dropout."""
        model, shape = self.model_of(slot), self.data.shape
        passes = EVALUATED_AT_ONCE["cuda" if tokens.is_cuda else "cpu"]
        chunk = max(1, passes // self.job.model.passes_per_example(shape))
        parts = []
        for part in tokens.split(min(chunk, self.job.protocol.micro_batch or chunk)):
            inputs, targets = part.long().tensor_split([shape.input_length], dim=1)
            # The vocabulary goes first because reductions over a short last axis are slow.
            log_odds = model(inputs, targets, Dropout()).flatten(0, 1).T.log_softmax(0)
            index = targets.reshape(1, -1)
            true = log_odds.gather(0, index)
            best_other = log_odds.scatter_(0, index, -torch.inf).amax(0, keepdim=True)
            parts.append(torch.cat([true, best_other]))
        return torch.cat(parts, dim=1)

    def configure_optimizers(self) -> None:
        return None  # Lightning's optimizers cannot give each row its own step count

    def _compile_update(self) -> None:
        torch.compiler.reset()  # a worker's earlier jobs would count toward the recompile limit
        for tensor in self.state.values():
            torch._dynamo.mark_static_address(tensor)  # CUDA graphs may then update it in place
        capture = partial(torch.compile, fullgraph=True, dynamic=False)
        if self.weights.is_cuda:
            self.compiled_update = capture(self.step, mode="reduce-overhead")
        else:  # Inductor's C++ backend crashes on fusing the clipping norm with AdamW
            gradients = capture(self.gradients)
            self.compiled_update = lambda batch, rates: self.adamw.step(gradients(batch), rates)

    def _padded(self, batch: Batch, rates: Tensor) -> tuple[Batch, Tensor]:
        """Every row and example, with idle ones weighted zero, so that one graph serves the job."""
        idle = self.width - len(batch.counts)
        tokens, shares, keys, rates = (
            F.pad(tensor, (0, 0) * (tensor.ndim - 1) + (0, idle))
            for tensor in (batch.tokens, batch.shares, batch.keys, rates)
        )
        return Batch(tokens, shares, keys, [tokens.shape[1]] * self.width), rates
