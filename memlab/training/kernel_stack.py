"""Trains the built-in models on a CPU, with one C++ call for a segment and one for a score."""

import torch
from torch import Tensor, nn

from memlab.models.kernels import build
from memlab.models.kernels.network import AdamW, Network
from memlab.training.data import Batch, Segment, Slot, vectors_on
from memlab.training.device import uses_kernels
from memlab.training.job import Job
from memlab.training.solo import SoloStack
from memlab.training.stack import Stack, initial_model
from memlab.training.update import Layout


def accepts(job: Job, device: torch.device) -> bool:
    """Whether the job's model has a twin in C++, and this device and these settings can run it."""
    return job.fast_path is not None and uses_kernels(job, device)


class KernelStack(Stack):
    """A stack whose gradients, AdamW and scores are all computed in C++."""

    def allocate(self) -> None:
        super().allocate()
        self.network = network_for(self.job, self.models[0], self.layout)
        protocol = self.job.protocol
        settings = 1 - protocol.beta1, 1 - protocol.beta2, protocol.eps, protocol.clip or torch.inf
        state = self.weights, self.adamw.mean, self.adamw.square
        self.optimizer = AdamW.of(state, self.layout.decayed, settings)

    def run(self, segment: Segment) -> None:
        rates = self.adamw.rates(segment.lr, segment.numbers)
        batches = torch.from_numpy(segment.counts), segment.tokens, segment.shares, segment.keys
        self.network.train(self.optimizer, *batches, rates)

    def log_odds(self, slot: Slot, tokens: Tensor) -> Tensor:
        return self.network.log_odds(self.weights[self.data.slots.index(slot)], tokens).flatten(1)


class KernelSoloStack(SoloStack):
    """Gradients from C++ for an optimizer in Python, which keeps the model's own parameters."""

    @property
    def code_path(self) -> str:
        return "kernels"

    def allocate(self) -> None:
        super().allocate()
        model = initial_model(self.job, 0)
        self.layout = Layout(model)
        self.network = network_for(self.job, model, self.layout)
        self.row = torch.zeros(self.layout.length)
        self.places = self.layout.views(self.row)

    def find_gradients(self, batch: Batch) -> Tensor:
        real, gradient = slice(batch.counts[0]), torch.empty_like(self.row)
        parameters = self._copy_to_row(self.models[0])
        examples = batch.tokens[0, real], batch.shares[0, real]
        loss = self.network.gradient(self.row, *examples, batch.keys[0], gradient)
        for name, part in self.layout.views(gradient).items():
            parameters[name].grad = part if parameters[name].requires_grad else None
        return loss

    def log_odds(self, slot: Slot, tokens: Tensor) -> Tensor:
        self._copy_to_row(self.model_of(slot))
        return self.network.log_odds(self.row, tokens).flatten(1)

    @torch.no_grad()
    def _copy_to_row(self, model: nn.Module) -> dict[str, nn.Parameter]:
        parameters = dict(model.named_parameters())
        torch._foreach_copy_([self.places[name] for name in parameters], [*parameters.values()])
        return parameters


def network_for(job: Job, model: nn.Module, layout: Layout) -> Network:
    """The C++ twin of `model`, for weights that are laid out by `layout`."""
    path, shape, library = job.fast_path, job.shape, build.library()
    assert library and path
    starts = layout.starts
    names = [name for part in path.parts for name in starts if f"{name}.".startswith(f"{part}.")]
    assert sorted(names) == sorted(starts)
    return Network(
        library, path.kernel, [starts[name] for name in names], path.dropout,
        dict(model.named_buffers()).get("positions"), vectors_on(job, torch.device("cpu")),
        input_length=shape.input_length, target_length=shape.target_length,
        vocabulary=shape.vocabulary, input_vocabulary=shape.input_vocabulary,
        target_vocabulary=shape.target_vocabulary,
        width=path.width or 0, layers=path.layers or 0,
        heads=path.heads or 0, d_ff=path.d_ff or 0,
        micro_batch=job.protocol.micro_batch or 0, row_length=layout.length,
    )  # fmt: skip
