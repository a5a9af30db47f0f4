"""Any Lightning logger, named by `logger._target_` and used through the methods that all have."""

import inspect
import re
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from memlab.config import user_code
from memlab.errors import SettingError
from memlab.report.loggers.base import Heading, Values

if TYPE_CHECKING:
    from pandas import DataFrame


class TargetSettings(SimpleNamespace):
    """A logger's `_target_` and its arguments, each as an attribute."""

    enabled = True

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(str(self._target_))

    def check(self) -> None:
        """Refuses, before any training, a logger that cannot be built."""
        if str(self._target_).endswith(".TensorBoardLogger") and not find_spec("tensorboard"):
            raise SettingError("logger=tensorboard: needs tensorboard, the `tensorboard` extra")
        code = user_code.load(vars(self), "logger")
        from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger

        if not (isinstance(code.found, type) and issubclass(code.found, Logger)):
            raise SettingError(
                f"{code.key}={code.target}: must be a subclass of lightning.pytorch.loggers.Logger"
            )
        if issubclass(code.found, WandbLogger):
            raise SettingError(
                f"{code.key}={code.target}: it would put every job in one run; use logger=wandb"
            )
        place = Path(str(code.arguments.get("save_dir")))
        if place.is_absolute() or ".." in place.parts:
            raise SettingError(f"logger.save_dir={place}: give a folder within `out`, such as logs")
        with tempfile.TemporaryDirectory() as scratch, code.blamed("building it"):
            logger = build_logger(code, Path(scratch), "check")
            if isinstance(logger, TensorBoardLogger):  # only its writer reads unknown arguments
                logger.experiment.close()


def build_logger(code: user_code.UserCode, folder: Path, run: str, **overrides: Any) -> Any:
    """Builds the logger. If it takes them, it gets a `save_dir` in `folder`, and the run's name."""
    from hydra.utils import instantiate

    arguments = instantiate(code.arguments, _convert_="all")
    takes = _parameters(code.found)
    if "save_dir" in takes:
        arguments["save_dir"] = str(folder / (arguments.get("save_dir") or "logs"))
    if "name" in takes:  # jobs run side by side, so they cannot share the name that a user gives
        arguments["name"] = "/".join(filter(None, [str(arguments.get("name") or ""), run]))
    return code.found(**arguments | overrides)


def _parameters(kind: type) -> set[str]:
    """The arguments that a class takes, with those that it passes on to its bases."""
    names: set[str] = set()
    for base in kind.__mro__:
        if "__init__" in vars(base):
            signature = inspect.getfullargspec(vars(base)["__init__"])
            names |= {*signature.args, *signature.kwonlyargs}
            if not signature.varkw:
                break
    return names


def run_name(heading: Heading) -> str:
    """A folder's name for a run: the job's label, and its `configuration` as the tables give it."""
    if heading.label is None:
        return "summary"
    label = re.sub(r"[^\w=.,+-]+", "_", heading.label, flags=re.ASCII)
    return f"{label[-150:]}-{heading.manifest.configuration}"


def numbers(values: Values) -> dict[str, float]:
    """Only the numbers, which are all that a Lightning logger must accept."""
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


class AnyWriter:
    """Logs each series as `SERIES/COLUMN`, with its own axis as the step."""

    def __init__(self, code: user_code.UserCode, heading: Heading) -> None:
        self.logger = build_logger(code, heading.folder, run_name(heading))
        self.logger.log_hyperparams(heading.config)

    def log_points(self, series: str, axis: str, points: list[Values]) -> None:
        for point in points:
            named = {f"{series}/{name}": value for name, value in numbers(point).items()}
            self.logger.log_metrics(named, point[axis])
        self.logger.save()

    def log_result(self, values: Values) -> None:
        if found := numbers(values):
            self.logger.log_metrics(found, 0)

    def log_folder(self, tables: Mapping[str, "DataFrame"], figures: list[Path]) -> None:
        """Lightning's loggers have no common way to take a table or a figure."""

    def finish(self, succeeded: bool) -> None:
        self.logger.save()
        # By its class, because the Trainer's own call on this instance is made to do nothing.
        type(self.logger).finalize(self.logger, "success" if succeeded else "failed")
