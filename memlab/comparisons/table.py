"""`comparisons.csv`: a row for each pair of configurations, measure and size."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd

from memlab.analysis.comparison import Sample, compare, compare_n50
from memlab.analysis.undecided import Advice, advise_comparison, advise_n50
from memlab.answers.measures import Measure
from memlab.answers.tables import Row
from memlab.comparisons.pairs import Pair

_MOST_ROWS = 1000  # take seconds; a report that would have more keeps to the question

Match = tuple[Pair, Measure, Measure]


def matched(pairs: Sequence[Pair], measures: Iterable[Measure]) -> list[Match]:
    """Each pair with each measure that both of its sides have."""
    own: dict[str, dict[tuple[object, ...], Measure]] = defaultdict(dict)
    for measure in measures:
        own[measure.configuration][measure.name, measure.split, measure.level] = measure
    return [
        (pair, first, own[pair.second][key])
        for pair in pairs
        for key, first in own[pair.first].items()
        if key in own[pair.second]
    ]


def comparison_table(matches: Sequence[Match], in_full: bool) -> pd.DataFrame:
    """Intervals allow for the pairs along the same setting, and those at a size for the sizes."""
    if not in_full and sum(1 + len(_sizes(a, b)) for _, a, b in matches) > _MOST_ROWS:
        matches = [(pair, a, b) for pair, a, b in matches if a.question and b.question]
    table = pd.DataFrame(_rows(matches), dtype=object)
    if table.empty:
        return table
    numbers = dict.fromkeys(("level", "size", "ratio", "ratio_low", "ratio_high", "p_value"), float)
    table = table.astype(numbers | {"question": bool, "tests": int})
    sides = table[["baseline", "value"]]
    if sides.map(lambda value: isinstance(value, str | bool)).any(axis=None):
        sides = sides.map(str)  # no logger takes numbers and text in one column
    return table.assign(size=table["size"].convert_dtypes(), **sides)


def advise(first: Measure, second: Measure, tests: int, size: float | None = None) -> Advice:
    """What would decide a comparison, at one size or over all."""
    a, b = first.sample, second.sample
    if isinstance(a, Sample) and isinstance(b, Sample):
        return advise_comparison(*((a, b) if size is None else (a.at(size), b.at(size))), tests)
    assert not isinstance(a, Sample) and not isinstance(b, Sample)
    return advise_n50(a, b, tests)


def _rows(matches: Sequence[Match]) -> Iterator[Row]:
    def family(pair: Pair, measure: Measure, size: float | None) -> tuple[object, ...]:
        return pair.setting, measure.name, measure.split, measure.level, size is None

    cells = [(pair, a, b, size) for pair, a, b in matches for size in [None, *_sizes(a, b)]]
    counts = Counter(family(pair, a, size) for pair, a, _, size in cells)
    for pair, first, second, size in cells:
        a, b, tests = first.sample, second.sample, counts[family(pair, first, size)]
        if isinstance(a, Sample) and isinstance(b, Sample):
            found = compare(*((a, b) if size is None else (a.at(size), b.at(size))), tests)
        else:
            assert not isinstance(a, Sample) and not isinstance(b, Sample)
            found = compare_n50(a, b, tests)
        undecided = found.verdict == "undecided"
        yield {
            "setting": pair.setting,
            "baseline": pair.baseline,
            "value": pair.value,
            "measure": first.name,
            "split": first.split,
            "level": first.level,
            "size": size,
            **asdict(found),
            "verdict": found.verdict,
            "reason": advise(first, second, tests, size).reason if undecided else None,
            "question": first.question and second.question,
            "tests": tests,
            "baseline_configuration": pair.first,
            "configuration": pair.second,
        }


def _sizes(first: Measure, second: Measure) -> list[float]:
    """The sizes that both sides were run at. A threshold or an N50 has none."""
    a, b = first.sample, second.sample
    shared = np.intersect1d(a.sizes, b.sizes).tolist() if isinstance(a, Sample) else []
    return [size for size in shared if size]
