"""The rows and columns that the tables of thresholds and of capacities share."""

from collections.abc import Iterator, Sequence

import pandas as pd

from memlab.answers.bits import entropy
from memlab.answers.tables import Configuration, Row, curve_table, ending
from memlab.store.trial import Trial

PLAIN_MEASURES = {"updates", "epochs", "loss", "train", "tokens"}


def probe_tables(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    """The search for a learning rate, and the curves of probes that measured anything extra."""
    tuning = configuration.traces[0].tuning  # every run shares one search
    yield (
        "lr_search",
        pd.DataFrame(
            ending(trial) | {"seconds": trial.seconds, "protocol.lr": trial.spec.protocol["lr"]}
            for trial in tuning
        ),
    )
    trials = [
        t for t in configuration.trials + configuration.doubled if t.curve.keys() - PLAIN_MEASURES
    ]
    if trials:  # a search may train one seed at one size twice, so rows also name their trial
        names = [trial.spec.name for trial in trials for _ in trial.curve["updates"]]
        yield "curves", curve_table(trials).assign(trial=names)


def per_parameter(configuration: Configuration, trials: Sequence[Trial], size: float | None) -> Row:
    """The number of parameters, and the bits that each holds if `size` examples are fitted."""
    parameters = trials[0].parameters if trials else None
    whole = configuration.manifest.settings["study.fit_accuracy"] == 1  # or not all are stored
    bits = entropy(configuration.manifest, size) if whole and size is not None else None
    stored = bits / parameters if bits is not None and parameters else None
    return {"parameters": parameters, "bits_per_parameter": stored}


def chosen_rate(configuration: Configuration) -> Row:
    """The learning rate that the trials had, which a search may have chosen."""
    trials = configuration.trials
    recipe = trials[0].spec.recipe if trials else configuration.manifest.recipe
    return {"protocol.lr": recipe["protocol"]["lr"]}


def tracked_model(configuration: Configuration) -> Row:
    """What a job's summary says of its model; the dashboard's axes are among it."""
    model, trials = configuration.manifest.recipe["model"], configuration.trials
    values = {key: model[key] for key in ("num_layers", "num_heads") if key in model}
    if trials:
        values |= {"parameters": trials[0].parameters, "lr": trials[0].spec.protocol["lr"]}
    return values
