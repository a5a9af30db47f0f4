"""Works out what each swept setting does to a result: `effects.csv` and `comparisons.csv`.

An effect is averaged over the other settings and the sizes. It is a trend where a numeric setting
moves the result steadily, and otherwise a ratio of each value to the best one or to a baseline.
`memlab.answers.comparison` puts the effects into words.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from memlab.analysis.effects import (
    MOST_CENSORED,
    NEGLIGIBLE,
    Block,
    Effect,
    Result,
    Sample,
    effect,
    interaction,
)
from memlab.answers.labels import distinguishing
from memlab.answers.pairs import Pair, values_of
from memlab.answers.statements import Measure, Place
from memlab.answers.tables import Row, Tables

MOST_ROWS = 1000  # of single pairs, which take seconds; past this only the question's are written
DECIDED = ("higher", "lower")
Family = list[tuple[Any, Measure]]  # configurations that differ in one setting, each with its value


@dataclass(frozen=True)
class Evidence:
    """The results that one effect is estimated from: a block for each family and size."""

    blocks: list[list[tuple[float, Measure, Any]]]  # each result's place on the axis, and its size
    anytime: bool

    @classmethod
    def of(cls, families: Iterable[Sequence[tuple[float, Measure]]], results: Tables) -> "Evidence":
        blocks = [
            [(place, measure, size) for place, measure in family if size in measure.by_size]
            for family in families
            for size in dict.fromkeys(size for _, measure in family for size in measure.by_size)
        ]
        blocks = [block for block in blocks if len({place for place, _, _ in block}) > 1]
        # A size with a single run, such as a search's scout, has no spread to go by.
        repeated = [b for b in blocks if all(_runs(m.by_size[size]) > 1 for _, m, size in b)]
        own = (results.configurations.get(m.configuration) for b in blocks for _, m, _ in b)
        return cls(repeated or blocks, any(each and each.is_sequential for each in own))

    @property
    def results(self) -> list[Block]:
        return [[(place, m.by_size[size]) for place, m, size in block] for block in self.blocks]

    @property
    def measures(self) -> list[Measure]:
        return list({m.configuration: m for block in self.blocks for _, m, _ in block}.values())

    @property
    def places(self) -> tuple[Place, ...]:
        """The configurations and sizes at which more seeds would sharpen the effect."""
        entries = (entry for block in self.blocks for entry in block)
        return tuple({(m.configuration, s): 0 for _, m, size in entries for s in m.sizes or [size]})

    @property
    def is_censored(self) -> bool:
        """Whether, at some value of the setting, too many runs ended without a result."""
        shares = defaultdict(list)
        for place, result in itertools.chain(*self.results):
            shares[place].append(result.censored_share if isinstance(result, Sample) else 0)
        return any(np.mean(own) > MOST_CENSORED + 1e-9 for own in shares.values())

    def effect(self, tests: float = 1) -> Effect:
        return effect(self.results, tests, self.anytime) if self.blocks else Effect(reason="range")


@dataclass(frozen=True)
class Dependence:
    """How an effect varies with another setting, at the two values where it differs most."""

    other: str  # a setting, or `size`
    values: tuple[Any, Any]
    effects: tuple[Effect, Effect]
    difference: Effect  # the second over the first

    @property
    def matters(self) -> bool:
        """Whether the effect changes sign, or is shown to differ by more than a slight factor."""
        slight = abs(math.log(self.difference.ratio)) < math.log(NEGLIGIBLE)
        opposite = {each.verdict for each in self.effects} == set(DECIDED)
        return opposite or (self.difference.verdict in DECIDED and not slight)


@dataclass(frozen=True)
class EffectRow:
    """One effect of a setting: a trend from `baseline` to `value`, or the ratio of the two."""

    kind: Literal["trend", "pair"]
    baseline: Any
    value: Any
    evidence: Evidence
    effect: Effect
    per: Literal["doubling", "unit"] | None = None
    dependences: list[Dependence] = field(default_factory=list)


@dataclass(frozen=True)
class SettingEffects:
    """All that one setting does to one measure."""

    setting: str
    measure: Measure  # of any one configuration, for its name and wording
    stated: list[EffectRow]  # those that the answer is made of
    others: list[EffectRow]
    of_the_best: bool  # whether the stated pairs are against the best value, and not a baseline

    def rows(self) -> Iterator[Row]:
        """Its rows of `effects.csv`."""
        measure = self.measure
        for found in self.stated + self.others:
            row = {"setting": self.setting, "kind": found.kind, "baseline": found.baseline}
            row |= {"value": found.value, **_measured(measure), **asdict(found.effect)}
            row |= {"per": found.per, **dict.fromkeys(("other", "other_baseline", "other_value"))}
            yield row | {"question": measure.question and any(found is s for s in self.stated)}
            for each in found.dependences:
                first, second = map(str, each.values)
                other = {"other": each.other, "other_baseline": first, "other_value": second}
                yield (
                    row
                    | asdict(each.difference)
                    | other
                    | {"kind": "interaction", "question": False}
                )


Match = tuple[Pair, Measure, Measure]


def matched(pairs: Sequence[Pair], measures: Iterable[Measure]) -> list[Match]:
    """Joins each pair of configurations with each measure that both of them have."""
    own: dict[str, dict[tuple[object, ...], Measure]] = defaultdict(dict)
    for measure in measures:
        own[measure.configuration][tuple(_measured(measure).values())] = measure
    return [
        (pair, first, own[pair.second][key])
        for pair in pairs
        for key, first in own[pair.first].items()
        if key in own[pair.second]
    ]


def find_effects(
    results: Tables, matches: Sequence[Match], baselines: Mapping[str, str | None]
) -> list[SettingEffects]:
    """The effects of each setting on each measure. `baselines` are those that the user named."""
    grouped: dict[tuple[Any, ...], dict[str, Family]] = defaultdict(dict)
    for pair, first, second in matches:
        families = grouped[
            pair.setting, *_measured(first).values(), first.question and second.question
        ]
        families.setdefault(pair.first, [(pair.baseline, first)]).append((pair.value, second))
    return [
        _Setting(results, setting, list(own.values()), question).effects(
            bool(baselines.get(setting))
        )
        for (setting, *_, question), own in grouped.items()
    ]


class _Setting:
    """Works out one setting's effects on one measure, from the families that vary it."""

    def __init__(self, results: Tables, name: str, families: list[Family], question: bool) -> None:
        self.results, self.name, self.families = results, name, families
        self.baseline, measure = families[0][0]
        self.measure = replace(measure, question=question)
        self.values = list(dict.fromkeys(value for family in families for value, _ in family))
        self.numbers = {value: _as_number(value) for value in self.values}
        self.is_numeric = len(set(self.numbers.values()) - {math.inf}) == len(self.values)
        if self.is_numeric:
            self.values.sort(key=self.numbers.__getitem__)

    def effects(self, named_baseline: bool) -> SettingEffects:
        """Chooses what to state: a trend, each value against the best, or against the baseline."""
        count = len(self.values)
        pairs = self._against(self.baseline, count - 1)
        trend, steady = self._trend(pairs)
        stated, of_the_best = pairs, False
        if trend and steady and not named_baseline:
            stated = [trend]
        elif count > 2 and not named_baseline and self.measure.question:
            of_the_best, best = True, self._best(pairs)
            if best != self.baseline:
                stated = self._against(best, count - 1)
                # The data chose this value, so a win over only some must allow for every pair.
                if any(found.effect.verdict not in DECIDED for found in stated):
                    stated = self._against(best, count * (count - 1) / 2)
        others = [f for f in [trend, *pairs] if f and not any(f is s for s in stated)]
        if self.measure.question:
            stated = [replace(f, dependences=[*self._dependences(f, len(stated))]) for f in stated]
        return SettingEffects(self.name, self.measure, stated, others, of_the_best)

    def _pair(self, baseline: Any, value: Any, tests: float) -> EffectRow:
        sides = (
            [(0, a), (1, b)]
            for family in self.families
            for (first, a), (second, b) in itertools.permutations(family, 2)
            if (first, second) == (baseline, value)
        )
        evidence = Evidence.of(sides, self.results)
        return EffectRow("pair", baseline, value, evidence, evidence.effect(tests))

    def _against(self, baseline: Any, tests: float) -> list[EffectRow]:
        return [self._pair(baseline, value, tests) for value in self.values if value != baseline]

    def _best(self, pairs: Sequence[EffectRow]) -> Any:
        sign = -1 if self.measure.wording.lower_is_better else 1
        merits = {self.baseline: 0.0} | {f.value: sign * _log_ratio(f.evidence) for f in pairs}
        return max(merits, key=merits.__getitem__)

    def _trend(self, pairs: Sequence[EffectRow]) -> tuple[EffectRow | None, bool]:
        """Fits a trend, and says whether every value lies near it.

        There is none unless the values are numbers and, within their noise, move the result one
        way.
        """
        if not self.is_numeric or len(self.values) < 3:
            return None, False
        numbers = np.array([self.numbers[value] for value in self.values])
        by_unit = (np.diff(numbers) == 1).all()
        if numbers[0] <= 0 and not by_unit:  # 0 cannot be doubled
            return None, False
        axis = dict(zip(self.values, numbers if by_unit else np.log2(numbers), strict=True))
        evidence = Evidence.of(([(axis[v], m) for v, m in f] for f in self.families), self.results)
        found = evidence.effect()
        if math.isnan(found.ratio) or evidence.is_censored:
            return None, False
        against = "lower" if found.ratio > 1 else "higher"
        steps = list(itertools.pairwise(self.values))
        if any(self._pair(*step, len(steps)).effect.verdict == against for step in steps):
            return None, False
        logs = {self.baseline: 0.0} | {f.value: _log_ratio(f.evidence) for f in pairs}
        left = np.array([logs[value] - axis[value] * math.log(found.ratio) for value in axis])
        per: Literal["doubling", "unit"] = "unit" if by_unit else "doubling"
        trend = EffectRow("trend", self.values[0], self.values[-1], evidence, found, per)
        return trend, bool(np.abs(left - left.mean()).max() <= math.log(NEGLIGIBLE))

    def _dependences(self, found: EffectRow, findings: int) -> Iterator[Dependence]:
        """For the size and each other setting, finds the values where the effect differs most."""
        evidence = found.evidence
        firsts = [block[0][1].configuration for block in evidence.blocks]
        settings = self.results.settings.loc[list(dict.fromkeys(firsts))]
        axes = {"size": [block[0][2] for block in evidence.blocks]}
        for other in distinguishing(settings, [self.name]) if len(settings) > 1 else ():
            axes[other] = [*map(values_of(settings, other).get, firsts)]
        for other, values in axes.items():
            parts: dict[Any, Evidence] = {}
            for value, block in zip(values, evidence.blocks, strict=True):
                # A model that lacks a setting differs by being that model, which is its own axis.
                if value != "null" or other.partition(".")[0] not in axes:
                    parts.setdefault(value, replace(evidence, blocks=[])).blocks.append(block)
            if len(parts) > 1:
                low, *_, high = sorted(parts, key=lambda value: _log_ratio(parts[value]))
                tests = findings * len(parts)
                ends = parts[low].effect(tests), parts[high].effect(tests)
                sides = parts[low].results, parts[high].results
                difference = interaction(*sides, tests * (len(parts) - 1) / 2, evidence.anytime)
                yield Dependence(other, (low, high), ends, difference)


def effects_table(found: Iterable[SettingEffects]) -> pd.DataFrame:
    return _typed(row for each in found for row in each.rows())


def pairs_table(results: Tables, matches: Sequence[Match], in_full: bool) -> pd.DataFrame:
    """`comparisons.csv`: a row for each pair and measure, over all sizes and at each one.

    An interval allows for the other pairs along its setting, and one at a size for the other sizes.
    """

    def sizes(first: Measure, second: Measure) -> list[Any]:
        return [None, *(size for size in first.by_size if size and size in second.by_size)]

    def family(pair: Pair, measure: Measure, size: Any) -> tuple[object, ...]:
        return pair.setting, *_measured(measure).values(), size is None

    if not in_full and sum(len(sizes(a, b)) for _, a, b in matches) > MOST_ROWS:
        matches = [(pair, a, b) for pair, a, b in matches if a.question and b.question]
    cells = [(pair, a, b, size) for pair, a, b in matches for size in sizes(a, b)]
    counts, rows = Counter(family(pair, a, size) for pair, a, _, size in cells), []
    for pair, a, b, size in cells:
        evidence, tests = Evidence.of([[(0, a), (1, b)]], results), counts[family(pair, a, size)]
        if size:
            evidence = replace(evidence, blocks=[[(0, a, size), (1, b, size)]])
        row = {"setting": pair.setting, "baseline": pair.baseline, "value": pair.value}
        row |= {**_measured(a), "size": size, **asdict(evidence.effect(tests))}
        row |= {"question": a.question and b.question, "tests": tests}
        rows.append(row | {"baseline_configuration": pair.first, "configuration": pair.second})
    table = _typed(rows).astype({"size": float, "tests": int})
    return table.assign(size=table["size"].convert_dtypes())


def _typed(rows: Iterable[Row]) -> pd.DataFrame:
    numbers = dict.fromkeys(("level", "ratio", "ratio_low", "ratio_high", "p_value"), float)
    table = pd.DataFrame(rows, dtype=object).astype(numbers | {"question": bool})
    sides = table[["baseline", "value"]]
    if sides.map(lambda value: isinstance(value, str | bool)).any(axis=None):
        sides = sides.map(str)  # no logger takes numbers and text in one column
    return table.assign(**sides)


def _measured(measure: Measure) -> Row:
    return {"measure": measure.name, "split": measure.split, "level": measure.level}


def _runs(result: Any) -> int:
    return result.values.size if isinstance(result, Sample) else int(result.trials)


def _log_ratio(evidence: Evidence) -> float:
    """A rough log ratio, only to put values in order. A bound stands in for an unknown value."""
    slopes = []
    for block in evidence.results:
        places, values = np.array([(place, _value_or_bound(result)) for place, result in block]).T
        centred = places - places.mean()
        if (values > 0).all():
            slopes.append(centred @ np.log(values) / (centred @ centred))
    return float(np.mean(slopes)) if slopes else 0.0


def _value_or_bound(result: Result) -> float:
    """A result's value. An N50 that lies beyond the sizes tried has only its one known limit."""
    if isinstance(result, Sample) or not math.isnan(result.value):
        return result.value
    return result.high if result.high < math.inf else result.low


def _as_number(value: Any) -> float:
    """A value as a number, which a log's group has as text; infinity if it is none."""
    number = math.nan if isinstance(value, bool) else pd.to_numeric(value, errors="coerce")
    return float(number) if math.isfinite(number) else math.inf
