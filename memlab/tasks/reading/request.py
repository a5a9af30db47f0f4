"""What the user asks of the reader: which files, and how to read them. It needs no pandas."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from memlab.config.settings import MAX_SIZE
from memlab.errors import SettingError
from memlab.tasks.base import shortage, spare_bytes

Selector = str | int  # a column's name, or its position from 0
FIELD = re.compile(r"\{([\w.][\w. -]*)\}")  # of `task.template`
SAVED_FROM_MEMORY = re.compile(r"(data|validation)-[0-9a-f]{16}\.(npz|parquet)")
# The peak while a file of text is read, when each cell is a Python string.
BYTES_PER_BYTE = 7
BYTES_PER_ROW = 200


@dataclass(frozen=True)
class Request:
    """The settings of `task=file` that say how its files are read.

    Each role is the columns that the user chose for it: None leaves the choice to memlab, and ()
    says that no column has the role. `is_text` is set for a task's other files once its training
    file has turned out to hold text.
    """

    input: tuple[Selector, ...] | None = None
    target: tuple[Selector, ...] | None = None
    group: tuple[Selector, ...] | None = None
    count: tuple[Selector, ...] | None = None
    keep: tuple[Selector, ...] | None = None
    tokens: str = "words"
    separator: str | None = None
    template: str | None = None
    prefix: str | None = None
    drop_clashes: bool = False
    drop_missing: bool = False
    standardize: bool = True
    held_out: int = 0
    is_text: bool = False


@dataclass(frozen=True)
class DataFile:
    """A file of examples, as it was when it was opened.

    Attributes:
        key: The setting that named it, such as `task.path`.
        path: The value of that setting.
        digest: A hash of its bytes, so that a cache never misses an edit.
    """

    key: str
    path: str
    digest: bytes = b""

    @classmethod
    def open(cls, key: str, path: str) -> "DataFile":
        """Returns the file that a setting names, or refuses one that cannot be read."""
        file = cls(key, path)
        place = Path(path).expanduser()
        try:
            file.check_memory(2 * place.stat().st_size)
            if not place.is_file():  # a pipe could be read by only one of the workers
                raise file.refusal("must be an ordinary file")
            with place.open("rb") as stream:
                return cls(key, path, hashlib.file_digest(stream, "sha256").digest())
        except OSError as error:
            looked = "" if place.is_absolute() else f" (from {Path.cwd()})"
            raise file.refusal(f"{error.strerror}{looked}") from error

    @property
    def argument(self) -> str | None:
        """The argument of `memlab.run` that the file was saved from, if it is data in memory."""
        saved = SAVED_FROM_MEMORY.fullmatch(Path(self.path).name)
        return saved[1] if saved else None

    @property
    def label(self) -> str:
        """What messages call the file."""
        return self.argument or self.path

    def check_size(self, rows: int, size: int = 0) -> None:
        """Refuses too many rows, or so many rows and bytes of text that memory cannot hold them."""
        if rows > MAX_SIZE:
            raise self.refusal(f"it has {rows:,} rows; the limit is {MAX_SIZE:,}")
        self.check_memory(BYTES_PER_BYTE * size + BYTES_PER_ROW * rows)

    def check_memory(self, needed: int, cause: str = "reading it needs") -> None:
        """Refuses the file if this many bytes are more than the process can spare."""
        if needed > spare_bytes():
            raise self.refusal(f"{cause} {shortage(needed)}")

    def refusal(self, reason: str) -> SettingError:
        """Returns the error that gives a reason after the setting or argument that is at fault."""
        if argument := self.argument:
            reason = reason.replace("task.columns.target=NAME", "target=NAME")
            return SettingError(f"{argument}: {reason}")
        return SettingError(f"{self.key}={self.path}: {reason}")
