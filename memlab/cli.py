"""The command line. It imports little, so that help and bad settings are answered at once."""

import argparse
import errno
import fnmatch
import gc
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from memlab.config.settings import preset_descriptions, suggestion
from memlab.errors import MemlabError, SettingError
from memlab.version import __version__

COMMANDS = ("run", "plan", "examples", "report", "compare", "analyze", "dashboard")
PRESET_GROUPS = {
    "start with these": "mlp_10k bits_quick finetune_towns forgetting grokking sweet_spot_quick",
    "Krishnan, Guo and Hundiwala: how many examples fit": "mlp_* transformer_* scaling",
    "Morris et al.: how many bits are stored": "bits_*",
    "So, Lee and No: which size generalizes soonest": "sweet_spot_* nw_* add* mult* table_*",
    "adapters on a pretrained model": "lora_* *_adapter",
    "other known results": "*",
}
DESCRIPTION = """\
Measure what a network memorizes, keeps and forgets, and at what size it generalizes soonest.

commands:
  memlab +sweep=NAME [key=value ...]   train what is missing, then write tables and figures
  memlab plan [key=value ...]          list the jobs, what is done, and the time left
  memlab examples task=NAME size=N     print a task's data as CSV
  memlab report DIR... [out=DIR]       rebuild tables and figures, or merge folders into out
  memlab compare DIR [by=KEY] [baseline=V] [measure=NAME]
                                       each value of a setting against a baseline
  memlab analyze LOG... out=DIR        crossings, verdict and figures from any trainer's logs
  memlab dashboard DIR                 build the W&B workspace for a results folder

examples:
  memlab +sweep=mlp_10k model.num_layers=1 seed=[0,1]
  memlab model=mlp model.budget=30k model.num_layers=2
  memlab model=pretrained model.source=EleutherAI/pythia-14m task=file task.path=facts.jsonl
  memlab -m +sweep=nw_cpu seed=0,1,2 size=2k,5k
  memlab analyze log.csv out=results/log levels=[0.5,0.98] columns.val=val_acc
"""


def _presets() -> Iterator[str]:
    """The lines that list the presets, each under the first heading that it matches."""
    left = preset_descriptions()
    yield "presets, for +sweep=NAME, with their time on one core"
    for heading, patterns in PRESET_GROUPS.items():
        yield f"\n{heading}:"
        for pattern in patterns.split():
            yield from (f"  {name:29}{left.pop(name)}" for name in fnmatch.filter(left, pattern))


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        prog="memlab",
        usage="memlab [command] [key=value ...] [options]",
        description=DESCRIPTION,
        epilog="\n".join(_presets()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    made.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    made.add_argument(
        "-m", "--multirun", action="store_true", help="accepted; key=a,b always sweeps"
    )
    made.add_argument("-cd", "--config-dir", metavar="DIR", help="add your own config files")
    made.add_argument("-c", "--cfg", choices=["job"], help="print each job's settings and stop")
    made.add_argument("--version", action="version", version=f"memlab {__version__}")
    return made


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_intermixed_args(argv)
    logging.basicConfig(format="memlab: %(message)s", handlers=[_ToStderr()])
    # A sweep outlives its terminal or pipe. `examples` has nothing to do without one.
    output: Any = sys.stdout if arguments.words[:1] == ["examples"] else Lossy(sys.stdout)
    errors: Any = Lossy(sys.stderr)
    with redirect_stdout(output), redirect_stderr(errors):
        return _run(arguments)


def _run(arguments: argparse.Namespace) -> int:
    """Carries the command out, and turns an error that is the user's to fix into one line."""
    try:
        _dispatch(arguments)
        sys.stdout.flush()
    except MemlabError as error:
        print(f"memlab: {error}", file=sys.stderr)
        return error.status
    except BrokenPipeError:  # as in `memlab examples | head`
        discard(sys.stdout)
    except OSError as error:
        print(f"memlab: {error}", file=sys.stderr)
        return 1
    except MemoryError:
        print("memlab: out of memory; lower size, task.held_out or workers", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("memlab: stopped; the same command carries on from here", file=sys.stderr)
        return 130
    return 0


def _dispatch(arguments: argparse.Namespace) -> None:
    words, command = list(arguments.words), "run"
    if words and "=" not in words[0] and not words[0].startswith("~"):
        command = words.pop(0)
    if command in preset_descriptions():
        raise SettingError(f"{command}: to run this preset, write +sweep={command}")
    if command not in COMMANDS:
        raise SettingError(f"{command}: no such command{suggestion(command, list(COMMANDS))}")

    checked: Any = words
    if command in ("run", "plan", "examples"):
        from memlab.sweep.compose import compose, expand

        read = (lambda *given: expand(*given).rows) if command == "examples" else compose
        checked = read(words, arguments.config_dir)
        command = "show_settings" if arguments.cfg and command != "examples" else command
    elif command == "report":
        gc.set_threshold(100_000)  # or a tenth of a large report's time goes on rescanning rows
    from memlab import commands  # only now, since it imports pandas and SciPy

    getattr(commands, command)(checked)


class _ToStderr(logging.Handler):
    """Looks stderr up each time, because the live progress display replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


class Lossy:
    """A text stream that drops what is written once nobody is left to read it."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        with self._unless_closed():
            self.stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._unless_closed():
            self.stream.flush()

    @contextmanager
    def _unless_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            discard(self.stream)


def discard(stream: TextIO) -> None:
    """Sends all later output of a stream nowhere, that of new child processes too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
