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
    """Says whether the job's model has a C++ twin that this device and these settings can run."""
    return job.fast_path is not None and uses_kernels(job, device)


class KernelStack(Stack):
    """A stack whose gradients, AdamW and scores are all computed in C++."""

    def allocate(self) -> None:
        """Sets aside the stack's memory, and points the C++ at it."""
        super().allocate()
        self.network = network_for(self.job, self.models[0], self.layout)
        state = self.weights, self.adamw.mean, self.adamw.square
        self.optimizer = AdamW.of(state, self.layout.decayed, self.adamw.kernel_settings)

    def run(self, segment: Segment) -> None:
        """Makes all of the segment's updates in one call."""
        self.network.train(
            self.optimizer,
            torch.from_numpy(segment.counts),
            segment.tokens,
            segment.token_weights,
            segment.keys,
            self.adamw.coefficients(segment.lr, segment.numbers),
        )

    def log_probabilities(self, slot: Slot, tokens: Tensor) -> Tensor:
        """Returns what `Stack.log_probabilities` does, computed in C++."""
        weights = self.weights[self.data.slots.index(slot)]
        return self.network.log_probabilities(weights, tokens).flatten(1)


class KernelSoloStack(SoloStack):
    """Gradients from C++ for an optimizer in Python, which keeps the model's own parameters."""

    @property
    def code_path(self) -> str:
        """Always `kernels`."""
        return "kernels"

    def allocate(self) -> None:
        """Sets aside the flat row from which the C++ reads a copy of the weights."""
        super().allocate()
        model = initial_model(self.job, 0)
        self.layout = Layout(model)
        self.network = network_for(self.job, model, self.layout)
        self.row = torch.zeros(self.layout.length)
        self.row_views = self.layout.views(self.row)

    def find_gradients(self, batch: Batch) -> Tensor:
        """Sets each parameter's `grad`, and returns the loss."""
        parameters = self._copy_to_row(self.models[0])
        real = slice(batch.counts[0])
        examples = batch.tokens[0, real], batch.token_weights[0, real]
        gradient = torch.empty_like(self.row)
        loss = self.network.gradient(self.row, *examples, batch.keys[0], gradient)
        for name, part in self.layout.views(gradient).items():
            parameters[name].grad = part if parameters[name].requires_grad else None
        return loss

    def log_probabilities(self, slot: Slot, tokens: Tensor) -> Tensor:
        """Returns what `Stack.log_probabilities` does, computed in C++."""
        self._copy_to_row(self.model_of(slot))
        return self.network.log_probabilities(self.row, tokens).flatten(1)

    @torch.no_grad()
    def _copy_to_row(self, model: nn.Module) -> dict[str, nn.Parameter]:
        """Copies a model's weights into the flat row, and returns its parameters by name."""
        parameters = dict(model.named_parameters())
        torch._foreach_copy_([self.row_views[name] for name in parameters], [*parameters.values()])
        return parameters


def network_for(job: Job, model: nn.Module, layout: Layout) -> Network:
    """Returns the C++ twin of `model`, for weights that are laid out by `layout`."""
    path, shape = job.fast_path, job.shape
    library = build.library()
    assert library and path
    names = [
        name for part in path.parts for name in layout.starts if f"{name}.".startswith(f"{part}.")
    ]
    assert sorted(names) == sorted(layout.starts)
    return Network(
        library,
        path.kernel,
        offsets=[layout.starts[name] for name in names],
        dropout=path.dropout,
        positions=dict(model.named_buffers()).get("positions"),
        vectors=vectors_on(job, torch.device("cpu")),
        input_length=shape.input_length,
        target_length=shape.target_length,
        vocabulary=shape.vocabulary,
        input_vocabulary=shape.input_vocabulary,
        target_vocabulary=shape.target_vocabulary,
        width=path.width or 0,
        layers=path.layers or 0,
        heads=path.heads or 0,
        d_ff=path.d_ff or 0,
        micro_batch=job.protocol.micro_batch or 0,
        row_length=layout.length,
    )
