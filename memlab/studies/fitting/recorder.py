"""What a search among sizes logs while it trains."""

from memlab.store.trial import Curve, Trace, TrialSpec
from memlab.training.evaluation import StudyCallback


class ProbeRecorder(StudyCallback):
    """For a search over sizes: logs one point for each finished trial, not its whole curve."""

    counts_storage = True

    def log_curve(self, spec: TrialSpec, curve: Curve) -> None:
        pass

    def log_trace(self, trace: Trace) -> None:
        trials = trace.trials
        taken = [trial.metrics[metric.name] for trial in trials for metric in self.job.metrics]
        extra = dict.fromkeys(column for metric in taken for column in metric["columns"])
        probes = {
            "probe": range(1, len(trials) + 1),
            "size": [trial.spec.size for trial in trials],
            "fitted": [int(trial.fitted) for trial in trials],
            "outcome": [trial.outcome for trial in trials],
            "exact_match": [trial.last("train") for trial in trials],
            **{name: [t.last(name) for t in trials] for name in ("epochs", "loss", *extra)},
        }
        self.listener.log_series(f"seed_{trace.run.seed}", "probe", probes)

    def progress(self) -> tuple[float, str]:
        return self.finished_runs, "N = " + " ".join(str(slot.spec.size) for slot in self.slots[:8])
