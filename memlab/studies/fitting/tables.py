"""The columns and tables that the threshold and capacity studies share."""

from collections.abc import Iterator, Sequence

import pandas as pd

from memlab.answers.information import entropy, new_bits
from memlab.answers.tables import Configuration, Row, curve_table
from memlab.store.trial import Trial

PLAIN_COLUMNS = {"updates", "epochs", "loss", "train", "tokens"}  # of every probe's curve


def probe_curves(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yields the table `curves`, of just those trials that measured more, such as a metric."""
    every_trial = configuration.trials + configuration.doubled
    trials = [trial for trial in every_trial if trial.curve.keys() - PLAIN_COLUMNS]
    if trials:  # a search may train one seed at one size twice, so rows also name their trial
        names = [trial.spec.name for trial in trials for _ in trial.curve["updates"]]
        yield "curves", curve_table(trials).assign(trial=names)


def storage_columns(
    configuration: Configuration, trials: Sequence[Trial], size: float | None
) -> Row:
    """Returns `parameters`, and the `bits_per_parameter` of a model that fits `size` examples.

    The bits are None if the targets' entropy is unknown, or if a partial fit counts as a fit. What
    a pretrained model knew already is left out, at its mean over the `trials`.
    """
    job = configuration.manifest
    parameters = trials[0].parameters if trials else None
    bits = None
    if size is not None and job.settings["study.fit_accuracy"] == 1:
        bits = entropy(job, size)
    pretrained = [trial for trial in trials if "base" in trial.final]
    if bits and size and pretrained:
        learned = sum(new_bits(job, trial.spec.size, trial.final) or 0 for trial in pretrained)
        bits = size * learned / sum(trial.spec.size for trial in pretrained)
    per_parameter = bits / parameters if bits is not None and parameters else None
    return {"parameters": parameters, "bits_per_parameter": per_parameter}


def learning_rate(configuration: Configuration) -> float | None:
    """Returns the learning rate of a configuration's trials; None until a search has chosen it."""
    trials = configuration.trials
    recipe = trials[0].spec.recipe if trials else configuration.manifest.recipe
    chosen: float | None = recipe["protocol"]["lr"]
    return chosen


def model_summary(configuration: Configuration) -> Row:
    """Returns the model's layers, heads, parameters and learning rate, for the logger."""
    model = configuration.manifest.recipe["model"]
    summary = {key: model[key] for key in ("num_layers", "num_heads") if key in model}
    if configuration.trials:
        summary["parameters"] = configuration.trials[0].parameters
        summary["lr"] = learning_rate(configuration)
    return summary
