"""A data file's bytes, and the code between its text and tokens."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import numpy as np

from memlab.config.settings import MAX_SIZE
from memlab.errors import SettingError
from memlab.tasks.base import Shape, shortage, spare_bytes
from memlab.tasks.randomness import Tokens

JOINERS = {"words": " ", "chars": ""}
# The peak while a file is read, when each cell is a Python string.
BYTES_PER_BYTE = 7
BYTES_PER_LINE = 200


def split(text: str, unit: str) -> Sequence[str]:
    """Its words or characters. An accented letter is the same however the system stored it."""
    text = unicodedata.normalize("NFC", text)
    return text.split() if unit == "words" else text


@dataclass(frozen=True)
class DataFile:
    key: str  # the setting that named it
    path: str
    content: bytes

    @classmethod
    def read(cls, key: str, path: str) -> "DataFile":
        file, place = cls(key, path, b""), Path(path).expanduser()
        try:
            file.check_memory(BYTES_PER_BYTE * place.stat().st_size)
            if not place.is_file():  # a pipe could be read by only one of the workers
                raise file.refusal("must be an ordinary file")
            content = place.read_bytes()
        except OSError as error:
            looked = "" if place.is_absolute() else f" (from {Path.cwd()})"
            raise file.refusal(f"{error.strerror}{looked}") from error
        if (lines := content.count(b"\n")) > MAX_SIZE + 1:
            raise file.refusal(f"it has {lines:,} lines; the limit is {MAX_SIZE:,} and a header")
        file.check_memory(BYTES_PER_BYTE * len(content) + BYTES_PER_LINE * lines)
        return cls(key, path, content)

    def check_memory(self, needed: int, cause: str = "reading it needs") -> None:
        if needed > spare_bytes():
            raise self.refusal(f"{cause} {shortage(needed)}")

    def refusal(self, reason: str) -> SettingError:
        return SettingError(f"{self.key}={self.path}: {reason}")


@dataclass(frozen=True)
class Tokenizer:
    """Token i stands for `pieces[i]`. The end of a target and an input's padding stand for ""."""

    unit: str  # words or chars
    pieces: tuple[str, ...]
    shape: Shape
    padding: int | None

    def encode(self, texts: Sequence[str], side: str) -> Tokens:
        """A row of tokens for each text. `side` is "input" or "target"."""
        if isinstance(texts, str):
            raise SettingError(f"{side}s: give a list of texts, as in [{texts!r}]")
        shape, is_input = self.shape, side == "input"
        width = shape.input_length if is_input else shape.target_length
        known = self.pieces if is_input else self.pieces[: shape.target_vocabulary]
        numbers = {piece: number for number, piece in enumerate(known)}
        filler = self.padding if is_input else shape.end_token
        longest = width - (not is_input and filler is not None)
        rows = np.full((len(texts), width), filler or 0, np.int16)
        for row, text in zip(rows, texts, strict=True):
            pieces = split(text, self.unit)
            if unknown := [piece for piece in pieces if piece not in numbers]:
                raise SettingError(f"{side} {text!r}: {unknown[0]!r} is in no {side} of the data")
            if len(pieces) > longest or (filler is None and len(pieces) < longest):
                bound = "exactly" if filler is None else "at most"
                raise SettingError(f"{side} {text!r}: must have {bound} {longest} {self.unit}")
            start = width - len(pieces) if is_input else 0
            row[start : start + len(pieces)] = [numbers[piece] for piece in pieces]
        return rows

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of an input, or of a target up to its end."""
        kept = takewhile(lambda token: token != self.shape.end_token, tokens)
        return JOINERS[self.unit].join(filter(None, (self.pieces[token] for token in kept)))
