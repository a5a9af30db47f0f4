"""The stack for a GPU: it records one update as a CUDA graph, and replays it with new inputs."""

import gc
import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from memlab.training.data import Batch, Segment, StackData
from memlab.training.device import out_of_memory
from memlab.training.job import Job
from memlab.training.stack import Stack
from memlab.training.twin import TwinGradients
from memlab.training.update import Gradients, Vectorized

log = logging.getLogger("memlab")

Work = Callable[[], None]
Capture = Callable[[Work], Work]  # it may run the work any number of times
# How far a replayed update may be from an eager one, as a share of the update's size. A wrong
# replay is off by all of it, and sums in another order by far less.
TOLERANCE = 0.1


def cuda_graph(work: Work) -> Work:
    """Records `work` on the current GPU, and returns the function that replays it."""
    gc.collect()  # an old graph that was collected during the capture would abort it
    graph = torch.cuda.CUDAGraph()
    main_stream = torch.cuda.current_stream()
    side_stream = torch.cuda.Stream()
    side_stream.wait_stream(main_stream)
    try:
        with torch.cuda.stream(side_stream):  # a failed `torch.cuda.graph` stays on its stream
            for _ in range(3):  # libraries set themselves up on first use, which cannot be recorded
                work()
            with torch.cuda.graph(graph, stream=side_stream, capture_error_mode="thread_local"):
                work()
    finally:
        main_stream.wait_stream(side_stream)
    return graph.replay


class GraphStack(Stack):
    """A stack that replays a recorded update, which computes all rows from fixed addresses.

    So one graph serves as trials come and go, and a trial's arithmetic does not depend on how
    many are live. An idle row trains on stale inputs, which is harmless: `admit` overwrites it.

    Attributes:
        capture: Records an update. With None, every update is run eagerly.
        replay: Makes the recorded update, once there is one.
        inputs: The two buffers that an update reads: the tokens, and all else as 32-bit words.
    """

    def __init__(
        self, job: Job, data: StackData, width: int, capture: Capture | None = cuda_graph
    ) -> None:
        super().__init__(job, data, width)
        self.capture = capture
        self.replay: Work | None = None
        self.inputs: list[Tensor] = []

    @property
    def code_path(self) -> str:
        """`graph`, or `eager` if no update could be recorded."""
        return "graph" if self.replay else "eager"

    def kind_of_gradients(self) -> type[Gradients]:
        """Returns the twin for a built-in model, and `vmap` for any other."""
        return TwinGradients if self.job.fast_path else Vectorized

    def run(self, segment: Segment) -> None:
        """Makes the segment's updates, each by loading its inputs and replaying the graph."""
        coefficients = self.adamw.coefficients(segment.lr, segment.numbers)
        small_inputs = [segment.token_weights.flatten(2), segment.keys, coefficients]
        words = torch.cat([part.view(torch.int32) for part in small_inputs], 2)  # for one copy
        columns = segment.tokens, words
        # Only a full batch changes shape, when the largest live trial changes.
        if not self.inputs or self.inputs[0].shape[1] != segment.tokens.shape[2]:
            self.replay = None
            self.inputs = [column.new_zeros(self.width, *column.shape[2:]) for column in columns]
            self._record([column[0] for column in columns])
        update = self.replay or self._update
        for values in zip(*columns, strict=True):
            self._load(values)
            update()

    def _load(self, values: Sequence[Tensor]) -> None:
        """Copies one update's tokens and words into the live rows of `inputs`."""
        for buffer, value in zip(self.inputs, values, strict=True):
            buffer[: len(value)].copy_(value)

    def _update(self) -> None:
        """Makes one update of all rows from `inputs`, eagerly. This is what gets recorded."""
        tokens, words = self.inputs
        token_weights, keys, coefficients = words.tensor_split([-5, -3], dim=1)
        token_weights = token_weights.view(torch.float32).unflatten(1, (tokens.shape[1], -1))
        batch = Batch(tokens, token_weights, keys, [tokens.shape[1]] * self.width)
        self.step(batch, coefficients.view(torch.float32))

    def _record(self, first_inputs: list[Tensor]) -> None:
        """Sets `replay`, if it makes the first update as eager PyTorch does; warns if it does not.

        The weights and the optimizer's state are left as they were.
        """
        if self.capture is None:
            return
        before = [tensor.clone() for tensor in self.state.values()]
        live = len(first_inputs[0])

        def rewind() -> None:
            for tensor, saved in zip(self.state.values(), before, strict=True):
                tensor.copy_(saved)

        def change_made_by(update: Work) -> Tensor:
            rewind()
            self._load(first_inputs)
            update()
            pairs = zip(self.state.values(), before, strict=True)
            return torch.stack([(now - then)[:live] for now, then in pairs])

        eager = change_made_by(self._update)
        # It is recorded on zeros, so that inputs that were frozen into the graph would show.
        self._load([torch.zeros_like(value) for value in first_inputs])
        try:
            replay = self.capture(self._update)
            is_finite = eager.isfinite()  # a diverged trial has nothing to compare
            error = (change_made_by(replay) - eager).where(is_finite, 0).norm(dim=2)
            if not (error <= TOLERANCE * eager.where(is_finite, 0).norm(dim=2)).all():
                raise RuntimeError("its replay differs from an eager update")
            self.replay = replay
        except Exception as failure:
            cause = failure.__context__ or failure  # ending an aborted capture raises a vaguer one
            if self.width > 1 and out_of_memory(cause):
                raise cause from None  # `fit` narrows the stack, which can then have its graph
            reason = f"{type(cause).__name__}: {cause}".splitlines()[0]
            log.warning("training without a CUDA graph, which is slower: %s", reason)
            self.capture = None
        rewind()
