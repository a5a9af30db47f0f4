"""The stack for a GPU: it records one update as a CUDA graph, and replays it with new inputs."""

import gc
import logging
from collections.abc import Callable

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
    """Records `work` on the current card, and returns the function that replays it."""
    gc.collect()  # an old graph that was collected during the capture would abort it
    graph, main, side = torch.cuda.CUDAGraph(), torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):  # a failed `torch.cuda.graph` does not leave its stream
            for _ in range(3):  # libraries set themselves up on first use, which cannot be recorded
                work()
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                work()
    finally:
        main.wait_stream(side)
    return graph.replay


class GraphStack(Stack):
    """A stack that replays a recorded update, which computes all rows from fixed addresses.

    So one graph serves as trials come and go, and a trial's arithmetic does not depend on how
    many are live. An idle row trains on stale inputs, which is harmless: `admit` overwrites it.
    """

    def __init__(
        self, job: Job, data: StackData, width: int, capture: Capture | None = cuda_graph
    ) -> None:
        super().__init__(job, data, width)
        self.capture = capture  # None: eagerly
        self.replay: Work | None = None
        self.inputs: list[Tensor] = []

    @property
    def code_path(self) -> str:
        return "graph" if self.replay else "eager"

    def kind_of_gradients(self) -> type[Gradients]:
        return TwinGradients if self.job.fast_path else Vectorized

    def run(self, segment: Segment) -> None:
        rates = self.adamw.rates(segment.lr, segment.numbers)
        words = [segment.shares.flatten(2), segment.keys, rates]  # to be moved in one copy
        columns = segment.tokens, torch.cat([part.view(torch.int32) for part in words], 2)
        # Only a full batch changes shape, when the largest live trial changes.
        if not self.inputs or self.inputs[0].shape[1] != segment.tokens.shape[2]:
            self.replay = None
            self.inputs = [column.new_zeros(self.width, *column.shape[2:]) for column in columns]
            self._record([column[0] for column in columns])
        for update in zip(*columns, strict=True):
            self._load(*update)
            (self.replay or self._update)()

    def _load(self, *values: Tensor) -> None:
        for fixed, value in zip(self.inputs, values, strict=True):
            fixed[: len(value)].copy_(value)

    def _update(self) -> None:
        tokens, words = self.inputs
        shares, keys, rates = words.tensor_split([-5, -3], dim=1)
        shares = shares.view(torch.float32).unflatten(1, (tokens.shape[1], -1))
        batch = Batch(tokens, shares, keys, [tokens.shape[1]] * self.width)
        self.step(batch, rates.view(torch.float32))

    def _record(self, first: list[Tensor]) -> None:
        """Sets `replay`, if it makes the `first` update as PyTorch does. The state is unchanged."""
        if self.capture is None:
            return
        before = [tensor.clone() for tensor in self.state.values()]

        def rewind() -> None:
            for tensor, saved in zip(self.state.values(), before, strict=True):
                tensor.copy_(saved)

        def change(update: Work) -> Tensor:
            rewind()
            self._load(*first)
            update()
            pairs = zip(self.state.values(), before, strict=True)
            return torch.stack([(now - then)[: len(first[0])] for now, then in pairs])

        eager = change(self._update)
        self._load(*map(torch.zeros_like, first))  # so that inputs frozen in the graph would show
        try:
            replay = self.capture(self._update)
            replayed = change(replay)
            # A diverged trial has nothing to compare.
            error, size = (
                part.where(eager.isfinite(), 0).norm(dim=2) for part in (replayed - eager, eager)
            )
            if not (error <= TOLERANCE * size).all():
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
