"""memlab installed into an empty environment, and run from somewhere else."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
PRESET = """\
# @package _global_
defaults:
  - mlp_10k
  - _self_
model:
  budget: 2k
"""


def run(*words, cwd=None):
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_wheel_and_a_git_url_each_give_both_commands(tmp_path):
    source, environment, elsewhere = tmp_path / "source", tmp_path / "env", tmp_path / "ailleurs é"
    for name in run(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).splitlines():
        if (ROOT / name).exists():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "commit",
        "-m",
        "test",
        cwd=source,
    )
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source)  # through the sdist
    run(sys.executable, "-m", "venv", environment)
    python, script = environment / "bin/python", environment / "bin/memlab"
    (elsewhere / "my conf/sweep").mkdir(parents=True)
    (elsewhere / "my conf/sweep/mine.yaml").write_text(PRESET)

    pip = [python, "-m", "pip"]
    for number, origin in enumerate([*tmp_path.glob("dist/*.whl"), f"git+{source.as_uri()}"]):
        run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", origin)
        few = ["model.num_layers=1", "seed=0", "study.max_size=2", f"out=out{number}"]
        assert "9,949" in run(python, "-m", "memlab", "+sweep=mlp_10k", *few, cwd=elsewhere)
        assert "1,909" in run(script, "+sweep=mine", "--config-dir", "my conf", *few, cwd=elsewhere)
        stored = next(elsewhere.glob(f"out{number}/trials/*.json")).read_text()
        assert ('"code_path":"kernels"' in stored) == bool(shutil.which("c++"))
        run(*pip, "uninstall", "--yes", "memlab")
    assert number == 1
    shutil.rmtree(environment)  # over a gigabyte
