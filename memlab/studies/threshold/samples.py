"""The threshold study's searches as samples, for comparisons."""

from collections.abc import Iterator

from memlab.analysis.comparison import Sample
from memlab.answers.measures import Measure, Remedies
from memlab.answers.tables import Tables

REMEDIES = Remedies(budget="study.max_size", step="study.resolution")


def threshold_measures(results: Tables) -> Iterator[Measure]:
    """Each configuration's finished searches. One that stopped at `study.max_size` is censored."""
    for key, own in results.measured["thresholds"].query("finished").groupby("configuration"):
        values, censored = own["threshold"].astype(float), own["lower_bound"].astype(bool)
        step = results.settings.loc[key, "study.resolution"]
        yield Measure(
            key, "threshold", Sample.of(values, censored, own["seed"], step=step), REMEDIES
        )
