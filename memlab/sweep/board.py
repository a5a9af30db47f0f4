"""How a command and its workers talk: small files under `out`, which works across a cluster too."""

import json
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from memlab.errors import StoreError
from memlab.store.files import write_atomically


@dataclass
class Status:
    state: str = "running"  # then finished, stopped or failed
    runs: float = 0  # finished, with fractions for those under way
    note: str = ""  # what is training, or why the job failed
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Board:
    folder: Path

    @classmethod
    def open(cls, out: Path) -> "Board":
        board = cls(out.resolve() / ".running" / uuid.uuid4().hex[:12])
        write_atomically(board.folder / "go", b"", durable=False)
        return board

    def stop(self) -> None:
        (self.folder / "go").unlink(missing_ok=True)  # deleting works even on a full disk

    @property
    def stopped(self) -> bool:
        return not (self.folder / "go").exists()

    def post_job(self, number: int, job: dict[str, Any]) -> None:
        write_atomically(self.folder / f"{number}.job", json.dumps(job).encode(), durable=False)

    def job(self, number: int) -> dict[str, Any]:
        return json.loads((self.folder / f"{number}.job").read_bytes())

    def post_status(self, number: int, status: Status) -> None:
        if self.folder.exists():
            with suppress(StoreError):  # progress is a courtesy
                content = json.dumps(vars(status)).encode()
                write_atomically(self.folder / f"{number}.status", content, durable=False)

    def status(self, number: int) -> Status | None:
        try:
            return Status(**json.loads((self.folder / f"{number}.status").read_bytes()))
        except OSError:
            return None

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):  # another command may be using it
            self.folder.parent.rmdir()
