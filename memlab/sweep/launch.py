"""Sends the unfinished jobs to Hydra's launcher, and accounts for each of them afterwards."""

import logging
import math
import os
import signal
from collections.abc import Sequence, Sized
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext

from memlab.config import python_objects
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
from memlab.sweep.jobs import can_be_divided
from memlab.sweep.worker import Worker
from memlab.training.startup import import_torch

if TYPE_CHECKING:
    from memlab.training.device import DeviceGroup

log = logging.getLogger("memlab")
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
    """Returns the work that is left now. A study that goes in rounds has more once this is done.

    Args:
        sweep: The jobs.
        store: One that is not for writing, to look without recording anything.
    """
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
    """Checks the loggers, decides where each job runs, and warns if a GPU preset has no GPU.

    Returns:
        The jobs for each kind of device, with their number of workers.
    """
    for logger in dict.fromkeys(logger_settings(job.logger) for job in sweep.jobs):
        check_logger(logger)
    import_torch()
    from memlab.sweep import plan

    groups = plan.place_sweep(sweep, len(pending))
    try:
        _objects_for_workers(sweep, groups)
    except SettingError as error:
        if sweep.on_cluster:
            raise
        log.warning("%s, so the jobs run in this process, one after another", error)
        return [replace(group, workers=1) for group in groups]
    return groups


def _objects_for_workers(sweep: Sweep, groups: Sequence["DeviceGroup"]) -> dict[str, bytes]:
    """Pickles the objects from Python that the jobs need, unless all run in this process."""
    if not sweep.on_cluster and all(group.workers == 1 for group in groups):
        return {}
    return python_objects.pack(word for row in sweep.rows for word in row.overrides)


def launch(
    sweep: Sweep, pending: Sequence[WorkPiece], groups: Sequence["DeviceGroup"]
) -> SweepError | None:
    """Runs the pieces of work on the devices that `check_machine` chose, and shows their progress.

    Returns:
        What went wrong, if anything. It is not raised, so that the tables can be written first.
    """
    placed = [(piece, group) for group in groups for piece in _pieces_for(group, sweep, pending)]
    labels = [_label(sweep, piece) for piece, _ in placed]
    board = Board.open(sweep.jobs[0].store.folder)
    received: list[int] = []

    def stop(signal_number: int) -> None:
        board.stop()
        received.append(signal_number)
        # Queued cluster jobs will find the board closed, so there is nothing to wait for.
        # A closing terminal may send its signal twice, which is no sign of impatience.
        if (len(received) > 1 and signal_number != signal.SIGHUP) or sweep.on_cluster:
            raise KeyboardInterrupt

    try:
        for number, (piece, group) in enumerate(placed):
            description = {
                **vars(sweep.rows[piece.job]),
                "label": labels[number],
                "name": sweep.jobs[piece.job].manifest.name,
                "share": [(run.seed, run.size) for run in piece.share],
                "gpus": group.gpus,
            }
            board.post_job(number, description)
        worker = Worker(board, os.getpid(), sweep.on_cluster, _objects_for_workers(sweep, groups))
        with (
            handling_signals(stop_signals(), stop),
            ProgressDisplay(board, labels, [piece.runs for piece, _ in placed]) as progress,
        ):
            statuses = _run_all(sweep, worker, placed)
            progress.show(statuses)
    except KeyboardInterrupt:
        statuses = {}
    except SweepError as error:
        return error  # the board stays open, so the cluster's other jobs go on
    except BaseException:
        board.close()
        raise
    stopped_by = None
    if board.stopped:
        stopped_by = received[0] if received else signal.SIGTERM
    board.close()
    return _problem(statuses, labels, stopped_by)


def _pieces_for(
    group: "DeviceGroup", sweep: Sweep, pending: Sequence[WorkPiece]
) -> list[WorkPiece]:
    """Returns a device group's pieces, with jobs divided where a core or GPU would be idle."""
    pieces = [piece for piece in pending if piece.job in group.jobs]
    devices = min(group.workers, len(group.gpus) or group.workers)
    divided = []
    for piece in pieces:
        job = sweep.jobs[piece.job]
        if len(pieces) >= devices or not can_be_divided(job):
            divided.append(piece)
            continue
        missing = [trace.run for trace in job.traces() if trace.missing]
        length = max(1, math.ceil(len(missing) / math.ceil(devices / len(pieces))))
        for start in range(0, len(missing), length):
            runs = tuple(missing[start : start + length])
            divided.append(WorkPiece(piece.job, len(runs), runs))
    return divided


def _problem(
    statuses: dict[int, Status], labels: Sequence[str], stopped_by: int | None
) -> SweepError | None:
    """Sums up why some jobs did not finish. `stopped_by` is the signal that ended them, if any."""
    failures = [
        f"\n  {labels[number]}: {status.note}"
        for number, status in statuses.items()
        if status.state == "failed"
    ]
    if stopped_by:
        return SweepError(f"stopped; {CARRY_ON}" + "".join(failures), 128 + stopped_by)
    if failures:
        return SweepError(f"{len(failures)} of {len(labels)} jobs failed:" + "".join(failures))
    if halted := sum(status.state == "stopped" for status in statuses.values()):
        return SweepError(f"a callback stopped {counted(halted, 'job')}; {CARRY_ON}", 0)
    return None


def _label(sweep: Sweep, piece: WorkPiece) -> str:
    """Names a piece of work by what sets it apart from the others, or else by its model."""
    row = sweep.rows[piece.job]
    parts = [row.label]
    if piece.share:
        parts.append(f"size={piece.share[0].size} seed={piece.share[0].seed}")
    if len(piece.share) > 1:
        parts.append(f"and {len(piece.share) - 1} more")
    model = row.choices["model"]
    if model == "custom":
        model = python_objects.with_names(row.config["model"]["_target_"])
    return " ".join(filter(None, parts)) or model


def _run_all(
    sweep: Sweep, worker: Worker, placed: Sequence[tuple[WorkPiece, "DeviceGroup"]]
) -> dict[int, Status]:
    """Hands the pieces to Hydra's launcher, and returns how each one that began has ended.

    One device group is launched after the other, so that a GPU has no more workers than it should.
    """
    board = worker.board
    overrides = [sweep.rows[piece.job].overrides for piece, _ in placed]
    groups = [group for _, group in placed]
    callbacks = Callbacks(sweep.master)
    launcher: Any = Plugins.instance().instantiate_launcher(
        hydra_context=HydraContext(sweep.loader, callbacks),
        task_function=worker,
        config=sweep.master,
    )
    is_local = hasattr(launcher, "joblib")
    if is_local:
        launcher.joblib |= {
            "batch_size": 1,
            "initializer": start_local_worker,
            "initargs": (board, os.getpid()),
        }
    callbacks.on_multirun_start(config=sweep.master, config_name="config")
    statuses: dict[int, Status] = {}
    while len(statuses) < len(placed) and not board.stopped:
        first = len(statuses)
        group = groups[first]
        end = first + groups[first:].count(group)
        if is_local:
            launcher.joblib["n_jobs"] = min(group.workers, groups.count(group))
            if launcher.joblib["n_jobs"] > 1:
                shield_resource_trackers()
        try:
            returns = launcher.launch(overrides[first:end], initial_job_idx=first)
            statuses |= {number: _status(result) for number, result in enumerate(returns, first)}
        except BrokenExecutor:
            statuses |= _statuses_after_a_kill(board, range(first, end))
        except RuntimeError as error:
            if not sweep.on_cluster:
                raise
            raise _cluster_error(error) from error
    callbacks.on_multirun_end(config=sweep.master, config_name="config")
    return statuses


def _cluster_error(error: RuntimeError) -> SettingError | SweepError:
    """Turns an error of submitit's into one line for the user."""
    reason = " ".join(str(error).split())[:400]
    if 'Could not detect "srun"' in reason:  # SLURM is not installed here
        return SettingError(f"hydra/launcher: {reason}")
    return SweepError(f"the cluster refused or lost a job; any others go on: {reason}")


def _status(result: JobReturn) -> Status:
    """Returns the status that a worker gave Hydra, or a failed one if the worker raised."""
    if result.status == JobStatus.COMPLETED:
        return result.return_value
    return Status("failed", note=str(result._return_value))


def _statuses_after_a_kill(board: Board, launched: range) -> dict[int, Status]:
    """Posts and returns how each job that had begun has ended, after a worker was killed.

    joblib then ends every worker, so each job that was running has failed.
    """
    last_begun = max(board.begun().intersection(launched), default=launched[0])
    statuses = {}
    for number in range(launched[0], last_begun + 1):
        status = board.status(number)
        if not status or status.state == "running":
            status = Status("stopped") if board.stopped else Status("failed", note=KILLED)
        board.post_status(number, status)
        statuses[number] = status
    return statuses
