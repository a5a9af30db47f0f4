"""One W&B run per job, and one for the sweep. No result depends on it, so failures only warn."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from memlab.errors import SettingError
from memlab.job import Job
from memlab.results.trial import Curve, TrialSpec
from memlab.studies import threshold
from memlab.studies.base import Trace
from memlab.studies.capacity import CapacityStudy
from memlab.studies.crossing import SPLITS, CrossingStudy, crossings

if TYPE_CHECKING:
    from memlab.results.folder import Results

log = logging.getLogger("memlab")
SUMMARY_TABLES = (
    *("thresholds", "threshold_summary", "capacity", "bits", "scaling"),
    *("crossings", "crossing_summary", "sweet_spot", "train_speedup", "gap"),
)
INIT_SECONDS = 20


class Tracker:
    """With no `run`, it does nothing."""

    def __init__(self, job: Job, run: Any = None) -> None:
        self.job, self.run = job, run
        self.sent: dict[str, int] = {}  # points of each series, so that none is logged twice
        self.finished: dict[int, Trace] = {}  # by seed

    def log_curve(self, spec: TrialSpec, curve: Curve) -> None:
        if self.run and isinstance(self.job.study, CrossingStudy):
            measures = [name for name in ("loss", *SPLITS) if name in curve]
            series = f"size_{spec.size}/seed_{spec.seed}"
            self._log_series(series, "updates", {m: curve[m] for m in ("updates", *measures)})

    def log_trace(self, trace: Trace) -> None:
        if not self.run:
            return
        study = self.job.study
        if not isinstance(study, CrossingStudy):
            self._log_search(trace)
        elif trace.missing is None:
            trial = trace.trials[0]
            self.log_curve(trial.spec, trial.curve)
            for row in crossings(trial.curve, study.levels):
                key = f"size_{trace.run.size}/seed_{trace.run.seed}/{row['split']}_{row['level']}"
                key = key.replace(".", "_")  # W&B reads a dot as nesting
                # A censored run has no crossing time, so it gets another key.
                kind = "censored_at" if row["censored"] else "crossed_at"
                self._summarize({f"{key}/{kind}": row["updates"]})

    def _log_search(self, trace: Trace) -> None:
        trials, seed = trace.trials, trace.run.seed
        probes = {
            "probe": range(1, len(trials) + 1),
            "size": [trial.spec.size for trial in trials],
            "fitted": [int(trial.fitted) for trial in trials],
            "outcome": [trial.outcome for trial in trials],
            "epochs": [trial.last("epochs") for trial in trials],
            "loss": [trial.last("loss") for trial in trials],
            "exact_match": [trial.last("train") for trial in trials],
        }
        self._log_series(f"seed_{seed}", "probe", probes)
        if trace.missing:
            return
        self.finished[seed] = trace
        self._summarize({"parameters": trials[0].parameters, "lr": trials[0].spec.protocol["lr"]})
        model = self.job.manifest.recipe["model"]  # in the summary too, as the dashboard's axes
        self._summarize({key: model[key] for key in ("num_layers", "num_heads") if key in model})
        traces = self.finished.values() if len(self.finished) == len(self.job.seeds) else []
        if isinstance(self.job.study, CapacityStudy):
            if pooled := [trial for trace in traces for trial in trace.trials]:
                from memlab.analysis.capacity import estimate

                found = estimate([t.spec.size for t in pooled], [t.fitted for t in pooled])
                self._summarize(vars(found))
            return
        self._summarize({f"seed_{seed}/{k}": v for k, v in threshold.summarize(trials).items()})
        if values := [threshold.summarize(trace.trials)["threshold"] for trace in traces]:
            self._summarize(
                {"threshold_mean": np.mean(values), "threshold_median": np.median(values)}
            )

    def _log_series(self, series: str, axis: str, columns: dict[str, Any]) -> None:
        with self.guarded():
            if series not in self.sent:
                # W&B drops a step lower than the last, so each series has an axis of its own.
                self.run.define_metric(f"{series}/*", step_metric=f"{series}/{axis}")
            for i in range(self.sent.get(series, 0), len(columns[axis])):
                self.run.log({f"{series}/{name}": values[i] for name, values in columns.items()})
            self.sent[series] = max(self.sent.get(series, 0), len(columns[axis]))

    def _summarize(self, values: dict[str, Any]) -> None:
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
        manifest = self.job.manifest
        config = {"seed": manifest.seeds, "size": manifest.sizes, "sweep": manifest.sweep}
        config |= {_config_key(key): value for key, value in manifest.settings.items()}
        self._open(name, self.job.study.name, config | {"configuration": manifest.configuration})

    def log_summary(self, results: "Results") -> None:
        """A run of its own for the whole folder: its summary tables and figures."""
        self._open("summary", "summary", {"sweep": self.job.manifest.sweep})
        if not self.run:
            return
        with self.guarded():
            import wandb

            logged: dict[str, Any] = {}
            for name in filter(results.measured.__contains__, SUMMARY_TABLES):
                table = getattr(results, name).replace([np.inf, -np.inf], np.nan).astype(object)
                cells = table.where(table.notna(), None).to_numpy().tolist()
                logged[f"tables/{name}"] = wandb.Table(list(table), cells, allow_mixed_types=True)
            for path in sorted(results.folder.glob("figures/*.png")):
                logged[f"figures/{path.stem}"] = wandb.Image(str(path))
            self.run.log(logged)
        self.finish(succeeded=True)

    def _open(self, name: str, job_type: str, config: dict[str, Any]) -> None:
        logger = self.job.logger
        if logger.mode == "disabled":
            return
        folder = self.job.store.folder.resolve()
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
                group=self.job.manifest.sweep or folder.name,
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
