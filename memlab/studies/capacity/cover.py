"""Checks a capacity search against Cover's theorem and a linear programme, where those apply.

They apply to a linear unit on Gaussian points with random labels. The programme says of each
training set whether any weights fit it, and so whether other training could have done better.
"""

import functools
from collections.abc import Iterator

import pandas as pd

from memlab.answers.formatting import listed
from memlab.answers.tables import Configuration
from memlab.store.trial import Manifest, Trial
from memlab.tasks.gaussian import Gaussian

MOST_DIMENSIONS = 100  # beyond this the programmes would slow every report


def cover_table(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yields `cover`: at each size, how many sets were fitted and how many are separable."""
    job = configuration.manifest
    if not (configuration.trials and _theorem_applies(job)):
        return
    from memlab.analysis.separability import cover_share  # SciPy's solvers are slow to import

    rows = [
        (trial.spec.size, 1, trial.fitted, _is_separable(trial)) for trial in configuration.trials
    ]
    table = pd.DataFrame(rows, columns=["size", "trials", "fitted", "separable"])
    table = table.groupby("size", as_index=False).sum()
    weights = job.recipe["task"]["dimension"] + 1  # with the bias
    yield "cover", table.assign(weights=weights, exact_share=cover_share(table["size"], weights))


def fitted_all_that_can_be(configuration: Configuration) -> bool:
    """Says whether it is proven that no training could fit any of the sets that were not fitted."""
    if not _theorem_applies(configuration.manifest):
        return False
    return not any(_is_separable(trial) for trial in configuration.trials if not trial.fitted)


def against_theorem(capacity: pd.DataFrame, cover: pd.DataFrame) -> str:
    """Returns a sentence that sets N50 against the theorem, from the tables of those names."""
    models = capacity.merge(cover[["configuration", "weights"]].drop_duplicates())
    exact = 2 * models["weights"]
    missed = exact[~exact.between(models["n50_low"], models["n50_high"])]
    if len(missed):
        agreement = f"but the confidence interval misses {_in_a_list(missed)}"
    elif len(models) == 1:
        agreement = "inside the confidence interval"
    else:
        agreement = "each inside its confidence interval"
    return (
        f"Cover's theorem gives exactly {_in_a_list(exact)}, {agreement}; training fitted "
        f"{cover['fitted'].sum():,} of the {cover['separable'].sum():,} sets that a linear "
        "programme can separate."
    )


def _in_a_list(counts: pd.Series) -> str:
    """Writes the distinct counts in rising order, as in "20, 40 and 80"."""
    return listed([str(count) for count in sorted(set(counts))])


def _theorem_applies(job: Manifest) -> bool:
    """Says whether a job fits a linear unit to all of some Gaussian points with two labels."""
    task, model = job.recipe["task"], job.recipe["model"]
    if task["name"] != "gaussian" or model["name"] != "mlp":
        return False
    return bool(
        task["classes"] == 2
        and not task["suffix_bits"]
        and task["dimension"] <= MOST_DIMENSIONS
        and not model["num_layers"]
        and job.settings["study.fit_accuracy"] == 1
    )


def _is_separable(trial: Trial) -> bool:
    """Says whether a hyperplane separates the two classes of a trial's training set."""
    task = trial.spec.recipe["task"]
    return _solve(task["dimension"], task["pool"], trial.spec.seed, trial.spec.size)


@functools.cache  # the tables, the sentences and the logger all ask
def _solve(dimension: int, pool: int, seed: int, size: int) -> bool:
    """Draws a training set again, and says whether the linear programme separates it."""
    from memlab.analysis.separability import is_separable  # SciPy's solvers are slow to import

    task = Gaussian(dimension=dimension, classes=2, pool=pool, suffix_bits=0)
    examples = task.draw(seed, size)
    return is_separable(task.vectors.values[examples.inputs[:, 0]], examples.targets)
