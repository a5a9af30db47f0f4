"""How a command and its workers talk: of progress, and of when to stop.

They share small files under `out`, the board, which works across a cluster too. A signal only asks
for a stop, so that training ends between updates and can be checkpointed.
"""

import json
import logging
import os
import shutil
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any, Self

from joblib.externals.loky.backend import resource_tracker as lokys_tracker
from rich import progress
from rich.console import Console

from memlab.errors import StoreError, counted
from memlab.store.files import write_atomically

log = logging.getLogger("memlab")
POLL_SECONDS = 0.5
LOG_SECONDS = 60
ORPHAN_GRACE_SECONDS = 30

worker_busy = threading.Lock()  # held while this process has a job to checkpoint


@dataclass
class Status:
    """What a worker says of its job."""

    state: str = "running"  # then finished, stopped or failed
    runs: float = 0  # finished, with fractions for those under way
    note: str = ""  # what is training, or why the job failed
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Board:
    """One command's folder of messages. Workers go on for as long as it has the file `go`."""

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


class ProgressDisplay:
    """Shows a sweep's progress: as bars on a terminal, and as a line for each event in a log."""

    def __init__(self, board: Board, labels: Sequence[str], runs: Sequence[int]) -> None:
        self.board, self.labels, self.runs = board, labels, runs
        self.console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self.bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=20),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=self.console,
            auto_refresh=False,
            transient=True,
            disable=not self.console.is_terminal,
        )
        self.whole = self.bars.add_task("all runs", total=sum(runs), note="")
        self.live: dict[int, progress.TaskID] = {}
        self.latest: dict[int, Status] = {}
        self.ended: set[int] = set()
        self.started = self.logged = time.monotonic()
        self.closing, self.showing = threading.Event(), threading.Lock()
        self.thread = threading.Thread(target=self._poll, daemon=True)

    def __enter__(self) -> Self:
        jobs, runs = counted(len(self.runs), "job"), counted(sum(self.runs), "run")
        self.console.print(f"Training {jobs}, {runs} in all")
        self.bars.start()
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self.thread.join()
        self.bars.stop()

    def _poll(self) -> None:
        while not self.closing.wait(POLL_SECONDS):
            names = self.board.folder.glob("*.status")
            posted = {n: self.board.status(n) for n in {int(p.stem) for p in names} - self.ended}
            self.show({n: status for n, status in sorted(posted.items()) if status})

    def show(self, statuses: Mapping[int, Status]) -> None:
        with self.showing:
            for number, status in statuses.items():
                if number not in self.ended:
                    self._show_job(number, status)
            done = sum(
                self.runs[n] if s.state == "finished" else s.runs for n, s in self.latest.items()
            )
            self.bars.update(self.whole, completed=done, refresh=True)
            if self.bars.disable and time.monotonic() - self.logged > LOG_SECONDS:
                self._say(f"{done:.1f} of {sum(self.runs)} runs done")

    def _show_job(self, number: int, status: Status) -> None:
        label = self.labels[number]
        for warning in status.warnings[len(self.latest.get(number, Status()).warnings) :]:
            log.warning("%s: %s", label, warning)
        self.latest[number] = status
        if status.state == "running":
            if number not in self.live:
                self.live[number] = self.bars.add_task(label, total=self.runs[number], note="")
            self.bars.update(self.live[number], completed=status.runs, note=status.note)
            return
        self.ended.add(number)
        if number in self.live:
            self.bars.remove_task(self.live.pop(number))
        if status.state != "stopped":
            reason = f": {status.note}" if status.state == "failed" else ""
            self._say(f"{len(self.ended)}/{len(self.runs)} {label} {status.state}{reason}")

    def _say(self, text: str) -> None:
        self.logged = time.monotonic()
        minutes, seconds = divmod(int(self.logged - self.started), 60)
        self.console.print(f"[{minutes:3}:{seconds:02}] {text}")


def stop_signals() -> list[int]:
    """The signals that stop a sweep: Ctrl-C, `kill`, and a closing terminal but for `nohup`."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]


@contextmanager
def handling_signals(numbers: Sequence[int], handler: Callable[[int], None]) -> Iterator[None]:
    """Sends these signals to `handler` while the block runs."""
    if threading.current_thread() is not threading.main_thread():
        numbers = ()
    before = {n: signal.signal(n, lambda number, _: handler(number)) for n in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def shield_resource_trackers() -> None:
    """Starts joblib's helper processes with SIGHUP blocked, so they outlive a closed terminal."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])  # a child inherits this
    try:
        resource_tracker.ensure_running()
        lokys_tracker.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def start_local_worker(board: Board, parent: int) -> None:
    """Sets a worker up to stop the sweep on a signal, and to exit if the command dies."""
    for number in stop_signals():
        signal.signal(number, lambda *_: board.stop())

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        board.close()
        worker_busy.acquire(timeout=ORPHAN_GRACE_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
