"""Building the kernels, failing to, and the twins' tests under other builds."""

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from memlab.models import kernels
from memlab.models.kernels import build
from tests.support import SEARCH, train

STAND_IN = """#include "answer.h"
extern "C" { void evaluate() {} void train() {} void adamw() {} void release_memory() {} }
extern "C" int answer() { return ANSWER + EXTRA; }
"""


@pytest.fixture
def rebuilt():
    kernels.library.cache_clear()
    yield
    kernels.library.cache_clear()


@pytest.fixture
def tiny_source(tmp_path, monkeypatch):
    """A source that compiles at once, and an empty temporary folder."""
    (tmp_path / "library.cpp").write_text(STAND_IN)
    (tmp_path / "answer.h").write_text("#define ANSWER 1")
    monkeypatch.setattr(build, "SOURCE", tmp_path / "library.cpp")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"memlab-kernels-{os.getuid()}"


@pytest.mark.parametrize(
    "command, reason",
    [
        ("no-such-compiler", "no-such-compiler"),
        ("{} -fno-such-flag", "no-such-flag"),
        ("'", "quot"),
    ],
)
def test_a_failed_build_warns_once_with_its_reason_and_pytorch_trains(
    command, reason, compiler, rebuilt, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("CXX", command.format(compiler))
    trials = train(f"{SEARCH} study.max_size=2", tmp_path)
    assert [(t.outcome, t.versions["code_path"]) for t in trials] == [("fitted", "eager")] * 2
    (warning,) = [record.getMessage() for record in caplog.records if "C++" in record.msg]
    assert reason in warning and "\n" not in warning


def test_a_build_is_reused_until_a_header_or_a_flag_changes(compiler, tiny_source, tmp_path):
    assert build.load(f"{compiler} -DEXTRA=10").answer() == 11
    (first,) = tiny_source.iterdir()
    made = first.stat().st_ino
    assert build.load(f"{compiler} -DEXTRA=10").answer() == 11
    assert [path.stat().st_ino for path in tiny_source.iterdir()] == [made]
    assert build.load(f"{compiler} -DEXTRA=20").answer() == 21
    (tmp_path / "answer.h").write_text("#define ANSWER 2")
    assert build.load(f"{compiler} -DEXTRA=20").answer() == 22


def test_a_folder_that_others_can_write_to_is_not_used(compiler, tiny_source):
    tiny_source.mkdir()
    tiny_source.chmod(0o777)
    assert build.load(f"{compiler} -DEXTRA=0").answer() == 1
    assert not list(tiny_source.iterdir())


def twins_pass(command, examples, **environment):
    twins = Path(__file__).with_name("test_twins.py")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qxs", "-p", "no:cacheprovider", twins],
        env=os.environ | environment | {"CXX": command, "MEMLAB_TWIN_EXAMPLES": str(examples)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_the_twins_agree_at_every_vector_width(compiler, lanes):
    """The compiler splits vectors that are wider than the CPU's. Unwritten scratch holds NaNs."""
    oldest = "-march=x86-64" if lanes == 4 and platform.machine() == "x86_64" else ""
    twins_pass(f"{compiler} {oldest} -DMEMLAB_LANES={lanes} -DMEMLAB_CHECKED", 30)


@pytest.mark.slow
def test_the_twins_agree_under_address_sanitizer(compiler):
    found = [
        subprocess.getoutput(f"{compiler} -print-file-name={name}")
        for name in ("libasan.so", "libstdc++.so")  # the second lets it see exceptions
    ]
    if not all(Path(path).is_absolute() for path in found):
        pytest.skip("this compiler has no shared AddressSanitizer")
    twins_pass(
        f"{compiler} -O1 -fsanitize=address -DMEMLAB_CHECKED",
        30,
        LD_PRELOAD=" ".join(found),
        ASAN_OPTIONS="detect_leaks=0",
    )
