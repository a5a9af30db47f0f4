"""Calls the C++ version of a built-in model, after checking each tensor's shape and type."""

import ctypes
import weakref
from collections.abc import Sequence
from ctypes import c_double, c_float, c_int64, c_void_p

import torch
from torch import Tensor

KINDS = ("mlp", "transformer", "gpt")
SIZES = (
    "input_length",
    "target_length",
    "vocabulary",
    "input_vocabulary",
    "target_vocabulary",
    "width",
    "layers",
    "heads",
    "d_ff",
    "micro_batch",
    "row_length",
)
DONE, OUT_OF_MEMORY, BAD_TOKEN = range(3)  # as `Status` in cpp/library.cpp


class Model(ctypes.Structure):
    """A model's dimensions, laid out as `Model` in cpp/pass.h reads them."""

    _fields_ = (
        *((name, c_int64) for name in ("kind", *SIZES, "dropout_cutoff")),
        ("dropout_scale", c_double),
        ("fixed_positions", c_void_p),
        ("offsets", c_void_p),
        ("vectors", c_void_p),
        ("features", c_int64),
    )


class AdamW(ctypes.Structure):
    """The optimizer's state and settings, laid out as `AdamW` in cpp/adamw.h reads them."""

    _fields_ = (
        *((name, c_void_p) for name in ("weights", "mean", "square")),
        *((name, c_int64) for name in ("length", "decayed")),
        *((name, c_float) for name in ("forget1", "forget2", "eps", "clip")),
    )

    @classmethod
    def of(cls, state: Sequence[Tensor], decayed: int, settings: Sequence[float]) -> "AdamW":
        """Points the C++ at an optimizer's tensors, which must outlive the result.

        Args:
            state: The weights and AdamW's two moments, each by [trial, weight].
            decayed: How many weights at the start of a row take weight decay.
            settings: 1 - beta1, 1 - beta2, eps, and the norm at which gradients are clipped.
        """
        shape = state[0].shape
        return cls(*(address(part, *shape) for part in state), shape[1], decayed, *settings)


def address(tensor: Tensor, *shape: int, dtype: torch.dtype = torch.float32) -> int:
    """Returns a pointer to a tensor's data; raises ValueError unless it has the given layout."""
    fits = tensor.shape == shape and tensor.dtype == dtype
    if not (fits and tensor.is_cpu and tensor.is_contiguous()):
        raise ValueError(
            f"a kernel needs a contiguous CPU tensor of {shape} {dtype}, "
            f"not {tuple(tensor.shape)} {tensor.dtype}"
        )
    return tensor.data_ptr()


class Network:
    """Evaluates and trains one architecture in C++. A trial's weights are one flat row.

    Args:
        library: The compiled kernels.
        kind: One of `KINDS`.
        offsets: Where each parameter starts in a row, in the order in which the model uses them.
        dropout: The dropout rate in training.
        positions: A transformer's position encodings, if they are fixed.
        vectors: The inputs, if they are real numbers. An example's input token is then its row.
        **sizes: A value for each of `SIZES`.
    """

    def __init__(
        self,
        library: ctypes.CDLL,
        kind: str,
        offsets: Sequence[int],
        dropout: float,
        positions: Tensor | None,
        vectors: Tensor | None,
        **sizes: int,
    ) -> None:
        self.library = library
        # These are kept, since the C++ holds only their addresses.
        self.offsets = torch.tensor(offsets)
        self.positions = positions
        self.vectors = vectors
        self.model = Model(
            kind=KINDS.index(kind),
            dropout_cutoff=int(dropout * 2**32) - 2**31,
            dropout_scale=1 / (1 - dropout) if dropout else 0,
            offsets=self.offsets.data_ptr(),
            **{name: sizes[name] for name in SIZES},
        )
        if positions is not None:
            self.model.fixed_positions = address(positions, len(positions), sizes["width"])
        if vectors is not None:
            self.model.vectors = address(vectors, *vectors.shape)
            self.model.input_vocabulary, self.model.features = vectors.flatten(1).shape
        self.row_length = sizes["row_length"]
        self.target_length = sizes["target_length"]
        self.example_length = sizes["input_length"] + sizes["target_length"]
        weakref.finalize(self, library.release_memory).atexit = False

    def log_probabilities(self, weights: Tensor, tokens: Tensor) -> Tensor:
        """Scores examples, by [example, input and target], under one row of weights.

        Returns:
            By [2, example, token]: each true token's log-probability, and its likeliest rival's.
        """
        return self._evaluate(weights, tokens)

    def gradient(
        self, weights: Tensor, tokens: Tensor, token_weights: Tensor, key: Tensor, out: Tensor
    ) -> Tensor:
        """Writes a batch's gradient to `out`, and returns its loss. `key` is for dropout."""
        log_probabilities = self._evaluate(
            weights,
            tokens,
            address(token_weights, len(tokens), self.target_length),
            address(key, 2, dtype=torch.int32),
            address(out, self.row_length),
        )
        return -(log_probabilities[0] * token_weights).sum()

    def train(
        self,
        optimizer: AdamW,
        counts: Tensor,
        tokens: Tensor,
        token_weights: Tensor,
        keys: Tensor,
        coefficients: Tensor,
    ) -> None:
        """Makes several updates of several trials in one call, in place.

        Every tensor starts with the axes [update, trial]. They are the fields of a training
        `Segment`, and AdamW's three coefficients for each update.
        """
        updates, trials, examples, _ = tokens.shape
        status = self.library.train(
            ctypes.byref(self.model),
            ctypes.byref(optimizer),
            updates,
            trials,
            examples,
            address(counts, updates, trials, dtype=torch.int64),
            address(tokens, updates, trials, examples, self.example_length, dtype=torch.int64),
            address(token_weights, updates, trials, examples, self.target_length),
            address(keys, updates, trials, 2, dtype=torch.int32),
            address(coefficients, updates, trials, 3),
        )
        _raise_for(status)

    def _evaluate(
        self,
        weights: Tensor,
        tokens: Tensor,
        token_weights_at: int | None = None,
        key_at: int | None = None,
        gradient_at: int | None = None,
    ) -> Tensor:
        """Returns `log_probabilities`. Given the three addresses, it also writes the gradient."""
        tokens = tokens.long().contiguous()
        result = torch.empty(2, len(tokens), self.target_length, dtype=torch.float32)
        status = self.library.evaluate(
            ctypes.byref(self.model),
            address(weights, self.row_length),
            len(tokens),
            address(tokens, len(tokens), self.example_length, dtype=torch.int64),
            token_weights_at,
            key_at,
            gradient_at,
            result.data_ptr(),
        )
        _raise_for(status)
        return result


def _raise_for(status: int) -> None:
    """Raises the error that a kernel's status stands for, if any."""
    if status == OUT_OF_MEMORY:
        raise MemoryError("the C++ kernels ran out of memory")
    if status != DONE:
        raise IndexError("the task gave a token outside its vocabulary")
