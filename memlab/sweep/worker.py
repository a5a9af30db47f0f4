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
from memlab.config import python_objects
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
    """The callable that the launcher sends to each process.

    Attributes:
        board: Where it finds its job, and posts its progress.
        parent: The id of the command's process.
        on_cluster: Whether a scheduler starts it, perhaps on another machine.
        objects: The pickled objects from Python that the jobs refer to.
    """

    board: Board
    parent: int
    on_cluster: bool
    objects: dict[str, bytes]

    def __call__(self, _: DictConfig) -> Status:
        """Runs the job as it was checked, even if its config files have been edited since."""
        if self.board.stopped:
            return Status("stopped")
        python_objects.unpack(self.objects)
        attempt = Attempt(self.board, HydraConfig.get().job.num)
        with worker_busy, ExitStack() as afterwards:
            if self.on_cluster or os.getpid() != self.parent:
                log.addHandler(attempt)
                afterwards.callback(log.removeHandler, attempt)
            return attempt.run(self.on_cluster)


class Attempt(logging.Handler):
    """Trains one job in this process. As a log handler it passes warnings on to the command."""

    def __init__(self, board: Board, number: int) -> None:
        super().__init__()
        self.board = board
        self.number = number
        self.status = Status()
        self.posted_at = 0.0
        self.signals: list[int] = []  # from a cluster's scheduler, held back until a checkpoint

    def emit(self, record: logging.LogRecord) -> None:
        """Adds a warning to the job's status."""
        self.status.warnings.append(record.getMessage())

    def run(self, on_cluster: bool) -> Status:
        """Trains the job that the board has under this number, and returns how it ended."""
        self.board.post_status(self.number, self.status)
        posted = self.board.job(self.number)
        try:
            job = _rebuild_job(posted)
        except MemlabError as error:
            self.status = Status("failed", note=str(error))
        else:
            self._train_and_log(job, posted, on_cluster)
        self.board.post_status(self.number, self.status)
        return self.status

    def _train_and_log(self, job: Job, posted: dict[str, Any], on_cluster: bool) -> None:
        """Trains a job as one run of its logger, and sets the status to how it ended."""
        tracker = Tracker(job.logger, job.store.folder, job.manifest)
        try:
            tracker.start(posted["label"])
            import_lightning()
            if on_cluster:
                finished = self._train_on_cluster(job, tracker)
            else:
                finished = self._train_locally(job, tracker, posted["gpus"])
            is_part_of_a_job = job.own_runs and not job.study.in_rounds
            if tracker.active and not is_part_of_a_job:  # its summary would be of some models only
                tracker.summarize(_logged_summary(job))
            self.status.state = "finished" if finished else "stopped"
        except (Exception, SystemExit) as error:  # joblib would end the sweep, with status 0
            if self.signals:  # the scheduler's handler is requeueing this job
                raise
            self.status.state = "failed"
            self.status.note = _explain_failure(job, error)
        finally:
            tracker.finish(self.status.state == "finished")

    def _train_locally(self, job: Job, tracker: Tracker, gpus: list[int]) -> bool:
        """Trains a job on one of these GPUs, or else on the CPU; returns whether it finished."""
        import torch

        from memlab.training import fit

        place, _ = keep_gpu(self.board, len(gpus))
        device = torch.device("cpu") if place is None else torch.device("cuda", gpus[place])
        return fit.fit(job, device, tracker, self._heartbeat)

    def _train_on_cluster(self, job: Job, tracker: Tracker) -> bool:
        """Trains a job under a scheduler's signals, and returns whether it finished."""
        from memlab.training import device, fit

        (group,) = device.place([job], cores=1)  # only this node knows its GPUs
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
        """Posts the job's progress a few times a second, and returns whether to go on training."""
        if time.monotonic() - self.posted_at < HEARTBEAT_SECONDS:
            return True
        self.posted_at = time.monotonic()
        done, self.status.note = study.progress()
        self.status.runs = max(done, self.status.runs)  # a run's next trial starts again from 0
        self.board.post_status(self.number, self.status)
        return not (self.signals or self.board.stopped)


def _rebuild_job(posted: dict[str, Any]) -> Job:
    """Builds the job that the command posted, and refuses it if it has come out otherwise here."""
    job = make_job(posted["config"], posted["choices"])
    if job.manifest.name != posted["name"]:
        raise MemlabError(
            "its code or data file was edited after the sweep began, or differs on this "
            "machine; run it again"
        )
    if posted["share"]:
        return replace(job, own_runs=tuple(Run(*run) for run in posted["share"]))
    return job


@contextmanager
def claim_gpu(board: Board, gpus: int) -> Iterator[int | None]:
    """Claims one of so many `gpus` for the block, and gives its place; None if there are none.

    It is one that no other worker has. Once all are taken, they are shared in turn.
    """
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

    A worker that moved would leave memory behind on each GPU that it had used.
    """
    claim = ExitStack()
    return claim.enter_context(claim_gpu(board, gpus)), claim


def _logged_summary(job: Job) -> dict[str, Any]:
    """Returns the job's summary for the logger, from the study's tables of its runs alone."""
    assert isinstance(job.study, Study)
    configuration = Configuration(job.manifest, job.traces(), folder=job.store.folder)
    return dict(job.study.tracked(configuration))


def _explain_failure(job: Job, error: BaseException) -> str:
    """Returns one line on why a job failed. An unexpected error's traceback goes to a file."""
    if isinstance(error, MemlabError | OSError):
        return str(error)
    summary = f"{type(error).__name__}: {error}".splitlines()[0]
    path = job.store.folder / "failures" / f"{job.manifest.name}.txt"
    try:
        write_atomically(path, traceback.format_exc().encode())
    except MemlabError:
        return summary
    return f"{summary} (traceback in {path})"
