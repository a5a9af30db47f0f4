"""Weights & Biases: a run for each job, which stays on disk if the server does not take it."""

import os
import shlex
import shutil
import uuid
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import wandb
from wandb.sdk import wandb_setup
from wandb.sdk.lib import wbauth

from memlab.errors import SettingError
from memlab.report.logger_base import (
    Heading,
    Values,
    WandbSettings,
    has_failed,
    one_line,
    warn_once,
)

if TYPE_CHECKING:
    from lightning.pytorch.loggers import Logger
    from pandas import DataFrame

PATIENCE_SECONDS = 10  # for the server to open a run, or to take the last of it
SUMMARY_PATIENCE_SECONDS = 30  # figures take longer to upload
UNREACHABLE = "wandb-server"


def check(settings: WandbSettings) -> None:
    """Refuses to log online without a key, before any training."""
    check_login("logger.mode=online")


def open_writer(settings: WandbSettings, heading: Heading) -> "WandbWriter":
    """Opens a W&B run: online if that is asked for and the server answers, and else offline."""
    return WandbWriter(settings, heading)


def check_login(setting: str) -> str:
    """Returns the server that `wandb` would use, if it has a key for it. Nothing is sent.

    With no key, W&B would prompt in a worker that nobody can answer.
    """
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    try:  # `wandb.login` would also rewrite the user's settings file
        host = wandb_setup.singleton().settings.base_url
        key = wbauth.authenticate_session(
            host=host, source="memlab", prompt=False, update_session=False
        )
    except (wandb.Error, ValueError) as error:
        raise SettingError(f"{setting}: {one_line(error)}") from error
    if not key:
        raise SettingError(f"{setting}: no key for {host}; run `wandb login`, or set WANDB_API_KEY")
    return host


class WandbWriter:
    """Logs each series as `SERIES/COLUMN`, and the result as the run's summary."""

    def __init__(self, settings: WandbSettings, heading: Heading) -> None:
        self.settings, self.heading, self.folder = settings, heading, heading.folder
        self.defined: set[str] = set()
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        for variable in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR"):  # nothing is written outside `out`
            os.environ[variable] = str(self.folder / "wandb")
        online = settings.mode == "online" and not has_failed(self.folder, UNREACHABLE)
        self.run = (self._open_online() if online else None) or self._open("offline", _new_id())

    @cached_property
    def logger(self) -> "Logger":
        """The Lightning logger that writes to this run."""
        from lightning.pytorch.loggers import WandbLogger

        return WandbLogger(experiment=self.run, save_dir=self.folder)

    def log_points(self, series: str, axis: str, points: list[Values]) -> None:
        """Adds points to a series, whose column `axis` is its x axis."""
        if series not in self.defined:
            # W&B drops a step lower than the last, so each series has an axis of its own.
            self.run.define_metric(f"{series}/*", step_metric=f"{series}/{axis}")
            self.defined.add(series)
        for point in points:
            self.run.log({f"{series}/{name}": value for name, value in point.items()})

    def log_result(self, values: Values) -> None:
        """Puts the job's result in the run's summary."""
        self.run.summary.update(values)

    def log_folder(self, tables: Mapping[str, "DataFrame"], figures: list[Path]) -> None:
        """Logs the folder's tables as `tables/NAME`, and its figures as `figures/NAME`."""
        logged: dict[str, Any] = {f"figures/{p.stem}": wandb.Image(str(p)) for p in figures}
        for name, table in tables.items():
            table = table.replace([np.inf, -np.inf], np.nan).astype(object)
            cells = table.where(table.notna(), None).to_numpy().tolist()
            key = f"tables/{name}"
            for limit in "MAX_ROWS", "MAX_ARTIFACT_ROWS":  # beyond these, rows are dropped unsaid
                setattr(wandb.Table, limit, max(getattr(wandb.Table, limit), len(cells)))
            logged[key] = wandb.Table(list(table), cells, allow_mixed_types=True)
            # This makes it a file of the run. Otherwise it becomes an artifact too, which is
            # recorded by its absolute path and cannot be synced once the folder has moved.
            logged[key].bind_to_run(self.run, key, 0)
        self.run.log(logged)

    def finish(self, succeeded: bool) -> None:
        """Closes the run. One that the server stops taking is kept for `wandb sync`."""
        place, offline = Path(self.run.dir).parent, self.run.offline
        try:
            self.run.finish(exit_code=0 if succeeded else 1)
        except TimeoutError:
            if offline:
                raise
            place.rename(place.with_name(f"offline-{place.name}"))  # `wandb sync` goes by the name
            self._go_offline("it stopped taking uploads")

    def _open_online(self) -> Any:
        """Starts a run on the server. If that fails, it warns and returns None."""
        os.environ.setdefault("WANDB_SILENT", "true")  # or each worker would announce its login
        run_id = _new_id()
        try:
            return self._open("online", run_id)
        except wandb.Error as error:
            for stub in self.folder.glob(f"wandb/run-*-{run_id}"):
                shutil.rmtree(stub, ignore_errors=True)
            silent = "timed out" in str(error).lower()  # W&B's advice is for `wandb.init` callers
            self._go_offline("no answer" if silent else one_line(error))
            return None

    def _open(self, mode: Literal["offline", "online"], run_id: str) -> Any:
        """Starts a run with `wandb.init`, and returns it."""
        label, manifest = self.heading.label, self.heading.manifest
        settings = wandb.Settings(
            silent=True,
            console="off",
            disable_git=True,
            x_disable_stats=True,
            x_disable_meta=True,
        )
        if mode == "online":
            to_finish = PATIENCE_SECONDS if label else SUMMARY_PATIENCE_SECONDS
            settings.init_timeout = float(os.environ.get("WANDB_INIT_TIMEOUT", PATIENCE_SECONDS))
            settings.finish_timeout = float(os.environ.get("WANDB_FINISH_TIMEOUT", to_finish))
            settings.finish_timeout_raises = True
        return wandb.init(
            project=self.settings.project,
            entity=self.settings.entity,
            mode=mode,
            id=run_id,
            resume="never" if "WANDB_RESUME" in os.environ else None,
            group=manifest.sweep or self.folder.name,
            job_type=manifest.study if label else "summary",
            name=label or "summary",
            config=self.heading.config,
            dir=str(self.folder),
            reinit="create_new",
            settings=settings,
        )

    def _go_offline(self, reason: str) -> None:
        """Makes the rest of the sweep log offline, and says once why, and how to upload it."""
        runs = shlex.quote(str(self.folder / "wandb"))
        message = (
            f"the W&B server cannot be used ({reason}), so the rest of this sweep is logged "
            f"offline; upload it later with: wandb sync {runs}/offline-run-*"
        )
        warn_once(self.folder, UNREACHABLE, message)


def _new_id() -> str:
    """An id for one run. Left to W&B, every job would take that of `WANDB_RUN_ID`."""
    return uuid.uuid4().hex[:12]
