"""The capacity study's trials as samples, for comparisons and for advice."""

from collections.abc import Iterator, Sequence

from memlab.analysis.comparison import Outcomes
from memlab.analysis.undecided import Advice, advise_capacity, advise_n50
from memlab.answers.measures import Measure, Remedies
from memlab.answers.tables import Configuration, Tables
from memlab.store.trial import Trial

REMEDIES = Remedies(budget="study.max_size")


def capacity_measures(results: Tables) -> Iterator[Measure]:
    for key, own in results.configurations.items():
        if own.trials:
            yield Measure(key, "n50", _outcomes(own.trials, own), REMEDIES)


def advise_estimate(configuration: Configuration) -> Advice | None:
    """What would give a configuration's N50 both of its limits. None if it has them."""
    return advise_capacity(_outcomes(configuration.trials, configuration))


def advise_doubling(configuration: Configuration) -> Advice:
    """What would decide whether twice the budget fits more."""
    once, twice = configuration.trials, configuration.doubled
    return advise_n50(_outcomes(once, configuration), _outcomes(twice, configuration))


def _outcomes(trials: Sequence[Trial], configuration: Configuration) -> Outcomes:
    sizes, fitted = [trial.spec.size for trial in trials], [trial.fitted for trial in trials]
    return Outcomes(sizes, fitted, len(configuration.traces))
