"""Calls the C++ version of a built-in model, after checking each tensor's shape and type."""

import ctypes
import weakref
from collections.abc import Sequence
from ctypes import c_double, c_float, c_int64, c_void_p

import torch
from torch import Tensor

KINDS = ("mlp", "transformer", "gpt")
SIZES = (
    "input_length", "target_length", "vocabulary", "input_vocabulary", "target_vocabulary",
    "width", "layers", "heads", "d_ff", "micro_batch", "row_length",
)  # fmt: skip


class Model(ctypes.Structure):
    """A model's dimensions, laid out as the C++ reads them."""

    _fields_ = (
        *((name, c_int64) for name in ("kind", *SIZES, "dropout_cutoff")),
        ("dropout_scale", c_double),
        ("fixed_positions", c_void_p),
        ("offsets", c_void_p),
        ("vectors", c_void_p),
        ("features", c_int64),
    )


class AdamW(ctypes.Structure):
    """The optimizer's state and settings, laid out as the C++ reads them."""

    _fields_ = (
        *((name, c_void_p) for name in ("weights", "mean", "square")),
        *((name, c_int64) for name in ("length", "decayed")),
        *((name, c_float) for name in ("forget1", "forget2", "eps", "clip")),
    )

    @classmethod
    def of(cls, state: Sequence[Tensor], decayed: int, settings: Sequence[float]) -> "AdamW":
        """`state` is the weights and two moments, each [trial, parameter]; it must outlive this."""
        shape = state[0].shape
        return cls(*(address(part, *shape) for part in state), shape[1], decayed, *settings)


def address(tensor: Tensor, *shape: int, dtype: torch.dtype = torch.float32) -> int:
    """A pointer to the tensor's data, provided that it has the layout that the C++ assumes."""
    fits = tensor.shape == shape and tensor.dtype == dtype
    if not (fits and tensor.is_cpu and tensor.is_contiguous()):
        raise ValueError(
            f"a kernel needs a contiguous CPU tensor of {shape} {dtype}, "
            f"not {tuple(tensor.shape)} {tensor.dtype}"
        )
    return tensor.data_ptr()


class Network:
    """Evaluates and trains one architecture in C++. A trial's weights are one flat row.

    `offsets` says where each parameter starts in a row, in the order in which the model uses them.
    `positions` are a transformer's fixed ones, and `sizes` gives each of `SIZES`. If inputs are
    real numbers, an example's one input token is its row of `vectors`.
    """

    def __init__(
        self, library: ctypes.CDLL, kind: str, offsets: Sequence[int], dropout: float,
        positions: Tensor | None, vectors: Tensor | None, **sizes: int,
    ) -> None:  # fmt: skip
        self.library, self.offsets, self.positions = library, torch.tensor(offsets), positions
        self.model = Model(
            KINDS.index(kind),
            *(sizes[name] for name in SIZES),
            int(dropout * 2**32) - 2**31,
            1 / (1 - dropout) if dropout else 0,
            None if positions is None else address(positions, len(positions), sizes["width"]),
            self.offsets.data_ptr(),
        )
        self.vectors = vectors
        if vectors is not None:
            self.model.vectors = address(vectors, *vectors.shape)
            self.model.input_vocabulary, self.model.features = vectors.flatten(1).shape
        self.row, self.targets = sizes["row_length"], sizes["target_length"]
        self.length = sizes["input_length"] + self.targets
        weakref.finalize(self, library.release_memory).atexit = False

    def log_odds(self, weights: Tensor, tokens: Tensor) -> Tensor:
        """The log-probabilities of the true and the likeliest wrong token: [2, example, target]."""
        return self._evaluate(weights, tokens, None, None, None)

    def gradient(
        self, weights: Tensor, tokens: Tensor, shares: Tensor, key: Tensor, out: Tensor
    ) -> Tensor:
        """Writes the gradient of one batch's loss to `out`, and returns the loss."""
        log_odds = self._evaluate(
            weights, tokens, address(shares, len(tokens), self.targets),
            address(key, 2, dtype=torch.int32), address(out, self.row),
        )  # fmt: skip
        return -(log_odds[0] * shares).sum()

    def train(
        self, optimizer: AdamW, counts: Tensor, tokens: Tensor, shares: Tensor, keys: Tensor,
        rates: Tensor,
    ) -> None:  # fmt: skip
        """Makes several updates in one call. The first axes of each tensor are [update, trial]."""
        updates, trials, examples, _ = tokens.shape
        status = self.library.train(
            ctypes.byref(self.model), ctypes.byref(optimizer), updates, trials, examples,
            address(counts, updates, trials, dtype=torch.int64),
            address(tokens, updates, trials, examples, self.length, dtype=torch.int64),
            address(shares, updates, trials, examples, self.targets),
            address(keys, updates, trials, 2, dtype=torch.int32),
            address(rates, updates, trials, 3),
        )  # fmt: skip
        _check(status)

    def _evaluate(self, weights: Tensor, tokens: Tensor, *for_gradient: int | None) -> Tensor:
        tokens, count = tokens.long().contiguous(), len(tokens)
        log_odds = torch.empty(2, count, self.targets, dtype=torch.float32)
        status = self.library.evaluate(
            ctypes.byref(self.model), address(weights, self.row), count,
            address(tokens, count, self.length, dtype=torch.int64), *for_gradient,
            log_odds.data_ptr(),
        )  # fmt: skip
        _check(status)
        return log_odds


def _check(status: int) -> None:
    if status == 1:
        raise MemoryError("the C++ kernels ran out of memory")
    if status:
        raise IndexError("the task gave a token outside its vocabulary")
