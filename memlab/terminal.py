"""Keeps a command going when its terminal or pipe has closed, so that its results are written."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO


class Lossy:
    """A text stream that drops what is written once nobody is left to read it."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        with self._unless_closed():
            self.stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._unless_closed():
            self.stream.flush()

    @contextmanager
    def _unless_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            discard(self.stream)


def discard(stream: TextIO) -> None:
    """Sends all later output of a stream nowhere, that of new child processes too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
