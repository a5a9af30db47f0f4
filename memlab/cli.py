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
    "start with these": (
        "mlp_10k membership* bits_quick finetune_towns forgetting grokking sweet_spot_quick"
    ),
    "Krishnan, Guo and Hundiwala: how many examples fit": "mlp_* transformer_* scaling",
    "Morris et al.: how many bits are stored": "bits_*",
    "So, Lee and No: which size generalizes soonest": "sweet_spot_* nw_* add* mult* table_*",
    "adapters on a pretrained model": "lora_* *_adapter",
    "the manual's examples, to run from the repository's root": "example_*",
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
  memlab study=membership task=file task.path=patients.csv task.columns.target=outcome
  memlab -m +sweep=nw_cpu seed=0,1,2 size=2k,5k
  memlab analyze log.csv out=results/log levels=[0.5,0.98] columns.val=val_acc
"""


def _preset_lines() -> Iterator[str]:
    """Yields the help's list of presets, each under the first heading that it matches."""
    unlisted = preset_descriptions()
    yield "presets, for +sweep=NAME, with their time on one core"
    for heading, patterns in PRESET_GROUPS.items():
        yield f"\n{heading}:"
        for pattern in patterns.split():
            for name in fnmatch.filter(unlisted, pattern):
                yield f"  {name:29}{unlisted.pop(name)}"


def make_parser() -> argparse.ArgumentParser:
    """Returns the parser of the options. The command and the overrides stay a list of words."""
    parser = argparse.ArgumentParser(
        prog="memlab",
        usage="memlab [command] [key=value ...] [options]",
        description=DESCRIPTION,
        epilog="\n".join(_preset_lines()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="accepted; key=a,b always sweeps"
    )
    parser.add_argument("-cd", "--config-dir", metavar="DIR", help="add your own config files")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print each job's settings and stop")
    parser.add_argument("--version", action="version", version=f"memlab {__version__}")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command that `argv` gives, by default the process's own.

    Returns:
        The exit status: 0 on success, 2 for a bad setting, 128 plus the number of a signal that
        stopped it, and 1 for any other failure.
    """
    arguments = make_parser().parse_intermixed_args(argv)
    logging.basicConfig(format="memlab: %(message)s", handlers=[_ToStderr()])
    # A sweep outlives its terminal or pipe. `examples` has nothing to do without one.
    output: Any = sys.stdout if arguments.words[:1] == ["examples"] else LossyStream(sys.stdout)
    errors: Any = LossyStream(sys.stderr)
    with redirect_stdout(output), redirect_stderr(errors):
        return _run(arguments)


def _run(arguments: argparse.Namespace) -> int:
    """Carries the command out, and returns its exit status. A user's error becomes one line."""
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
    """Checks the command's name and any overrides, and calls its function in `commands`."""
    words = list(arguments.words)
    command = "run"
    if words and "=" not in words[0] and not words[0].startswith("~"):
        command = words.pop(0)
    if command in preset_descriptions():
        raise SettingError(f"{command}: to run this preset, write +sweep={command}")
    if command not in COMMANDS:
        raise SettingError(f"{command}: no such command{suggestion(command, list(COMMANDS))}")

    argument: Any = words
    if command == "examples":
        from memlab.sweep.compose import expand

        argument = expand(words, arguments.config_dir).rows
    elif command in ("run", "plan"):
        from memlab.sweep.compose import compose

        argument = compose(words, arguments.config_dir)
        if arguments.cfg:
            command = "show_settings"
    elif command == "report":
        gc.set_threshold(100_000)  # or a tenth of a large report's time goes on rescanning rows
    from memlab import commands  # only now, since it imports pandas and SciPy

    getattr(commands, command)(argument)


class _ToStderr(logging.Handler):
    """A log handler that looks stderr up each time, because the progress bars replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        """Prints the record."""
        print(self.format(record), file=sys.stderr)


class LossyStream:
    """A text stream that drops what is written once nobody is left to read it."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        """Writes the text if the stream is still open, and returns its length either way."""
        with self._unless_closed():
            self.stream.write(text)
        return len(text)

    def flush(self) -> None:
        """Flushes the stream if it is still open."""
        with self._unless_closed():
            self.stream.flush()

    @contextmanager
    def _unless_closed(self) -> Iterator[None]:
        """Discards the stream, in place of an error, if the block finds its reader gone."""
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            discard(self.stream)


def discard(stream: TextIO) -> None:
    """Sends all later output of a stream nowhere, that of new child processes too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
