"""The sweep on a real one-node SLURM that listens on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import CROSSING, command, run_command, tables, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (shutil.which("slurmctld") and shutil.which("munged") and os.geteuid() == 0),
        reason="needs root, and SLURM's and MUNGE's daemons installed",
    ),
]
SWEEP = (
    f"{CROSSING} model.dropout=0.1 protocol.eval_every=1000 protocol.max_updates=40k "
    "study.stop_when_crossed=false size=20,40 checkpoint_seconds=1e6"
).split()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def cluster(monkeypatch):
    with ExitStack() as stack:
        # Not pytest's folder: a socket's path must be short, and MUNGE wants it world-readable.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        host = socket.gethostname().split(".")[0]
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "SlurmctldPort": free_port(),
            "SlurmdPort": free_port(),
            "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
            "SlurmUser": "root",
            "AuthInfo": f"socket={folder}/munge,cred_expire=5",  # also the wait before a requeue
            "KillWait": 5,
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "sched_interval=2",
            **dict.fromkeys(("StateSaveLocation", "SlurmdSpoolDir"), folder),
            **{f"{name}PidFile": folder / f"{name}.pid" for name in ("Slurmctld", "Slurmd")},
            "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=2",
            "PartitionName": "all Nodes=ALL Default=YES State=UP",
        }
        (folder / "slurm.conf").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))

        def daemon(*words):
            log = stack.enter_context((folder / f"{words[0]}.log").open("w"))
            process = stack.enter_context(subprocess.Popen(words, stdout=log, stderr=log))
            stack.callback(process.terminate)

        subprocess.run(["mungekey", "--create", "--keyfile", folder / "key"], check=True)
        files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed")]
        daemon("munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        wait_until((folder / "munge").exists)
        daemon("slurmctld", "-D")
        daemon("slurmd", "-D")
        wait_until(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle")
        yield
        slurm("scancel", "--me")
        wait_until(lambda: not slurm("squeue", "--noheader"))


def test_a_job_array_shares_out_and_requeued_jobs_resume(cluster, tmp_path):
    out = tmp_path / "sur la grappe"
    words = command(*SWEEP, "hydra/launcher=slurm", f"out={out}")
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as sweep:
        try:
            statuses = lambda: [path.read_text() for path in out.glob(".running/*/*.status")]  # noqa: E731
            wait_until(lambda: sweep.poll() or sum("update" in s for s in statuses()) == 2)
            assert sweep.poll() is None, sweep.stderr.read()
            first, second = sorted(slurm("squeue", "--noheader", "--format=%i").split())
            assert first.endswith("_0") and second.endswith("_1")
            slurm("scontrol", "requeue", first)  # what pre-emption does
            slurm("scancel", "--signal=USR2", second)  # the warning before a time limit
            # Time-based checkpoints are off, so these come from the signals.
            wait_until(lambda: len(list(out.glob("checkpoints/*.pt"))) == 2)
            _, messages = sweep.communicate(timeout=400)
        finally:
            sweep.kill()
    assert sweep.returncode == 0, messages
    starts = [log.read_text().count("Starting with") for log in out.glob(".submitit/*/*_log.out")]
    assert starts == [2, 2]

    assert run_command(*SWEEP, f"out={tmp_path / 'local'}").returncode == 0
    assert tables(out) == tables(tmp_path / "local")
