import os
import subprocess
import sys
from pathlib import Path

import pytest

from experiments import gpu_check


def test_the_check_goes_on_after_a_failure_or_a_hang(capfd):
    steps = [
        ("first", 60, ["-c", "raise SystemExit(3)"]),
        ("second", 0.1, ["-c", "import time; time.sleep(60)"]),
        ("third", 60, ["-c", "print('ran')"]),
    ]
    assert not gpu_check.run_steps(steps)
    said, summary = capfd.readouterr().out.split("== Summary\n")
    assert "ran" in said
    assert [line.split()[0] for line in summary.splitlines()] == ["FAILED", "TIMED", "passed"]


@pytest.mark.slow
def test_the_whole_check_runs_on_a_cpu():
    done = subprocess.run(
        [sys.executable, "-m", "experiments.gpu_check", "cpu"],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[1],
        env=os.environ | {"TORCHDYNAMO_DISABLE": "1"},
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" ms, the first ") == 9
