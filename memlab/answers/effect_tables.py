"""Makes a sweep's two tables of comparisons, `effects.csv` and `comparisons.csv`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from memlab.analysis.effects import dunnett
from memlab.answers.effects import SettingEffects
from memlab.answers.evidence import Evidence, Match, cell_priors
from memlab.answers.measured import Measured
from memlab.answers.tables import Row, Tables

MOST_ROWS = 1000  # of `comparisons.csv`; past this only the rows about the question are written


def effects_table(settings: Iterable[SettingEffects]) -> pd.DataFrame:
    """Returns `effects.csv`: a row for each effect, and after it one for each interaction."""
    rows = []
    for setting in settings:
        measured = setting.measured
        for index, found in enumerate(setting.stated + setting.others):
            row = {
                "setting": setting.setting,
                "kind": found.kind,
                "baseline": found.baseline,
                "value": found.value,
                **_measure_columns(measured),
                **asdict(found.effect),
                "title": measured.measure.title,
                "per": found.per,
                "other": None,
                "other_baseline": None,
                "other_value": None,
                "question": measured.is_asked and index < len(setting.stated),
            }
            rows.append(row)
            for dependence in found.dependences:
                changes = {
                    "kind": "interaction",
                    "other": dependence.other,
                    "other_baseline": str(dependence.values[0]),
                    "other_value": str(dependence.values[1]),
                    "question": False,
                }
                rows.append(row | asdict(dependence.difference) | changes)
    return _typed(rows)


def pairs_table(results: Tables, matches: Sequence[Match], in_full: bool) -> pd.DataFrame:
    """Returns `comparisons.csv`: a row for each pair and measure, over all sizes and at each one.

    An interval allows for the other pairs along its setting, and one at a size for the other sizes:
    by Dunnett's test among those that share a baseline, and by Bonferroni's beyond. Unless
    `in_full`, a long table keeps to the question.
    """
    priors = cell_priors(matches)
    if not in_full and sum(len(_row_sizes(a, b)) for _, a, b in matches) > MOST_ROWS:
        matches = [(pair, a, b) for pair, a, b in matches if a.is_asked and b.is_asked]
    read_together = Counter(
        (pair.setting, first.key, size is None)
        for pair, first, second in matches
        for size in _row_sizes(first, second)
    )
    by_baseline = defaultdict(list)
    for pair, first, second in matches:
        by_baseline[pair.setting, pair.first, first.key].append((pair, first, second))

    rows = []
    for (setting, _, measure), rivals in by_baseline.items():
        # The sides go by their index, since two of them may have one value.
        sides = [rivals[0][1]] + [second for _, _, second in rivals]
        family = Evidence.of(results, [list(enumerate(sides))], priors[measure])
        for index, (pair, first, second) in enumerate(rivals, 1):
            for size in _row_sizes(first, second):
                evidence = family
                if size is not None:
                    evidence = family.only([b for b in family.blocks if b[0].size == size])
                count = read_together[setting, measure, size is None]
                comparisons = count / len(rivals) * dunnett(len(sides), evidence.prior)
                row = {
                    "setting": setting,
                    "baseline": pair.baseline,
                    "value": pair.value,
                    **_measure_columns(first),
                    "size": size,
                    **asdict(evidence.along({0: 0, index: 1}).effect(comparisons)),
                    "question": first.is_asked and second.is_asked,
                    "tests": count,
                    "baseline_configuration": pair.first,
                    "configuration": pair.second,
                }
                rows.append(row)
    table = _typed(rows).astype({"size": float, "tests": int})
    return table.assign(size=table["size"].convert_dtypes())


def _row_sizes(first: Measured, second: Measured) -> list[Any]:
    """Returns None, for the row over all sizes, and each size that both sides have."""
    return [None, *(size for size in first.by_size if size and size in second.by_size)]


def _measure_columns(measured: Measured) -> Row:
    """Returns the columns that say what is compared."""
    return {"measure": measured.measure.name, "split": measured.split, "level": measured.level}


def _typed(rows: Iterable[Row]) -> pd.DataFrame:
    """Returns rows as a table in which each column has one type, as the loggers need."""
    ratios = ["ratio", "ratio_low", "ratio_high"]
    differences = ["difference", "difference_low", "difference_high"]
    types = dict.fromkeys(["level", "p_value", *ratios, *differences], float) | {"question": bool}
    table = pd.DataFrame(rows, dtype=object).astype(types)
    sides = table[["baseline", "value"]]
    if sides.map(lambda value: isinstance(value, str | bool)).any(axis=None):
        sides = sides.map(str)
    return table.assign(**sides)
