"""What every logger must do, and the one warning that a sweep gives when one of them fails."""

import logging
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from memlab.store.trial import Manifest

if TYPE_CHECKING:
    from lightning.pytorch.loggers import Logger
    from pandas import DataFrame

log = logging.getLogger("memlab")
Values = Mapping[str, Any]  # each is a Python number, text or None
FAILURES = ".logger-failures"


class Writer(Protocol):
    """One open run of a logger: a job's, or the folder's summary."""

    @property
    def logger(self) -> "Logger":
        """The Lightning logger that writes to this run."""

    def log_points(self, series: str, axis: str, points: list[Values]) -> None:
        """Adds points to a series. Each point has a value named `axis`."""

    def log_result(self, values: Values) -> None:
        """Keeps single values as the job's result."""

    def log_folder(self, tables: Mapping[str, "DataFrame"], figures: list[Path]) -> None:
        """Shows the whole folder's tables and figures."""

    def finish(self, succeeded: bool) -> None:
        """Writes what is left, and closes the run."""


@dataclass(frozen=True)
class Heading:
    """What a run is called, and where it goes."""

    folder: Path
    manifest: Manifest
    label: str | None  # the job's; None for the folder's summary

    @property
    def config(self) -> dict[str, Any]:
        """The settings that the run is filed under."""
        manifest = self.manifest
        if self.label is None:
            return {"sweep": manifest.sweep}
        config = {"seed": manifest.seeds, "size": manifest.sizes, "sweep": manifest.sweep}
        # Loggers read dots as nesting, so `model` could not stand beside `model.num_layers`.
        config |= {k if "." in k else f"{k}.name": v for k, v in manifest.settings.items()}
        return config | {"configuration": manifest.configuration}


def warn_once(folder: Path, kind: str, message: str) -> None:
    """Warns unless another job of the sweep has. Jobs share only `out`, so a file there tells."""
    with suppress(OSError):
        (folder / FAILURES).mkdir(exist_ok=True)
        try:
            (folder / FAILURES / kind).touch(exist_ok=False)
        except FileExistsError:
            return
    log.warning("%s", message)


def has_failed(folder: Path, kind: str) -> bool:
    """Whether any job of the sweep has given that warning."""
    return (folder / FAILURES / kind).exists()


def forget_failures(folder: Path) -> None:
    """Lets a new command try its logger afresh, and warn again."""
    shutil.rmtree(folder / FAILURES, ignore_errors=True)


def one_line(error: Exception) -> str:
    """The start of an error's message, or else its kind."""
    return " ".join(str(error).split())[:200] or type(error).__name__
