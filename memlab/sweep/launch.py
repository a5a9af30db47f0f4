"""Sends the unfinished jobs to Hydra's launcher, and accounts for each of them afterwards."""

import os
import signal
from collections.abc import Sequence, Sized
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext

from memlab.errors import SettingError, SweepError, counted
from memlab.report.logger_base import logger_settings
from memlab.report.tracking import check_logger
from memlab.store.files import Store
from memlab.store.trial import Run
from memlab.sweep.board import (
    Board,
    ProgressDisplay,
    Status,
    handling_signals,
    shield_resource_trackers,
    start_local_worker,
    stop_signals,
)
from memlab.sweep.compose import Sweep
from memlab.sweep.worker import Worker
from memlab.training.startup import import_torch

if TYPE_CHECKING:
    from memlab.training.device import DeviceGroup

CARRY_ON = "the same command carries on from here"
KILLED = "a worker was killed while this job ran; if memory ran out, lower workers or stack_width"


@dataclass(frozen=True)
class WorkPiece:
    """What one worker is given: a job, or just some of its runs."""

    job: int  # its place in the sweep
    runs: int
    share: tuple[Run, ...] = ()  # the runs to train; empty for the whole job
    awaited: tuple[str, ...] = ()  # the names of the trials that it starts with


def pending_pieces(sweep: Sweep, store: Store | None = None) -> list[WorkPiece]:
    """The work that is left now. A study that goes in rounds has more once this is done."""
    pieces = []
    for number, job in enumerate(sweep.jobs):
        traces = job.traces(store)
        missing = {trace.run: trace.missing.name for trace in traces if trace.missing}
        if job.study.in_rounds:
            pieces += [WorkPiece(number, 1, (run,), (name,)) for run, name in missing.items()]
        elif missing:
            pieces.append(WorkPiece(number, len(traces), awaited=tuple(missing.values())))
    return pieces


def check_machine(sweep: Sweep, pending: Sized) -> list["DeviceGroup"]:
    """Checks the loggers, decides where each job runs, and warns if a GPU preset has no GPU."""
    for logger in dict.fromkeys(logger_settings(job.logger) for job in sweep.jobs):
        check_logger(logger)
    import_torch()
    from memlab.sweep import plan

    return plan.place_sweep(sweep, len(pending))


def launch(
    sweep: Sweep, pending: Sequence[WorkPiece], groups: Sequence["DeviceGroup"]
) -> SweepError | None:
    """Runs the pieces of work. It returns what went wrong, so that the tables can come first."""
    board = Board.open(sweep.jobs[0].store.folder)
    homes = [group for group in groups for piece in pending if piece.job in group.jobs]
    pending = [piece for group in groups for piece in pending if piece.job in group.jobs]
    labels, runs = [_label(sweep, piece) for piece in pending], [piece.runs for piece in pending]
    received: list[int] = []

    def stop(number: int) -> None:
        board.stop()
        received.append(number)
        # Queued cluster jobs will find the board closed, so there is nothing to wait for.
        # A closing terminal may send its signal twice, which is no sign of impatience.
        if (len(received) > 1 and number != signal.SIGHUP) or sweep.on_cluster:
            raise KeyboardInterrupt

    try:
        for place, piece in enumerate(pending):
            job = {"label": labels[place], "name": sweep.jobs[piece.job].manifest.name}
            share = [(run.seed, run.size) for run in piece.share]
            work = {"share": share, "cards": homes[place].cards}
            board.post_job(place, vars(sweep.rows[piece.job]) | job | work)
        overrides = [sweep.rows[piece.job].overrides for piece in pending]
        with (
            handling_signals(stop_signals(), stop),
            ProgressDisplay(board, labels, runs) as progress,
        ):
            statuses = _run_all(sweep, board, overrides, homes)
            progress.show(statuses)
    except KeyboardInterrupt:
        statuses = {}
    except SweepError as error:
        return error  # the board stays open, so the cluster's other jobs go on
    except BaseException:
        board.close()
        raise
    stopped = board.stopped
    board.close()

    failures = [f"\n  {labels[n]}: {s.note}" for n, s in statuses.items() if s.state == "failed"]
    if stopped:
        number = received[0] if received else signal.SIGTERM
        return SweepError(f"stopped; {CARRY_ON}" + "".join(failures), 128 + number)
    if failures:
        return SweepError(f"{len(failures)} of {len(pending)} jobs failed:" + "".join(failures))
    if halted := sum(status.state == "stopped" for status in statuses.values()):
        return SweepError(f"a callback stopped {counted(halted, 'job')}; {CARRY_ON}", 0)
    return None


def _label(sweep: Sweep, piece: WorkPiece) -> str:
    runs = [f"size={run.size} seed={run.seed}" for run in piece.share]
    own = " ".join(filter(None, [sweep.rows[piece.job].label, *runs]))
    return own or sweep.jobs[piece.job].choices["model"]


def _run_all(
    sweep: Sweep, board: Board, overrides: list[list[str]], homes: list["DeviceGroup"]
) -> dict[int, Status]:
    """Launches one group after the other, so that a card has no more workers than it should."""
    callbacks = Callbacks(sweep.master)
    launcher: Any = Plugins.instance().instantiate_launcher(
        hydra_context=HydraContext(sweep.loader, callbacks),
        task_function=Worker(board, os.getpid(), sweep.on_cluster),
        config=sweep.master,
    )
    if hasattr(launcher, "joblib"):
        launcher.joblib |= {
            "batch_size": 1,
            "initializer": start_local_worker,
            "initargs": (board, os.getpid()),
        }
    callbacks.on_multirun_start(config=sweep.master, config_name="config")
    statuses: dict[int, Status] = {}
    while (first := len(statuses)) < len(overrides) and not board.stopped:
        stop = first + homes[first:].count(homes[first])
        if hasattr(launcher, "joblib"):
            launcher.joblib["n_jobs"] = min(homes[first].workers, homes.count(homes[first]))
            if launcher.joblib["n_jobs"] > 1:
                shield_resource_trackers()
        try:
            returns = launcher.launch(overrides[first:stop], initial_job_idx=first)
            statuses |= {first + n: _status(result) for n, result in enumerate(returns)}
        except BrokenExecutor:
            statuses |= _after_a_kill(board, range(first, stop))
        except RuntimeError as error:
            if not sweep.on_cluster:
                raise
            reason = " ".join(str(error).split())[:400]
            if 'Could not detect "srun"' in reason:  # SLURM is not installed here
                raise SettingError(f"hydra/launcher: {reason}") from error
            raise SweepError(
                f"the cluster refused or lost a job; any others go on: {reason}"
            ) from error
    callbacks.on_multirun_end(config=sweep.master, config_name="config")
    return statuses


def _status(result: JobReturn) -> Status:
    if result.status == JobStatus.COMPLETED:
        return result.return_value
    return Status("failed", note=str(result._return_value))


def _after_a_kill(board: Board, launched: range) -> dict[int, Status]:
    """The status of each job that had begun when a worker died, which makes joblib end them all."""
    posted = {n: board.status(n) for n in launched}
    last_begun = max((n for n, status in posted.items() if status), default=launched[0])
    ended = Status("stopped") if board.stopped else Status("failed", note=KILLED)
    statuses = {
        n: status if status and status.state != "running" else ended
        for n, status in posted.items()
        if n <= last_begun
    }
    for n, status in statuses.items():
        board.post_status(n, status)
    return statuses
