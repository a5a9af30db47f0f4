"""Writes a run to any Lightning logger, or to TensorBoard. W&B has a file of its own.

The rest of memlab talks to `report.tracking`, which chooses among these.
"""

import inspect
import re
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from hydra.utils import instantiate
from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger
from pandas import DataFrame
from PIL import Image

from memlab.config import user_code
from memlab.errors import SettingError
from memlab.report.logger_base import Heading, TargetSettings, Values, Writer


def check(settings: TargetSettings) -> None:
    """Refuses, before any training, a logger that cannot be built."""
    if str(settings._target_).endswith(".TensorBoardLogger") and not find_spec("tensorboard"):
        raise SettingError("logger=tensorboard: needs tensorboard, the `tensorboard` extra")
    code = user_code.load(vars(settings), "logger")
    if not (isinstance(code.definition, type) and issubclass(code.definition, Logger)):
        raise SettingError(
            f"{code.key}={code.target}: must be a subclass of lightning.pytorch.loggers.Logger"
        )
    if issubclass(code.definition, WandbLogger):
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


def open_writer(settings: TargetSettings, heading: Heading) -> Writer | None:
    """Opens a run in a Lightning logger. Only TensorBoard takes the folder's summary."""
    code = user_code.load(vars(settings), "logger")
    if issubclass(code.definition, TensorBoardLogger):
        return TensorBoardWriter(code, heading)
    return AnyWriter(code, heading) if heading.label else None


def build_logger(code: user_code.UserCode, folder: Path, run: str, **overrides: Any) -> Any:
    """Builds the logger. If it takes them, it gets a `save_dir` in `folder`, and the run's name."""
    arguments = instantiate(code.arguments, _convert_="all")
    takes = _parameters(code.definition)
    if "save_dir" in takes:
        arguments["save_dir"] = str(folder / (arguments.get("save_dir") or "logs"))
    if "name" in takes:  # jobs run side by side, so they cannot share the name that a user gives
        arguments["name"] = "/".join(filter(None, [str(arguments.get("name") or ""), run]))
    return code.definition(**arguments | overrides)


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
        """Logs each point's numbers, with its value of `axis` as the step."""
        for point in points:
            named = {f"{series}/{name}": value for name, value in numbers(point).items()}
            self.logger.log_metrics(named, point[axis])
        self.logger.save()

    def log_result(self, values: Values) -> None:
        """Logs the job's result, at step 0."""
        if found := numbers(values):
            self.logger.log_metrics(found, 0)

    def log_folder(self, tables: Mapping[str, DataFrame], figures: list[Path]) -> None:
        """Lightning's loggers have no common way to take a table or a figure."""

    def finish(self, succeeded: bool) -> None:
        """Saves and closes the run."""
        self.logger.save()
        # By its class, because the Trainer's own call on this instance is made to do nothing.
        type(self.logger).finalize(self.logger, "success" if succeeded else "failed")


class TensorBoardWriter:
    """Logs a series as the run `JOB/SERIES`, with the tags `by_AXIS/COLUMN`.

    A run for each series lets one chart overlay every size and seed.
    The run `JOB/version_N` has the job's settings and result, and what callbacks log.
    """

    def __init__(self, code: user_code.UserCode, heading: Heading) -> None:
        self.code, self.heading = code, heading
        self.series: dict[str, Any] = {}  # their loggers
        if heading.label is None:
            self.logger = self._replacing("")
        else:
            self.logger = build_logger(code, heading.folder, run_name(heading))
            self._show("settings", _two_columns(heading.config))

    def log_points(self, series: str, axis: str, points: list[Values]) -> None:
        """Adds points to a series' own run, with their value of `axis` as the step."""
        if series not in self.series:
            self.series[series] = self._replacing(series)
        for point in points:
            tagged = {f"by_{axis}/{k}": value for k, value in numbers(point).items() if k != axis}
            self.series[series].log_metrics(tagged, point[axis])

    def log_result(self, values: Values) -> None:
        """Shows the job's result as a table, and its overall numbers as hyperparameter metrics."""
        self._show("result", _two_columns(values))
        # A chart for each seed's own result would bury the curves.
        overall = {f"result/{k}": value for k, value in numbers(values).items() if "/" not in k}
        if overall:
            self.logger.log_hyperparams(self.heading.config, overall)

    def log_folder(self, tables: Mapping[str, DataFrame], figures: list[Path]) -> None:
        """Shows the folder's answer, tables and figures."""
        writer = self.logger.experiment
        summary = (self.heading.folder / "summary.md").read_text("utf-8")
        answer, _, _ = summary.partition("\n### ")  # the tables after it may quote examples
        writer.add_text("findings", answer, 0)
        for name, table in tables.items():
            self._show(f"tables/{name}", table)
        for path in figures:
            with Image.open(path) as image:
                pixels = np.asarray(image.convert("RGB"))
            writer.add_image(f"figures/{path.stem}", pixels, 0, dataformats="HWC")

    def finish(self, succeeded: bool) -> None:
        """Closes the run of the job, and that of each series."""
        for logger in (*self.series.values(), self.logger):
            logger.experiment.close()

    def _replacing(self, version: str) -> Any:
        """A logger whose points replace an earlier command's, since a resumed job sends all."""
        name = run_name(self.heading)
        return build_logger(self.code, self.heading.folder, name, version=version, purge_step=0)

    def _show(self, tag: str, table: DataFrame) -> None:
        """Adds a table to the run, as text under `tag`."""
        # As HTML, because Markdown would read the signs in a user's text.
        cells = table.astype(object).where(table.notna(), "")
        self.logger.experiment.add_text(tag, cells.to_html(index=False), 0)


def _two_columns(values: Values) -> DataFrame:
    """Returns named values as a table of names and values."""
    return DataFrame(values.items(), columns=["name", "value"], dtype=object)
