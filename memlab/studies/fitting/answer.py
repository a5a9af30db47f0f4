"""The words that the threshold and capacity answers share."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

import pandas as pd

from memlab.analysis import published
from memlab.analysis.samples import Sample
from memlab.answers.formatting import about, factor, limits, listed, number
from memlab.answers.labels import labels
from memlab.answers.measured import Measured
from memlab.answers.overview import Cell, overviews
from memlab.answers.pairs import superseded
from memlab.answers.statements import Aside, Changes
from memlab.answers.tables import BUDGET_SETTINGS, Configuration, Tables
from memlab.errors import counted
from memlab.studies.fitting.tables import learning_rate

BITS = "bits a parameter"  # the heading of that column of the main table
ENDED_BY = {
    "plateau": "the plateau rule ended",
    "budget": "the limit on training ended",
    "diverged": "divergence ended",
    "last_batch": "a very short last batch may have ended",
    "resolution": "study.resolution cut short",
}
HOW_TO_CONVERGE = "protocol=converged_short trains to convergence"


def current_rows(results: Tables, name: str) -> pd.DataFrame:
    """Returns a table's rows, without those of configurations that a later command has replaced."""
    table = results.measured[name]
    return table[~table["configuration"].isin(superseded(results))]


def model_details(
    configuration: Configuration, bits_per_parameter: float, is_bound: bool = False
) -> dict[str, str]:
    """Returns the main table's parameters, bits a parameter and any searched learning rate."""
    details = {"parameters": number(configuration.trials[0].parameters)}
    if pd.notna(bits_per_parameter):
        details[BITS] = at_least(factor(bits_per_parameter), is_bound)
    if configuration.manifest.settings.get("protocol.lr_search"):
        details["learning rate"] = f"{learning_rate(configuration):g}"
    return details


def at_least(amount: str, is_bound: bool) -> str:
    """Puts "at least" before an amount that is only a lower bound."""
    return f"at least {amount}" if is_bound else amount


def headline(
    results: Tables, measures: Iterable[Measured], of_one: str, of_most: str
) -> Iterator[str]:
    """States a single configuration's result, or the highest in a sweep.

    A sweep that tunes the learning rate gets nothing, since its comparison names the best.

    Args:
        results: One study's configurations.
        measures: Their thresholds or N50s.
        of_one: The clause for a single result, with `{}` in the place of its amount.
        of_most: The clause for the highest of several.
    """
    names = labels(results.settings.drop(index=superseded(results), errors="ignore"))
    condition = "under the paper's recipe, " if follows_the_paper(results) else ""
    for overview in overviews(results, measures):
        cells = [cell for cell in overview.cells if not math.isnan(cell.value)]
        if not cells or overview.is_tuned:
            continue
        highest = max(cells, key=lambda cell: cell.value)
        name, amount = names[highest.measured.configuration], _examples(highest)
        if bits := highest.measured.details[None].get(BITS):
            amount += f", or {bits} {BITS}"
        if len(cells) == 1:
            yield about(name, condition + of_one.format(amount))
        else:
            yield about("", f"{condition}{of_most.format(amount)}, with {name}")


def _examples(cell: Cell) -> str:
    """Writes a result as in "544 examples (95% CI 538 to 551)"."""
    amount = at_least(counted(round(cell.value), "example"), cell.bound)
    if isinstance(cell.result, Sample) and cell.result.values.size == 1:
        return f"{amount} (one seed)"
    if cell.has_interval:
        return f"{amount} (95% CI {limits(cell.low, cell.high, number)})"
    return amount


def follows_the_paper(results: Tables) -> bool:
    """Says whether every configuration was trained with the recipe of Krishnan et al."""
    jobs = [configuration.manifest for configuration in results.configurations.values()]
    return all(published.follows_threshold_recipe(job.settings) for job in jobs)


def recipe_limits(results: Tables, set_by: pd.Series) -> Iterator[Aside]:
    """Says so where the training recipe, and not the model, may have set the results.

    Args:
        results: One study's configurations.
        set_by: Each search's causes, as in that column of its table.
    """
    if set_by.empty:
        return
    if follows_the_paper(results):
        yield Aside(
            f"Krishnan et al. stop when the loss stalls, so more may fit; {HOW_TO_CONVERGE}."
        )
        return
    counts = Counter(cause for causes in set_by for cause in causes.split())
    clauses = [
        f"{ENDED_BY[cause]} {searches(count, len(set_by))}" for cause, count in counts.items()
    ]
    if clauses:
        remedy = f"; {HOW_TO_CONVERGE}" if "plateau" in counts else ""
        yield Aside(f"Other training may fit more, since {listed(clauses)}{remedy}.")


def searches(count: int, total: int) -> str:
    """Writes a part of all the searches, as in "the search" or "2 of the 5 searches"."""
    if count < total:
        return f"{count} of the {total} searches"
    return "the search" if total == 1 else "every search"


def remedies(configuration: Configuration) -> dict[str, Changes]:
    """Returns, for each reason why a search may find no limit, the settings that would help."""
    settings = configuration.manifest.settings
    larger = {"study.max_size": 4 * settings["study.max_size"]}
    changes = {"censored": larger, "range": larger}
    if any(trial.outcome == "budget" for trial in configuration.trials):
        changes["level"] = {key: 2 * settings[key] for key in BUDGET_SETTINGS if settings[key]}
    return changes
