"""The function that Hydra's launcher calls for each job, here or on another machine."""

import functools
import itertools
import logging
import os
import signal
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from memlab.answers.tables import Configuration
from memlab.errors import MemlabError
from memlab.report.tracking import Tracker
from memlab.store.files import write_atomically
from memlab.store.trial import Run
from memlab.study import Study
from memlab.sweep.board import Board, Status, handling_signals, worker_busy
from memlab.sweep.jobs import make_job
from memlab.training.job import Job
from memlab.training.startup import import_lightning

if TYPE_CHECKING:
    from memlab.training.evaluation import StudyCallback

log = logging.getLogger("memlab")
HEARTBEAT_SECONDS = 0.25


@dataclass(frozen=True)
class Worker:
    """The callable that the launcher sends to each process. `parent` is the command's process."""

    board: Board
    parent: int
    on_cluster: bool

    def __call__(self, _: DictConfig) -> Status:
        """Runs the job as it was checked, even if its config files have been edited since."""
        if self.board.stopped:
            return Status("stopped")
        attempt = Attempt(self.board, HydraConfig.get().job.num)
        with worker_busy, ExitStack() as stack:
            if self.on_cluster or os.getpid() != self.parent:
                log.addHandler(attempt)
                stack.callback(log.removeHandler, attempt)
            return attempt.run(self.on_cluster)


class Attempt(logging.Handler):
    """Trains one job in this process. As a log handler it passes warnings on to the command."""

    def __init__(self, board: Board, number: int) -> None:
        super().__init__()
        self.board, self.number, self.status = board, number, Status()
        self.posted_at = 0.0
        self.signals: list[int] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.status.warnings.append(record.getMessage())

    def run(self, on_cluster: bool) -> Status:
        self.board.post_status(self.number, self.status)
        posted = self.board.job(self.number)
        try:
            job = make_job(posted["config"], posted["choices"])
            if job.manifest.name != posted["name"]:
                raise MemlabError(
                    "its code or data file was edited after the sweep began, or differs on this "
                    "machine; run it again"
                )
            if posted["share"]:
                job = replace(job, own_runs=tuple(Run(*run) for run in posted["share"]))
        except MemlabError as error:
            self.board.post_status(self.number, failed := Status("failed", note=str(error)))
            return failed
        tracker = Tracker(job.logger, job.store.folder, job.manifest)
        try:
            tracker.start(posted["label"])
            finished = self._train(job, tracker, posted["cards"], on_cluster)
            if tracker.active:
                tracker.summarize(_tracked(job))
            self.status.state = "finished" if finished else "stopped"
        except (Exception, SystemExit) as error:  # joblib would end the sweep, with status 0
            if self.signals:  # the scheduler's handler is requeueing this job
                raise
            self.status.state, self.status.note = "failed", _explain(job, error)
        finally:
            tracker.finish(self.status.state == "finished")
        self.board.post_status(self.number, self.status)
        return self.status

    def _train(self, job: Job, tracker: Tracker, cards: list[int], on_cluster: bool) -> bool:
        import_lightning()
        from memlab.training import device, fit

        if not on_cluster:
            gpu, _ = keep_gpu(self.board, len(cards))
            group = device.DeviceGroup([0], 1, () if gpu is None else (cards[gpu],))
            return fit.fit(job, group.device, tracker, self._heartbeat)

        (group,) = device.place([job], cores=1)  # only this node knows its cards
        # Checkpoint first, then let submitit have the signal: it requeues the job on SIGUSR2, and
        # ignores SIGTERM so that SLURM still finds a job to pre-empt.
        while not self.board.stopped:
            with handling_signals((signal.SIGTERM, signal.SIGUSR2), self.signals.append):
                if fit.fit(job, group.device, tracker, self._heartbeat):
                    return True
            if not self.signals:  # the command or a callback stopped it
                break
            for number in self.signals:
                signal.raise_signal(number)
            self.signals.clear()
        return False

    def _heartbeat(self, study: "StudyCallback") -> bool:
        if time.monotonic() - self.posted_at < HEARTBEAT_SECONDS:
            return True
        self.posted_at = time.monotonic()
        done, self.status.note = study.progress()
        self.status.runs = max(done, self.status.runs)  # a run's next trial starts again from 0
        self.board.post_status(self.number, self.status)
        return not (self.signals or self.board.stopped)


@contextmanager
def claim_gpu(board: Board, gpus: int) -> Iterator[int | None]:
    """Claims a GPU that no other worker has; once all are taken, they are shared in turn."""
    if not gpus:
        yield None
        return
    for seat in itertools.count():
        try:
            lock = FileLock(board.folder / f"seat-{seat}.lock").acquire(blocking=False)
        except Timeout:
            continue
        with lock:
            yield seat % gpus
        return


@functools.lru_cache(maxsize=1)
def keep_gpu(board: Board, gpus: int) -> tuple[int | None, ExitStack]:
    """Claims a GPU for all of this process's jobs. The cache keeps the claim alive.

    A worker that moved would leave memory behind on each card that it had used.
    """
    claim = ExitStack()
    return claim.enter_context(claim_gpu(board, gpus)), claim


def _tracked(job: Job) -> dict[str, Any]:
    """The job's summary for the logger, from the study's tables of its runs alone."""
    assert isinstance(job.study, Study)
    return dict(job.study.tracked(Configuration(job.manifest, job.traces())))


def _explain(job: Job, error: BaseException) -> str:
    if isinstance(error, MemlabError | OSError):
        return str(error)
    summary = f"{type(error).__name__}: {error}".splitlines()[0]
    path = job.store.folder / "failures" / f"{job.manifest.name}.txt"
    try:
        write_atomically(path, traceback.format_exc().encode())
    except MemlabError:
        return summary
    return f"{summary} (traceback in {path})"
