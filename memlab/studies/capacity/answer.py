"""The answer of a capacity study: N50, what may have set it, and how it grows with the model."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from memlab.analysis.critical_values import ALPHA
from memlab.answers.formatting import about, factor, interval, listed, number, ratio_limits
from memlab.answers.labels import distinguishing, labels
from memlab.answers.measured import Measured
from memlab.answers.statements import Caution, Display, Need, Statement, display_columns
from memlab.answers.tables import Tables
from memlab.errors import counted
from memlab.measure import Measure
from memlab.studies.capacity.cover import against_theorem, fitted_all_that_can_be
from memlab.studies.capacity.laws import LEAST_MODELS, law_labels
from memlab.studies.capacity.tables import n50_of
from memlab.studies.fitting.answer import (
    at_least,
    current_rows,
    headline,
    model_details,
    recipe_limits,
    remedies,
)

N50 = Measure("n50", "count", "higher", "N50")
WHY_OPEN = {
    "seeds": "there are too few trials",
    "level": "not even the smallest size was fitted",
    "range": "the model fits even study.max_size",
}
DOUBLING_VERDICTS = {
    "higher": "fits more",
    "lower": "fits less",
    "same": "fits about as many",
    "undecided": "may or may not fit more",
}
WIDE_RANGE = 1.5  # models whose parameters span this factor were probably meant to give a law


def measures(results: Tables) -> Iterator[Measured]:
    """Yields the N50 of each configuration that has any trials."""
    for row in results.measured["capacity"].query("trials > 0").itertuples():
        configuration = results.configurations[row.configuration]
        yield Measured(
            row.configuration,
            N50,
            {None: n50_of(configuration.trials)},
            remedies=remedies(configuration),
            details={None: _details(results, row)},
        )


def _details(results: Tables, row: Any) -> dict[str, str]:
    """Returns the main table's further columns, from a row of `capacity`."""
    details = model_details(results.configurations[row.configuration], row.bits_per_parameter)
    if "bits" in results.measured:
        peak = results.measured["bits"].set_index("configuration").reindex([row.configuration])
        bits, is_bound = peak.iloc[0][["peak_bits_per_parameter", "lower_bound"]]
        if pd.notna(bits):
            details["peak bits a parameter"] = at_least(factor(bits), is_bound)
    if pd.notna(row.doubling):
        limits = ratio_limits(row.doubling_low, row.doubling_high)
        details["gain at twice the budget"] = f"{factor(row.doubling)} ({limits})"
    return details


def describe(results: Tables) -> Iterator[Statement]:
    """Yields the scaling law or else N50, any check against theory, and what may have set N50."""
    capacity = current_rows(results, "capacity").query("trials > 0")
    laws = list(_scaling_laws(results))
    yield from laws
    if capacity["n50"].count() and not any(isinstance(statement, str) for statement in laws):
        yield from headline(
            results,
            measures(results),
            "the largest set that the model fits half of the time (N50) is {}",
            "the most that a model fits half of the time (N50) is {}",
        )
    yield from _open_limits(results, capacity)
    if "cover" in results.measured and len(cover := current_rows(results, "cover")):
        yield against_theorem(capacity, cover)
    if len(capacity) == 1:
        yield from _with_twice_the_budget(results, next(capacity.itertuples()))
    if "cover" not in results.measured:  # which shows what any other training could fit
        yield from recipe_limits(results, capacity["set_by"])


def _open_limits(results: Tables, capacity: pd.DataFrame) -> Iterator[Statement]:
    """Says why an N50 lacks a confidence limit, and asks for what would give it one.

    That is a warning, unless no configuration has an N50, when it is the answer.
    """
    names = labels(results.settings)
    for reason, keys in capacity.groupby("reason")["configuration"]:
        if capacity["n50"].count():
            clause = f"N50 lacks a confidence limit, because {WHY_OPEN[reason]}"
            yield from (Caution(clause, names[key]) for key in keys)
        else:
            yield about(listed(list(names[keys])), f"N50 is not known, because {WHY_OPEN[reason]}")
        for key in keys:
            changes = remedies(results.configurations[key]).get(reason, {})
            yield Need(reason, ((key, None),), changes, paired=False)


def _with_twice_the_budget(results: Tables, row: Any) -> Iterator[Statement]:
    """Says what twice the budget gains, unless it is proven that no training could fit more."""
    if pd.isna(row.doubling) or fitted_all_that_can_be(results.configurations[row.configuration]):
        return
    yield (
        f"Twice the budget {DOUBLING_VERDICTS[row.doubling_verdict]}: {factor(row.doubling)} times "
        f"the examples (95% CI {ratio_limits(row.doubling_low, row.doubling_high)})."
    )
    if row.doubling_reason == "seeds":
        yield Need("seeds", ((row.configuration, None),), paired=False)


def _scaling_laws(results: Tables) -> Iterator[Statement]:
    """States the laws of N50 that fit, names those that do not, and says why one is missing."""
    if (scaling := results.measured.get("scaling")) is None:
        yield from _no_family(results)
        return
    names = law_labels(scaling, results.settings)
    powers, misfits = [], []
    for law in scaling.query("measure == 'n50'").itertuples():
        name = names[law.configuration]
        family = f" for {name}" if name else ""
        if pd.isna(law.exponent):
            lack = f"it takes three models whose N50 has both limits, and there are {law.models}"
            yield Caution(f"there is no scaling law: {lack}", name)
        elif law.p_value < ALPHA:
            freedom = counted(law.models - 2, "degree")
            misfits.append(f"{family} (χ² = {law.chi_square:.0f} on {freedom} of freedom)".strip())
        else:
            limits = interval(law.exponent_low, law.exponent_high, 2)
            powers.append(f"{law.exponent:.2f} (95% CI {limits}){family}")
    if powers:
        yield f"N50 grows as the parameters to the power {listed(powers)}."
    if misfits:
        yield f"No power law fits N50 against the parameters {listed(misfits, 'or')}."
    yield _scaling_table(scaling, names)


def _no_family(results: Tables) -> Iterator[Caution]:
    """Explains the lack of a law, where the models' sizes suggest that one was wanted."""
    parameters = results.measured["capacity"].query("unfinished == 0")["parameters"].dropna()
    if parameters.nunique() < LEAST_MODELS or parameters.max() < WIDE_RANGE * parameters.min():
        return
    swept = distinguishing(results.settings)
    if any(setting.startswith("model") for setting in swept):
        yield Caution(
            "There is no scaling law, which takes three models that differ only in width "
            f"or only in model.depth. These differ in {', '.join(swept)}."
        )


def _scaling_table(scaling: pd.DataFrame, names: pd.Series) -> Display:
    """Returns every law of `scaling` as a table for the page. `names` are from `law_labels`."""
    laws = list(scaling.itertuples())
    fits = (scaling["p_value"] >= ALPHA).map({True: "yes", False: "no"})
    coefficients = scaling["coefficient"].map("{:.3g}".format)
    columns = {
        "models": [names[law.configuration] or "-" for law in laws],
        "measure": scaling["measure"],
        "points": scaling["models"],
        "coefficient": coefficients.where(scaling["coefficient"].notna(), "-"),
        "exponent": [number(law.exponent, 2) for law in laws],
        "95% CI": [interval(law.exponent_low, law.exponent_high, 2) for law in laws],
        "fits": fits.where(scaling["p_value"].notna(), "-"),
    }
    return display_columns("Scaling: measure = coefficient x parameters ^ exponent", columns)
