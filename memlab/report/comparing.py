"""Adds the comparisons to a folder's tables."""

from collections.abc import Mapping

from memlab.comparisons.pairs import find_pairs
from memlab.report.results import Results


def add_comparisons(
    results: Results, baselines: Mapping[str, str | None], by: str | None = None
) -> None:
    """Compares along the setting `by`, or else along every setting that varies."""
    if pairs := find_pairs(results, baselines, by):
        from memlab.comparisons.table import comparison_table, matched  # SciPy takes a second

        table = comparison_table(matched(pairs, results.measures()), in_full=by is not None)
        if len(table):
            results.measured["comparisons"] = table
