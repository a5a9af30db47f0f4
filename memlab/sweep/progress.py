"""Live progress for a whole sweep, read from the board. In a log file it is a line per event."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Self

from rich import progress
from rich.console import Console

from memlab.sweep.board import Board, Status

log = logging.getLogger("memlab")
POLL_SECONDS = 0.5
LOG_SECONDS = 60


class Progress:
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
        self.console.print(f"Training {len(self.runs)} job(s), {sum(self.runs)} run(s) in all")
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
