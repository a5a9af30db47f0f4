"""Turns text into tokens and back, by the words or characters of a task's own files."""

import functools
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from memlab.errors import SettingError
from memlab.tasks.base import Shape
from memlab.tasks.randomness import Tokens

JOINERS = {"words": " ", "chars": ""}


def pieces_of(text: str, unit: str) -> Sequence[str]:
    """Returns a text's words or characters, the same however its accents were stored."""
    text = unicodedata.normalize("NFC", text)
    return text.split() if unit == "words" else text


def as_read(text: str, unit: str) -> str:
    """Returns a text as it comes back from its tokens."""
    return JOINERS[unit].join(pieces_of(text, unit))


@dataclass(frozen=True)
class Tokenizer:
    """Token i stands for `pieces[i]`. The end of a target and an input's padding stand for ""."""

    unit: str  # words or chars
    pieces: tuple[str, ...]
    shape: Shape
    padding: int | None

    def encode(self, texts: Sequence[str], side: str) -> Tokens:
        """Returns a padded row of tokens for each text. `side` is "input" or "target"."""
        if isinstance(texts, str):
            raise SettingError(f"{side}s: give a list of texts, as in [{texts!r}]")
        shape = self.shape
        is_input = side == "input"
        width = shape.input_length if is_input else shape.target_length
        numbers = self._numbers
        known = len(self.pieces) if is_input else shape.target_vocabulary
        filler = self.padding if is_input else shape.end_token
        longest = width - (not is_input and filler is not None)
        rows = np.full((len(texts), width), filler or 0, np.int16)
        for row, text in zip(rows, texts, strict=True):
            pieces = pieces_of(text, self.unit)
            if unknown := [piece for piece in pieces if numbers.get(piece, known) >= known]:
                raise SettingError(f"{side} {text!r}: {unknown[0]!r} is in no {side} of the data")
            if len(pieces) > longest or (filler is None and len(pieces) < longest):
                bound = "exactly" if filler is None else "at most"
                raise SettingError(f"{side} {text!r}: must have {bound} {longest} {self.unit}")
            start = width - len(pieces) if is_input else 0
            row[start : start + len(pieces)] = [numbers[piece] for piece in pieces]
        return rows

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        """The token of each word or character."""
        return {piece: number for number, piece in enumerate(self.pieces)}

    def decode(self, tokens: Sequence[int]) -> str:
        """Returns the text of an input, or of a target up to its end."""
        kept = takewhile(lambda token: token != self.shape.end_token, tokens)
        return JOINERS[self.unit].join(filter(None, (self.pieces[token] for token in kept)))
