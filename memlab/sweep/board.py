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
LOG_SECONDS = 15  # between reports in a log; later, a tenth of the time so far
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
        """Makes a new board inside the results folder `out`."""
        board = cls(out.resolve() / ".running" / uuid.uuid4().hex[:12])
        write_atomically(board.folder / "go", b"", durable=False)
        return board

    def stop(self) -> None:
        """Asks every worker to checkpoint and stop."""
        (self.folder / "go").unlink(missing_ok=True)  # deleting works even on a full disk

    @property
    def stopped(self) -> bool:
        """Whether a stop was asked for, or the board is closed."""
        return not (self.folder / "go").exists()

    def post_job(self, number: int, job: dict[str, Any]) -> None:
        """Leaves a job's description, as plain data, for the worker that gets this number."""
        write_atomically(self.folder / f"{number}.job", json.dumps(job).encode(), durable=False)

    def job(self, number: int) -> dict[str, Any]:
        """Returns what `post_job` left under this number."""
        return json.loads((self.folder / f"{number}.job").read_bytes())

    def post_status(self, number: int, status: Status) -> None:
        """Reports how a job stands. A failure to write it is ignored, so that training goes on."""
        if self.folder.exists():
            with suppress(StoreError):
                content = json.dumps(vars(status)).encode()
                write_atomically(self.folder / f"{number}.status", content, durable=False)

    def status(self, number: int) -> Status | None:
        """Returns a job's latest status; None if no worker has begun it."""
        try:
            return Status(**json.loads((self.folder / f"{number}.status").read_bytes()))
        except OSError:
            return None

    def begun(self) -> set[int]:
        """Returns the numbers of the jobs that have a status."""
        return {int(path.stem) for path in self.folder.glob("*.status")}

    def close(self) -> None:
        """Deletes the board, which also stops any worker that is left."""
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):  # another command may be using it
            self.folder.parent.rmdir()


class ProgressDisplay:
    """Shows a sweep's progress while its block runs, from a thread that reads the board.

    A terminal and a notebook get a bar for each running job. A log gets a line for each of them
    now and then. All three get a line when a job ends.
    """

    def __init__(self, board: Board, labels: Sequence[str], runs: Sequence[int]) -> None:
        """Takes the label and the number of runs of each job, in the order of their numbers."""
        self.board = board
        self.labels = labels
        self.runs = runs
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
        self.total_bar = self.bars.add_task("all runs", total=sum(runs), note="")
        self.running_bars: dict[int, progress.TaskID] = {}
        self.latest: dict[int, Status] = {}
        self.ended: set[int] = set()
        self.notebook_output: Any = None  # IPython's handle on the output that shows the bars
        self.started_at = time.monotonic()
        self.logged_at = self.started_at
        self.closing = threading.Event()
        self.showing = threading.Lock()
        self.thread = threading.Thread(target=self._poll, daemon=True)

    def __enter__(self) -> Self:
        jobs = counted(len(self.runs), "job")
        self.console.print(f"Training {jobs}, {counted(sum(self.runs), 'run')} in all")
        if self.console.is_jupyter:  # Rich's own live display would need ipywidgets there
            from IPython.display import display

            self.notebook_output = display(self._bars_as_table(), display_id=True)
        self.bars.start()
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self.thread.join()
        if not self.bars.disable:
            self.bars.stop()

    def show(self, statuses: Mapping[int, Status]) -> None:
        """Brings the display up to date with some jobs' statuses, by their numbers."""
        with self.showing:
            for number, status in statuses.items():
                if number not in self.ended:
                    self._show_job(number, status)
            done = sum(
                self.runs[number] if status.state == "finished" else status.runs
                for number, status in self.latest.items()
            )
            self.bars.update(self.total_bar, completed=done, refresh=True)
            if self.notebook_output:
                self.notebook_output.update(self._bars_as_table())
            elif self.bars.disable and self._is_time_to_log():
                self._log_running_jobs(done)

    def _poll(self) -> None:
        """Shows what the workers post, until the display is closed."""
        while not self.closing.wait(POLL_SECONDS):
            numbers = sorted(self.board.begun() - self.ended)
            posted = {number: self.board.status(number) for number in numbers}
            self.show({number: status for number, status in posted.items() if status})

    def _show_job(self, number: int, status: Status) -> None:
        """Passes on a job's new warnings, and moves its bar or says how it ended."""
        label = self.labels[number]
        already_shown = len(self.latest.get(number, Status()).warnings)
        for warning in status.warnings[already_shown:]:
            log.warning("%s: %s", label, warning)
        self.latest[number] = status
        if status.state == "running":
            if number not in self.running_bars:
                bar = self.bars.add_task(label, total=self.runs[number], note="")
                self.running_bars[number] = bar
            self.bars.update(self.running_bars[number], completed=status.runs, note=status.note)
            return
        self.ended.add(number)
        if number in self.running_bars:
            self.bars.remove_task(self.running_bars.pop(number))
        if status.state != "stopped":
            reason = f": {status.note}" if status.state == "failed" else ""
            self._say(f"{len(self.ended)}/{len(self.runs)} {label} {status.state}{reason}")

    def _is_time_to_log(self) -> bool:
        """Whether the log has been silent for long enough. A long sweep reports less often."""
        now = time.monotonic()
        return now - self.logged_at > max(LOG_SECONDS, (now - self.started_at) / 10)

    def _log_running_jobs(self, done: float) -> None:
        """Prints each running job's note, and for several jobs how many runs are `done` in all."""
        for number in self.running_bars:
            self._say(f"{self.labels[number]}: {self.latest[number].note or 'starting'}")
        if sum(self.runs) > 1 or not self.running_bars:
            self._say(f"{done:.1f} of {counted(sum(self.runs), 'run')} done")

    def _bars_as_table(self) -> Any:
        """Returns the bars as they stand, in a form that a notebook shows."""
        return self.bars.make_tasks_table(self.bars.tasks)

    def _say(self, text: str) -> None:
        """Prints a line, after the minutes and seconds since the start."""
        self.logged_at = time.monotonic()
        minutes, seconds = divmod(int(self.logged_at - self.started_at), 60)
        self.console.print(f"[{minutes:3}:{seconds:02}] {text}")


def stop_signals() -> list[int]:
    """Returns the signals that stop a sweep: Ctrl-C, `kill`, and a terminal that closes."""
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under `nohup`
        return [signal.SIGINT, signal.SIGTERM]
    return [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


@contextmanager
def handling_signals(numbers: Sequence[int], handler: Callable[[int], None]) -> Iterator[None]:
    """Sends these signals to `handler` while the block runs, if this is the main thread."""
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
    """Sets a worker up to stop the sweep on a signal, and to exit if the process `parent` dies."""
    for number in stop_signals():
        signal.signal(number, lambda *_: board.stop())

    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        board.close()
        worker_busy.acquire(timeout=ORPHAN_GRACE_SECONDS)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
