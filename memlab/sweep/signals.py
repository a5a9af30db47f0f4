"""Signals only ask for a stop, so that training ends between updates and can be checkpointed."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from memlab.sweep.board import Board

ORPHAN_GRACE_SECONDS = 30

busy = threading.Lock()  # held while this process has a job to checkpoint


def stop_signals() -> list[int]:
    """Ctrl-C, `kill`, and the terminal closing, unless `nohup` has said to ignore that."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]


@contextmanager
def handling(numbers: Sequence[int], handler: Callable[[int], None]) -> Iterator[None]:
    """Inside, these signals go to `handler`."""
    if threading.current_thread() is not threading.main_thread():
        numbers = ()
    before = {n: signal.signal(n, lambda number, _: handler(number)) for n in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def shield_resource_trackers() -> None:
    """Starts joblib's helper processes deaf to a closing terminal, which would kill them."""
    from multiprocessing import resource_tracker

    from joblib.externals.loky.backend import resource_tracker as lokys_tracker

    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])  # a child inherits this
    try:
        resource_tracker.ensure_running()
        lokys_tracker.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def start_local_worker(board: Board, parent: int) -> None:
    """A signal to any worker stops the sweep, and no worker outlives the command."""
    for number in stop_signals():
        signal.signal(number, lambda *_: board.stop())

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        board.close()
        busy.acquire(timeout=ORPHAN_GRACE_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
