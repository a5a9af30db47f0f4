"""Real processes, real signals. Running the same command again must be the whole remedy."""

import contextlib
import os
import pty
import random
import resource
import shlex
import signal
import subprocess
import time

import pandas as pd
import psutil
import pytest

from tests.support import CROSSING, SEARCH, command, run_command, tables, wait_until

pytestmark = pytest.mark.slow
LONG = f"{CROSSING} model.dropout=0.1 protocol.eval_every=400 study.stop_when_crossed=false"
# Each job must last some seconds, or it would end before it is killed.
SWEEP = f"{LONG} protocol.max_updates=10k size=20,40,80 seed=[0,1] workers=2".split()
SEARCHES = f"{SEARCH} protocol.lr=0.01 protocol.max_epochs=500 seed=0,1,2 workers=2".split()


def start(*words):
    return psutil.Popen(
        command(*words),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def workers(process):
    children = []
    for child in process.children():
        with contextlib.suppress(psutil.Error):
            if "LokyProcess" in " ".join(child.cmdline()):
                children.append(child)
    return children


def kill(process, victim, number):
    """Returns the command's status and messages, once all that it started has ended too."""
    family = process.children(recursive=True)
    with contextlib.suppress(ProcessLookupError):
        if victim == "terminal":  # Ctrl-C goes to the whole group
            os.killpg(process.pid, number)
        else:
            os.kill(((victim == "worker" and workers(process)) or [process])[0].pid, number)
    _, messages = process.communicate(timeout=120)  # an orphan would hold the pipe open
    wait_until(lambda: not any(map(alive, family)))
    return process.returncode, messages


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def training(out):
    return sum("update" in path.read_text() for path in out.glob(".running/*/*.status"))


def stamps(out):
    return {path.name: path.stat().st_mtime_ns for path in out.glob("trials/*.json")}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    assert run_command(*SWEEP, f"out={out}").returncode == 0
    return tables(out)


@pytest.mark.parametrize(
    ("victim", "number"),
    [
        ("terminal", signal.SIGINT),
        ("parent", signal.SIGTERM),
        ("parent", signal.SIGKILL),
        ("worker", signal.SIGTERM),
        ("alone", signal.SIGTERM),
        ("terminal", signal.SIGHUP),
    ],
)
def test_a_signal_checkpoints_and_ends_everything(victim, number, tmp_path):
    count = 1 if victim == "alone" else 2
    process = start(*SWEEP, "protocol.max_updates=1M", f"workers={count}", f"out={tmp_path}")
    wait_until(lambda: training(tmp_path) == count)
    status, messages = kill(process, victim, number)
    assert status != 0 and len(list(tmp_path.glob("checkpoints/*.pt"))) == 2 * count
    if number != signal.SIGKILL:
        assert "Traceback" not in messages and "the same command carries on" in messages
        assert status == 128 + number and len(pd.read_csv(tmp_path / "unfinished.csv")) == 6


def test_a_terminal_that_is_closed_leaves_checkpoints_and_tables(tmp_path):
    window, terminal = pty.openpty()
    words = command(*SWEEP, "protocol.max_updates=1M", "workers=1", f"out={tmp_path}")
    process = subprocess.Popen(words, preexec_fn=lambda: os.login_tty(terminal))
    os.close(terminal)
    os.set_blocking(window, False)

    def shows_training():
        with contextlib.suppress(BlockingIOError):
            os.read(window, 2**16)
        return training(tmp_path)

    wait_until(shows_training)
    os.close(window)
    assert process.wait(120) == 128 + signal.SIGHUP
    assert len(list(tmp_path.glob("checkpoints/*.pt"))) == 2
    assert len(pd.read_csv(tmp_path / "unfinished.csv")) == 6


def test_a_sweep_outlives_the_pipe_that_it_prints_to(tmp_path):
    words = shlex.join(command(*SEARCH.split(), "seed=0,1", "workers=2", f"out={tmp_path}"))
    done = subprocess.run(["bash", "-c", f"set -o pipefail; {words} 2>&1 | head -1"], timeout=300)
    assert done.returncode == 0 and pd.read_csv(tmp_path / "thresholds.csv")["finished"].all()


@pytest.mark.parametrize(
    ("words", "setting"),
    [
        ("plan model.budget=1.99e9 model.num_layers=2", "model.budget"),
        ("study=crossing size=10M task.length=100", "size"),
        (
            "study=crossing size=9 task=needleman_wunsch task.length=48 task.held_out=1e6",
            "task.held_out",
        ),
    ],
)
def test_what_memory_cannot_hold_is_refused_by_name(words, setting, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9,) * 2)

    done = run_command(*words.split(), cwd=tmp_path, preexec_fn=cap)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and line.startswith(f"memlab: {setting}")


def test_a_killed_worker_is_reported_and_the_jobs_still_queued_run(tmp_path, undisturbed):
    process = start(*SWEEP, f"out={tmp_path}")
    wait_until(lambda: training(tmp_path) == 2)
    status, messages = kill(process, "worker", signal.SIGKILL)
    assert status == 1 and "a worker was killed" in messages
    assert set(pd.read_csv(tmp_path / "trials.csv")["size"]) == {80}
    assert set(pd.read_csv(tmp_path / "unfinished.csv")["size"]) == {20, 40}
    assert run_command(*SWEEP, f"out={tmp_path}").returncode == 0
    assert tables(tmp_path) == undisturbed


def test_twenty_random_kills_end_in_the_same_tables(tmp_path, undisturbed):
    rng, finished = random.Random(0), {}
    words = [*SWEEP, "checkpoint_seconds=0.1", f"out={tmp_path}"]
    for _ in range(20):
        saved = {path: path.stat().st_mtime_ns for path in tmp_path.glob("checkpoints/*.pt")}
        process = start(*words)
        if rng.random() < 0.35:  # during start-up
            time.sleep(rng.uniform(0, 6))
        else:
            wait_until(
                lambda saved=saved, p=process: p.poll() is not None or newer(tmp_path, saved)
            )
            time.sleep(rng.uniform(0, 0.6))
        number = rng.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
        # A sweep outlives a killed worker and would finish, leaving nothing to kill.
        victims = ["parent", "terminal"] + ["worker"] * (number != signal.SIGKILL)
        if process.poll() is None:
            status, _ = kill(process, rng.choice(victims), number)
            assert status != 0 or len(stamps(tmp_path)) == 6
        else:
            process.communicate()
        assert finished.items() <= stamps(tmp_path).items()  # none lost, none made again
        finished = stamps(tmp_path)
    assert run_command(*words).returncode == 0
    assert tables(tmp_path) == undisturbed and not (tmp_path / "damaged").exists()


def newer(out, saved):
    with contextlib.suppress(FileNotFoundError):
        return any(p.stat().st_mtime_ns != saved.get(p) for p in out.glob("checkpoints/*.pt"))


def test_two_commands_may_share_one_out(tmp_path):
    shared, alone = tmp_path / "shared", tmp_path / "alone"
    both = [start(*SEARCHES, f"seed={seeds}", f"out={shared}") for seeds in ("0,1", "[1,2]")]
    assert [(process.communicate(timeout=200), process.returncode)[1] for process in both] == [0, 0]
    assert run_command(*SEARCHES, "workers=1", f"out={alone}").returncode == 0
    assert tables(shared) == tables(alone)


def test_a_disk_that_fills_gives_a_clear_error_and_damages_nothing(tmp_path):
    def small_disk():  # real failed writes, part-way through a file, for any user
        resource.setrlimit(resource.RLIMIT_FSIZE, (2600, 2600))

    words = [*SEARCHES, "seed=0", "kernels=false", "logger=none"]
    full = run_command(*words, f"out={tmp_path / 'a'}", preexec_fn=small_disk)
    assert (
        full.returncode == 1
        and "out: cannot write" in full.stderr
        and "Traceback" not in full.stderr
    )
    kept = stamps(tmp_path / "a")
    assert kept and not list(tmp_path.rglob("*.partial"))
    for out in "ab":
        assert run_command(*words, f"out={tmp_path / out}").returncode == 0
    assert tables(tmp_path / "a") == tables(tmp_path / "b")
    assert kept.items() <= stamps(tmp_path / "a").items()
