"""Compiles the C++ for this CPU, and keeps the result in the temporary folder for other workers."""

import contextlib
import ctypes
import functools
import hashlib
import logging
import os
import shlex
import stat
import subprocess
import tempfile
from pathlib import Path

log = logging.getLogger("memlab")

SOURCE = Path(__file__).with_name("cpp") / "library.cpp"
FLAGS = ["-std=c++17", "-O2", "-march=native", "-fno-math-errno", "-fno-strict-aliasing", "-fPIC"]
ARGUMENT_COUNTS = {"evaluate": 8, "train": 10, "adamw": 4, "release_memory": 0}


@functools.cache
def library() -> ctypes.CDLL | None:
    """Returns the kernels, or None with a warning if they cannot be built."""
    try:
        return load(os.environ.get("CXX") or "c++")
    except subprocess.CalledProcessError as error:
        lines = error.stderr.decode(errors="replace").strip().splitlines() or [str(error)]
        reason = next((line for line in lines if "error" in line), lines[0])
    except (OSError, ValueError) as error:
        reason = str(error)
    log.warning(
        "the C++ kernels could not be built, so PyTorch does their work, several times slower "
        "(set CXX to a C++17 compiler, or kernels=false): %s",
        reason,
    )
    return None


def load(compiler: str) -> ctypes.CDLL:
    """Loads the kernels, and first compiles them if no earlier process has.

    `compiler` is a command that may hold flags. They come after memlab's, and so prevail.
    """
    words = shlex.split(compiler)
    first_flag = next((i for i, word in enumerate(words) if word.startswith("-")), len(words))
    command = [*words[:first_flag], *FLAGS, *words[first_flag:]]
    # The preprocessed source holds every header, the compiler's version and the CPU's features,
    # so machines that share a folder never load each other's build.
    everything = _run([*command, "-E", "-P", "-dD", str(SOURCE)]) + shlex.join(command).encode()
    name = f"kernels-{hashlib.sha256(everything).hexdigest()[:24]}.so"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        loaded = _load_or_build(command, (_cache_folder() or Path(scratch)) / name)
    for function, count in ARGUMENT_COUNTS.items():
        getattr(loaded, function).argtypes = [ctypes.c_void_p] * count  # integers and pointers
    return loaded


def _cache_folder() -> Path | None:
    """Returns the folder that keeps builds, or None if another user could have put code there."""
    if os.name != "posix":
        return None
    folder = Path(tempfile.gettempdir(), f"memlab-kernels-{os.getuid()}")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    status = folder.lstat()
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
    return folder if is_private and stat.S_ISDIR(status.st_mode) else None


def _load_or_build(command: list[str], path: Path) -> ctypes.CDLL:
    """Loads the library at `path`, which the compiler's `command` first builds if need be."""
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            built = Path(folder, path.name)
            _run([*command, "-shared", "-o", str(built), str(SOURCE)])
            with built.open("rb") as file:
                os.fsync(file.fileno())
            built.replace(path)  # whole or not at all, whatever other workers do
    return ctypes.CDLL(str(path))


def _run(command: list[str]) -> bytes:
    """Runs a command and returns its output; raises CalledProcessError if it fails."""
    # In a session of its own, so that Ctrl-C, which asks for a checkpoint, does not fail the build.
    return subprocess.run(command, check=True, capture_output=True, start_new_session=True).stdout
