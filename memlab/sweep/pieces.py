"""Divides the work that a sweep has left among workers."""

from dataclasses import dataclass

from memlab.store.trial import Run
from memlab.sweep.compose import Sweep


@dataclass(frozen=True)
class Piece:
    """What one worker is given: a job, or just some of its runs."""

    job: int  # its place in the sweep
    runs: int
    share: tuple[Run, ...] = ()  # none: the whole job
    awaited: tuple[str, ...] = ()  # the names of the trials that it starts with


def pending_pieces(sweep: Sweep) -> list[Piece]:
    """The work that is left now. A study that goes in rounds has more once this is done."""
    pieces = []
    for number, job in enumerate(sweep.jobs):
        traces = job.traces()
        missing = {trace.run: trace.missing.name for trace in traces if trace.missing}
        if job.study.in_rounds:
            pieces += [Piece(number, 1, (run,), (name,)) for run, name in missing.items()]
        elif missing:
            pieces.append(Piece(number, len(traces), awaited=tuple(missing.values())))
    return pieces
