"""What all loggers share: their settings, a run's name, and what a writer of runs can do."""

import logging
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, Protocol

from memlab.config.settings import build
from memlab.errors import SettingError
from memlab.store.trial import Manifest

if TYPE_CHECKING:
    from lightning.pytorch.loggers import Logger
    from pandas import DataFrame

log = logging.getLogger("memlab")
Values = Mapping[str, Any]  # each is a Python number, text or None
PICTURES_OF_EXAMPLES = ("most_memorized", "doubtful_labels")  # figures that show the user's data
FAILURES_FOLDER = ".logger-failures"
WANDB = ("lightning.pytorch.loggers.WandbLogger", "lightning.pytorch.loggers.wandb.WandbLogger")


@dataclass(frozen=True, kw_only=True)
class WandbSettings:
    """The `logger.*` settings of Weights & Biases."""

    mode: Literal["offline", "online", "disabled"] = "offline"
    project: str = "memlab"
    entity: str | None = None

    def __post_init__(self) -> None:
        # W&B's own rule. Asking W&B would take a second to import it.
        if len(self.project) > 128 or set(self.project) & set("/\\#?%:"):
            raise SettingError(
                f"logger.project={self.project}: W&B takes up to 128 characters, and none of "
                "/ \\ # ? % :; give a team as logger.entity"
            )

    @property
    def enabled(self) -> bool:
        """Whether anything is logged."""
        return self.mode != "disabled"


class TargetSettings(SimpleNamespace):
    """A logger's `_target_` and its arguments, each as an attribute."""

    enabled = True

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(str(self._target_))


LoggerSettings = WandbSettings | TargetSettings


def logger_settings(config: Mapping[str, Any]) -> LoggerSettings:
    """The settings of the `logger` group. `tracking.check_logger` does the slow checks."""
    if not isinstance(config, Mapping):
        raise SettingError("logger: choose one, as in logger=csv, or give logger._target_=CLASS")
    if config.get("_target_", WANDB[0]) not in WANDB:
        return TargetSettings(**config)
    return build(WandbSettings, {k: v for k, v in config.items() if k != "_target_"}, "logger.")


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


def figures_to_log(folder: Path) -> list[Path]:
    """Returns a folder's figures, without any that show the user's own examples."""
    paths = sorted(folder.glob("figures/*.png"))
    return [path for path in paths if not any(name in path.stem for name in PICTURES_OF_EXAMPLES)]


def warn_once(folder: Path, kind: str, message: str) -> None:
    """Warns unless another job of the sweep already has, which a file in `out` records."""
    with suppress(OSError):
        (folder / FAILURES_FOLDER).mkdir(exist_ok=True)
        try:
            (folder / FAILURES_FOLDER / kind).touch(exist_ok=False)
        except FileExistsError:
            return
    log.warning("%s", message)


def has_failed(folder: Path, kind: str) -> bool:
    """Whether any job of the sweep has given that warning."""
    return (folder / FAILURES_FOLDER / kind).exists()


def forget_failures(folder: Path) -> None:
    """Lets a new command try its logger afresh, and warn again."""
    shutil.rmtree(folder / FAILURES_FOLDER, ignore_errors=True)


def one_line(error: Exception) -> str:
    """The start of an error's message, or else its kind."""
    return " ".join(str(error).split())[:200] or type(error).__name__
