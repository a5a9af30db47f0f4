"""Sends a sweep's measurements to its logger. No result depends on that, so failures only warn."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pandas import NA, DataFrame

from memlab.report.logger_base import (
    Heading,
    LoggerSettings,
    Values,
    WandbSettings,
    Writer,
    figures_to_log,
    logger_settings,
    one_line,
    warn_once,
)
from memlab.store.trial import Manifest

if TYPE_CHECKING:
    from lightning.pytorch.loggers import Logger

TRAINER_CALLS = ("log_metrics", "log_hyperparams", "log_graph", "save")


def check_logger(settings: LoggerSettings) -> None:
    """Refuses, before any training, a logger that could not start."""
    if not isinstance(settings, WandbSettings) or settings.mode == "online":
        _backend(settings).check(settings)


def _backend(settings: LoggerSettings) -> Any:
    """The module that writes to this kind of logger. Each takes seconds to import."""
    name = "weights_and_biases" if isinstance(settings, WandbSettings) else "loggers"
    return importlib.import_module(f"memlab.report.{name}")


class Tracker:
    """Listens to one job's training, and passes it on to the logger that `config` describes.

    Until it is started, it does nothing.
    """

    def __init__(self, config: Mapping[str, Any], folder: Path, manifest: Manifest) -> None:
        self.settings = logger_settings(config)
        self.folder, self.manifest = folder.resolve(), manifest
        self.writer: Writer | None = None
        self.sent: dict[str, int] = {}  # points of each series, so that none is logged twice

    @property
    def active(self) -> bool:
        """Whether a run is open."""
        return self.writer is not None

    def start(self, name: str) -> None:
        """Opens the job's run, with its settings."""
        self._open(name)

    def log_series(self, series: str, axis: str, columns: Mapping[str, Sequence[Any]]) -> None:
        """Logs the points not yet logged, each column against the column `axis`."""
        with self._guarded():
            if self.writer and (new := range(self.sent.get(series, 0), len(columns[axis]))):
                points: list[Values] = [
                    {name: _plain(v[i]) for name, v in columns.items()} for i in new
                ]
                self.writer.log_points(series, axis, points)
                self.sent[series] = new.stop

    def summarize(self, values: Mapping[str, Any]) -> None:
        """Keeps single values as the job's result."""
        with self._guarded():
            if self.writer:
                self.writer.log_result({name: _plain(value) for name, value in values.items()})

    def log_summary(self, tables: Mapping[str, DataFrame]) -> None:
        """Logs a run of its own for the whole folder: these tables, and the folder's figures."""
        self._open(None)
        with self._guarded():
            if self.writer:
                self.writer.log_folder(tables, figures_to_log(self.folder))
        self.finish(succeeded=True)

    def finish(self, succeeded: bool) -> None:
        """Closes the run."""
        with self._guarded():
            if self.writer:
                self.writer.finish(succeeded)
        self.writer = None

    @property
    def lightning_logger(self) -> "Logger | None":
        """The logger to give the Trainer, and so the user's callbacks.

        It is the real one, since callbacks ask for its class and its `experiment`. What the
        Trainer calls on it is replaced, so that it can neither fail the job nor close the run.
        """
        from lightning.pytorch.loggers.logger import DummyLogger

        with self._guarded():
            if self.writer:
                logger = self.writer.logger
                getattr(logger, "experiment", None)  # some only connect when this is first read
                for name in TRAINER_CALLS:
                    setattr(logger, name, self._only_warning(getattr(logger, name)))
                logger.finalize = lambda status: None  # type: ignore[method-assign]
                return logger
        return DummyLogger() if self.settings.enabled else None  # a callback may insist on one

    def _only_warning(self, method: Callable[..., None]) -> Callable[..., None]:
        """Wraps a logger's method, so that an error in it only gives a warning."""

        def call(*arguments: Any, **keywords: Any) -> None:
            with self._guarded():
                if self.writer:
                    method(*arguments, **keywords)

        return call

    def _open(self, label: str | None) -> None:
        """Opens the run of the job with this label, or with None that of the folder's summary."""
        if self.settings.enabled:
            with self._guarded():
                heading = Heading(self.folder, self.manifest, label)
                self.writer = _backend(self.settings).open_writer(self.settings, heading)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Turns any error in the block into one warning, and stops logging this job."""
        try:
            yield
        except Exception as error:
            writer, self.writer = self.writer, None
            name = str(getattr(self.settings, "_target_", "W&B")).rpartition(".")[2]
            message = f"{name} failed, so its logs will have gaps; training goes on"
            warn_once(self.folder, "logger", f"{message}: {one_line(error)}")
            if writer:
                with suppress(Exception):
                    writer.finish(succeeded=False)


def _plain(value: Any) -> Any:
    """A NumPy scalar as Python's own, and pandas' missing value as None."""
    if isinstance(value, np.generic):
        return value.item()
    return None if value is NA else value
