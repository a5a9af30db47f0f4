"""What a search among sizes logs while it trains."""

from memlab.store.trial import Curve, Trace, TrialSpec
from memlab.training.evaluation import StudyCallback

SIZES_SHOWN = 8  # beside the progress bar


class ProbeRecorder(StudyCallback):
    """Logs one point for each finished trial of a search among sizes, and not its whole curve."""

    counts_storage = True

    def log_curve(self, spec: TrialSpec, curve: Curve) -> None:
        """Logs nothing, since a search has too many trials for a curve each."""

    def log_trace(self, trace: Trace) -> None:
        """Logs how each of a run's probes ended, against its number."""
        trials = trace.trials
        metrics = [trial.metrics[metric.name] for trial in trials for metric in self.job.metrics]
        metric_columns = [column for metric in metrics for column in metric["columns"]]
        probes = {
            "probe": range(1, len(trials) + 1),
            "size": [trial.spec.size for trial in trials],
            "fitted": [int(trial.fitted) for trial in trials],
            "outcome": [trial.outcome for trial in trials],
            "exact_match": [trial.last("train") for trial in trials],
        }
        for column in dict.fromkeys(["epochs", "loss", *metric_columns]):
            probes[column] = [trial.last(column) for trial in trials]
        self.listener.log_series(f"seed_{trace.run.seed}", "probe", probes)

    def progress(self) -> tuple[float, str]:
        """Returns the number of finished runs, and the sizes that are being trained."""
        sizes = " ".join(str(slot.spec.size) for slot in self.slots[:SIZES_SHOWN])
        return self.finished_runs, f"N = {sizes}"
