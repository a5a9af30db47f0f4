"""Checks a capacity search against Cover's theorem, where it applies, and a linear programme."""

from collections.abc import Iterator

import pandas as pd

from memlab.analysis.separability import cover_share, is_separable
from memlab.answers.formatting import listed
from memlab.answers.tables import Configuration, Tables
from memlab.tasks.gaussian import Gaussian

MOST_DIMENSIONS = 100  # beyond this the programmes would slow every report


def cover_table(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    """For a linear unit on Gaussian points: the trials of each size that did and could fit."""
    settings = configuration.manifest.settings
    task, model = (configuration.manifest.recipe[group] for group in ("task", "model"))
    kinds = task["name"], task.get("classes"), task.get("suffix_bits"), model["name"]
    if kinds != ("gaussian", 2, 0, "mlp") or model["num_layers"] or not configuration.trials:
        return
    if settings["study.fit_accuracy"] < 1 or task["dimension"] > MOST_DIMENSIONS:
        return
    source = Gaussian(**{key: task[key] for key in ("dimension", "classes", "pool", "suffix_bits")})
    rows = []
    for trial in configuration.trials:
        examples = source.draw(trial.spec.seed, trial.spec.size)
        separable = is_separable(source.vectors.values[examples.inputs[:, 0]], examples.targets)
        rows.append((trial.spec.size, 1, trial.fitted, separable))
    table = pd.DataFrame(rows, columns=["size", "trials", "fitted", "separable"])
    table, weights = table.groupby("size", as_index=False).sum(), source.dimension + 1
    yield "cover", table.assign(weights=weights, exact_share=cover_share(table["size"], weights))


def against_theorem(results: Tables) -> Iterator[str]:
    if (cover := results.measured.get("cover")) is None:
        return
    found = results.measured["capacity"].merge(
        cover[["configuration", "weights"]].drop_duplicates()
    )
    exact = 2 * found["weights"]
    missed = exact[~exact.between(found["n50_low"], found["n50_high"])]
    where = "inside the interval" if len(found) == 1 else "each inside its interval"
    yield (
        f"Cover's theorem gives exactly {_numbers(exact)}, "
        f"{f'and the interval misses {_numbers(missed)}' if len(missed) else where}. "
        f"Training fitted {cover['fitted'].sum():,} of the {cover['separable'].sum():,} sets that "
        "a linear programme can separate."
    )


def _numbers(values: pd.Series) -> str:
    return listed([str(value) for value in sorted(set(values))])
