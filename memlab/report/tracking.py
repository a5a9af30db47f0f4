"""One W&B run per job, and one for the sweep. No result depends on it, so failures only warn."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from memlab.errors import SettingError
from memlab.results.manifest import Manifest
from memlab.settings import build

if TYPE_CHECKING:
    from lightning.pytorch.loggers import Logger
    from pandas import DataFrame

log = logging.getLogger("memlab")
INIT_SECONDS = 20


@dataclass(frozen=True, kw_only=True)
class LoggerSettings:
    mode: Literal["offline", "online", "disabled"]
    project: str = "memlab"
    entity: str | None = None

    @property
    def enabled(self) -> bool:
        return self.mode != "disabled"

    def check(self) -> None:
        """Refuses, before any training, a logger that could not start."""
        if self.mode == "online":
            check_login("logger.mode=online")


def logger_settings(config: Mapping[str, Any]) -> LoggerSettings:
    """The checked settings of the `logger` group."""
    return build(LoggerSettings, config, "logger.")


class Tracker:
    """Sends one job's measurements to the logger. Until it is started, it does nothing."""

    def __init__(self, logger: LoggerSettings, folder: Path, manifest: Manifest) -> None:
        self.logger, self.folder, self.manifest = logger, folder, manifest
        self.run: Any = None
        self.sent: dict[str, int] = {}  # points of each series, so that none is logged twice

    @property
    def active(self) -> bool:
        return self.run is not None

    @property
    def lightning_logger(self) -> "Logger | None":
        """The logger for the Trainer, and so for the user's callbacks."""
        from lightning.pytorch.loggers import WandbLogger

        return WandbLogger(experiment=self.run) if self.run else None

    def log_series(self, series: str, axis: str, columns: Mapping[str, Sequence[Any]]) -> None:
        """Logs the points not yet logged, as `series/COLUMN` against the column `axis`."""
        if not self.run:
            return
        with self.guarded():
            if series not in self.sent:
                # W&B drops a step lower than the last, so each series has an axis of its own.
                self.run.define_metric(f"{series}/*", step_metric=f"{series}/{axis}")
            for i in range(self.sent.get(series, 0), len(columns[axis])):
                self.run.log({f"{series}/{name}": values[i] for name, values in columns.items()})
            self.sent[series] = max(self.sent.get(series, 0), len(columns[axis]))

    def summarize(self, values: dict[str, Any]) -> None:
        """Keeps single values as the job's result."""
        if self.run:
            with self.guarded():
                self.run.summary.update(values)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.run = None
            log.warning("W&B failed, so this job goes on without it: %s", error)

    def start(self, name: str) -> None:
        """Opens the job's run, with its settings."""
        manifest = self.manifest
        config = {"seed": manifest.seeds, "size": manifest.sizes, "sweep": manifest.sweep}
        config |= {_config_key(key): value for key, value in manifest.settings.items()}
        self._open(name, manifest.study_name, config | {"configuration": manifest.configuration})

    def log_summary(self, tables: Mapping[str, "DataFrame"]) -> None:
        """Logs a run of its own for the whole folder: these tables, and the folder's figures."""
        self._open("summary", "summary", {"sweep": self.manifest.sweep})
        if not self.run:
            return
        with self.guarded():
            import wandb

            logged: dict[str, Any] = {}
            for name, table in tables.items():
                table = table.replace([np.inf, -np.inf], np.nan).astype(object)
                cells = table.where(table.notna(), None).to_numpy().tolist()
                logged[f"tables/{name}"] = wandb.Table(list(table), cells, allow_mixed_types=True)
            for path in sorted(self.folder.glob("figures/*.png")):
                logged[f"figures/{path.stem}"] = wandb.Image(str(path))
            self.run.log(logged)
        self.finish(succeeded=True)

    def _open(self, name: str, job_type: str, config: dict[str, Any]) -> None:
        logger, folder = self.logger, self.folder.resolve()
        if logger.mode == "disabled":
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        for variable in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR"):  # nothing is written outside `out`
            os.environ[variable] = str(folder / "wandb")
        with self.guarded():
            import wandb

            settings = wandb.Settings(
                silent=True,
                console="off",
                init_timeout=INIT_SECONDS,
                disable_git=True,
                x_disable_stats=True,
                x_disable_meta=True,
            )
            self.run = wandb.init(
                project=logger.project,
                entity=logger.entity,
                mode=logger.mode,
                group=self.manifest.sweep or folder.name,
                job_type=job_type,
                name=name,
                config=config,
                dir=str(folder),
                reinit="create_new",
                settings=settings,
            )

    def finish(self, succeeded: bool) -> None:
        if self.run:
            with self.guarded():
                self.run.finish(exit_code=0 if succeeded else 1)


def _config_key(key: str) -> str:
    """W&B reads dots as nesting, so `model` could not stand beside `model.num_layers`."""
    return key if "." in key else f"{key}.name"


def check_login(setting: str) -> None:
    """Online with no key, W&B would prompt in a worker that nobody can answer."""
    from urllib.parse import urlsplit

    from requests.utils import get_netrc_auth

    server = os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")
    keys = ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE")
    if not any(map(os.environ.get, keys)) and not get_netrc_auth(server):
        raise SettingError(
            f"{setting}: no key for {urlsplit(server).hostname}; "
            "run `wandb login`, or set WANDB_API_KEY"
        )
