"""Works out what each swept setting does to a result: `effects.csv` and `comparisons.csv`.

An effect is averaged over the other settings and the sizes, but never over a swept learning rate:
each side is taken at its best one. It is a trend where that describes every step of a numeric
setting, and otherwise each value against the best one or a baseline.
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
    NEGLIGIBLE_DIFFERENCE,
    Block,
    Effect,
    Result,
    Sample,
    effect,
    interaction,
)
from memlab.answers.labels import distinguishing
from memlab.answers.measured import Measured
from memlab.answers.pairs import RATE, Pair, values_of
from memlab.answers.statements import Place
from memlab.answers.tables import Row, Tables

MOST_ROWS = 1000  # of single pairs, which take seconds; past this only the question's are written
DECIDED = ("higher", "lower")
Family = list[
    tuple[Any, Measured]
]  # configurations that differ in one setting, each with its value


@dataclass(frozen=True)
class Evidence:
    """The results that one effect is estimated from: a block for each family and size."""

    blocks: list[list[tuple[float, Measured, Any]]]  # each result's place on the axis, and its size
    anytime: bool
    choices: int = 1  # the rates that each side was picked from, which its interval allows for

    @classmethod
    def of(
        cls, families: Iterable[Sequence[tuple[float, Measured]]], results: Tables, choices: int = 1
    ) -> "Evidence":
        blocks = [
            [(place, measure, size) for place, measure in family if size in measure.by_size]
            for family in families
            for size in dict.fromkeys(size for _, measure in family for size in measure.by_size)
        ]
        blocks = [block for block in blocks if len({place for place, _, _ in block}) > 1]
        # A size with a single run, such as a search's scout, has no spread to go by.
        repeated = [b for b in blocks if all(_runs(m.by_size[size]) > 1 for _, m, size in b)]
        own = (results.configurations.get(m.configuration) for b in blocks for _, m, _ in b)
        return cls(repeated or blocks, any(each and each.is_sequential for each in own), choices)

    @property
    def results(self) -> list[Block]:
        return [[(place, m.by_size[size]) for place, m, size in block] for block in self.blocks]

    @property
    def measures(self) -> list[Measured]:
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
        if not self.blocks:
            return Effect(reason="range")
        return effect(self.results, tests * self.choices, self.anytime)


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
        slight = abs(on_scale(self.difference)[0]) < _negligible(self.difference)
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
class Turn:
    """An inner value of a numeric setting that is shown to lie above, or below, two others."""

    kind: Literal["peak", "dip"]
    values: tuple[Any, Any, Any]  # a smaller value, the turn's own, and a larger one


@dataclass(frozen=True)
class SettingEffects:
    """All that one setting does to one measure."""

    setting: str
    measured: Measured  # of any one configuration, for its declaration
    stated: list[EffectRow]  # those that the answer is made of
    others: list[EffectRow]
    of_the_best: bool  # whether the stated pairs are against the best value, and not a baseline
    turn: Turn | None = None
    families: Sequence[Family] = ()  # what was compared, each side at its best rate

    def rows(self) -> Iterator[Row]:
        """Its rows of `effects.csv`."""
        measure = self.measured
        for found in self.stated + self.others:
            row = {"setting": self.setting, "kind": found.kind, "baseline": found.baseline}
            row |= {"value": found.value, **_measured(measure), **asdict(found.effect)}
            row |= {"title": measure.measure.title}
            row |= {"per": found.per, **dict.fromkeys(("other", "other_baseline", "other_value"))}
            yield row | {"question": measure.is_asked and any(found is s for s in self.stated)}
            for each in found.dependences:
                first, second = map(str, each.values)
                other = {"other": each.other, "other_baseline": first, "other_value": second}
                yield (
                    row
                    | asdict(each.difference)
                    | other
                    | {"kind": "interaction", "question": False}
                )


Match = tuple[Pair, Measured, Measured]


def matched(
    pairs: Sequence[Pair], measures: Iterable[Measured], with_sizes: bool = True
) -> list[Match]:
    """Joins each pair of configurations, or of sizes, with each measure that both sides have."""
    own: dict[str, dict[tuple[object, ...], Measured]] = defaultdict(dict)
    for measure in measures:
        own[measure.configuration][tuple(_measured(measure).values())] = measure
    by_size = [
        (
            Pair("size", m.configuration, m.configuration, sizes[0], size),
            _at(m, sizes[0]),
            _at(m, size),
        )
        for m in (
            m for each in own.values() for m in each.values() if m.compares_sizes and with_sizes
        )
        if (sizes := sorted(m.by_size))
        for size in sizes[1:]
    ]
    return by_size + [
        (pair, first, own[pair.second][key])
        for pair in pairs
        for key, first in own[pair.first].items()
        if key in own[pair.second]
    ]


def _at(measure: Measured, size: Any) -> Measured:
    """A measure at one of its sizes, as if that were a configuration of its own."""
    ceilings = {None: measure.ceilings[size]} if size in measure.ceilings else {}
    return replace(
        measure, by_size={None: measure.by_size[size]}, sizes=[size], ceilings=ceilings,
    )  # fmt: skip


def find_effects(
    results: Tables, matches: Sequence[Match], baselines: Mapping[str, str | None]
) -> list[SettingEffects]:
    """The effects of each setting on each measure. `baselines` are those that the user named."""
    grouped: dict[tuple[Any, ...], dict[str, Family]] = defaultdict(dict)
    for pair, first, second in matches:
        families = grouped[
            pair.setting, *_measured(first).values(), first.is_asked and second.is_asked
        ]
        families.setdefault(pair.first, [(pair.baseline, first)]).append((pair.value, second))
    found, tuned = [], set()
    for key in sorted(grouped, key=lambda key: key[0] == RATE):
        setting, *measured, asked = key
        # Where the rate only tunes the other settings, its own effect is not the question.
        asked = asked and not (
            setting == RATE and tuple(measured) in tuned and RATE not in baselines
        )
        own = _Setting(results, setting, list(grouped[key].values()), asked)
        tuned |= {tuple(measured)} if own.choices > 1 and setting != "size" else set()
        found.append(own.effects(bool(baselines.get(setting))))
    return found


def _at_best_rates(results: Tables, name: str, families: list[Family]) -> tuple[list[Family], int]:
    """Joins the families that differ only in their rate, with each value at its best one.

    It also returns the most rates that a value was picked from.
    """
    firsts = results.settings.loc[[*dict.fromkeys(own[0][1].configuration for own in families)]]
    others = distinguishing(firsts, [name] * (name in firsts))
    if name == RATE or RATE not in others:
        return families, 1
    rest = firsts[[other for other in others if other != RATE]].astype(str)
    candidates: dict[Any, dict[Any, list[Measured]]] = defaultdict(lambda: defaultdict(list))
    for family in families:
        for value, measure in family:
            for size, result in measure.by_size.items():
                alike = candidates[*rest.loc[family[0][1].configuration], size]
                alike[value].append(replace(measure, by_size={size: result}))

    def merit(measure: Measured) -> float:
        (result,) = measure.by_size.values()
        return _value_or_bound(result) * (-1 if measure.measure.better == "lower" else 1)

    best = [[(v, max(own, key=merit)) for v, own in alike.items()] for alike in candidates.values()]
    return best, max(len(own) for alike in candidates.values() for own in alike.values())


class _Setting:
    """Works out one setting's effects on one measure, from the families that vary it."""

    def __init__(self, results: Tables, name: str, families: list[Family], asked: bool) -> None:
        self.results, self.name = results, name
        self.baseline, measure = families[0][0]
        self.measure = replace(measure, is_asked=asked)
        self.families, self.choices = _at_best_rates(results, name, families)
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
        elif (
            count > 2
            and not named_baseline
            and self.measure.is_asked
            and self.measure.measure.better
        ):
            of_the_best, best = True, self._best(pairs)
            if best != self.baseline:
                stated = self._against(best, count - 1)
                # The data chose this value, so a win over only some must allow for every pair.
                if any(found.effect.verdict not in DECIDED for found in stated):
                    stated = self._against(best, count * (count - 1) / 2)
        turn = self._turn(pairs) if self.measure.is_asked and stated[0].kind == "pair" else None
        others = [f for f in [trend, *pairs] if f and not any(f is s for s in stated)]
        if self.measure.is_asked:
            stated = [replace(f, dependences=[*self._dependences(f, len(stated))]) for f in stated]
        return SettingEffects(
            self.name, self.measure, stated, others, of_the_best, turn, self.families
        )

    def _pair(self, baseline: Any, value: Any, tests: float) -> EffectRow:
        sides = (
            [(0, a), (1, b)]
            for family in self.families
            for (first, a), (second, b) in itertools.permutations(family, 2)
            if (first, second) == (baseline, value)
        )
        evidence = Evidence.of(sides, self.results, self.choices)
        return EffectRow("pair", baseline, value, evidence, evidence.effect(tests))

    def _against(self, baseline: Any, tests: float) -> list[EffectRow]:
        return [self._pair(baseline, value, tests) for value in self.values if value != baseline]

    def _best(self, pairs: Sequence[EffectRow]) -> Any:
        sign = -1 if self.measure.measure.better == "lower" else 1
        levels = self._levels(pairs)
        return max(levels, key=lambda value: sign * levels[value])

    def _levels(self, pairs: Sequence[EffectRow]) -> dict[Any, float]:
        """Roughly how far each value's result lies above the baseline's."""
        return {self.baseline: 0.0} | {found.value: _rough(found.evidence) for found in pairs}

    def _trend(self, pairs: Sequence[EffectRow]) -> tuple[EffectRow | None, bool]:
        """Fits a trend to a numeric setting, and says whether it describes every step."""
        if not self.is_numeric or len(self.values) < 3:
            return None, False
        numbers = np.array([self.numbers[value] for value in self.values])
        by_unit = (np.diff(numbers) == 1).all()
        if numbers[0] <= 0 and not by_unit:  # 0 cannot be doubled
            return None, False
        axis = dict(zip(self.values, numbers if by_unit else np.log2(numbers), strict=True))
        on_axis = ([(axis[value], m) for value, m in family] for family in self.families)
        evidence = Evidence.of(on_axis, self.results, self.choices)
        slope = on_scale(found := evidence.effect())[0]
        if math.isnan(slope) or evidence.is_censored:
            return None, False
        per: Literal["doubling", "unit"] = "unit" if by_unit else "doubling"
        trend = EffectRow("trend", self.values[0], self.values[-1], evidence, found, per)
        steps = list(itertools.pairwise(self.values))

        def describes(step: tuple[Any, Any]) -> bool:
            own, expected = (
                self._pair(*step, len(steps)).effect,
                slope * (axis[step[1]] - axis[step[0]]),
            )
            seen, low, high = on_scale(own)
            # Without an interval the noise is unknown, so only a slight misfit passes.
            return low <= expected <= high and (
                own.has_limits or abs(seen - expected) <= _negligible(own)
            )

        capped = any(m.is_at_ceiling(size) for block in evidence.blocks for _, m, size in block)
        return trend, not capped and all(map(describes, steps))

    def _turn(self, pairs: Sequence[EffectRow]) -> Turn | None:
        """The deepest dip or else the highest peak, if it is shown against a value on each side."""
        count, levels = len(self.values), self._levels(pairs)
        if not self.is_numeric or count < 3:
            return None
        for kind, sign, verdict in ("dip", 1, "higher"), ("peak", -1, "lower"):
            height = {value: sign * levels[value] for value in self.values}.__getitem__
            turns = [
                (max(self.values[:n], key=height), own, max(self.values[n + 1 :], key=height))
                for n, own in enumerate(self.values[1:-1], 1)
            ]
            left, own, right = max(
                turns, key=lambda t: min(height(t[0]), height(t[2])) - height(t[1])
            )
            # The data chose all three. Both sides must pass, so one side's pairs are allowed for.
            tests = (count - 1) * (count - 2) / 2
            if all(
                self._pair(own, side, tests).effect.verdict == verdict for side in (left, right)
            ):
                return Turn(kind, (left, own, right))  # type: ignore[arg-type]
        return None

    def _dependences(self, found: EffectRow, findings: int) -> Iterator[Dependence]:
        """For the size and each other setting, finds the values where the effect differs most."""
        evidence = found.evidence
        firsts = [block[0][1].configuration for block in evidence.blocks]
        settings = self.results.settings.loc[list(dict.fromkeys(firsts))]
        axes = {"size": [block[0][2] for block in evidence.blocks]}
        for other in distinguishing(settings, [self.name] * (self.name in settings)):
            if other != RATE or self.choices == 1:
                axes[other] = [*map(values_of(settings, other).get, firsts)]
        for other, values in axes.items():
            parts: dict[Any, Evidence] = {}
            for value, block in zip(values, evidence.blocks, strict=True):
                # A model that lacks a setting differs by being that model, which is its own axis.
                if value != "null" or other.partition(".")[0] not in axes:
                    parts.setdefault(value, replace(evidence, blocks=[])).blocks.append(block)
            if len(parts) > 1:
                low, *_, high = sorted(parts, key=lambda value: _rough(parts[value]))
                tests = findings * len(parts)
                ends = parts[low].effect(tests), parts[high].effect(tests)
                sides = parts[low].results, parts[high].results
                tests *= evidence.choices
                difference = interaction(*sides, tests * (len(parts) - 1) / 2, evidence.anytime)
                yield Dependence(other, (low, high), ends, difference)


def effects_table(found: Iterable[SettingEffects]) -> pd.DataFrame:
    return _typed(row for each in found for row in each.rows())


def pairs_table(results: Tables, matches: Sequence[Match], in_full: bool) -> pd.DataFrame:
    """`comparisons.csv`: a row for each pair and measure, over all sizes and at each one.

    An interval allows for the other pairs along its setting, and one at a size for the other sizes.
    """

    def sizes(first: Measured, second: Measured) -> list[Any]:
        return [None, *(size for size in first.by_size if size and size in second.by_size)]

    def family(pair: Pair, measure: Measured, size: Any) -> tuple[object, ...]:
        return pair.setting, *_measured(measure).values(), size is None

    if not in_full and sum(len(sizes(a, b)) for _, a, b in matches) > MOST_ROWS:
        matches = [(pair, a, b) for pair, a, b in matches if a.is_asked and b.is_asked]
    cells = [(pair, a, b, size) for pair, a, b in matches for size in sizes(a, b)]
    counts, rows = Counter(family(pair, a, size) for pair, a, _, size in cells), []
    for pair, a, b, size in cells:
        evidence, tests = Evidence.of([[(0, a), (1, b)]], results), counts[family(pair, a, size)]
        if size:
            evidence = replace(evidence, blocks=[[(0, a, size), (1, b, size)]])
        row = {"setting": pair.setting, "baseline": pair.baseline, "value": pair.value}
        row |= {**_measured(a), "size": size, **asdict(evidence.effect(tests))}
        row |= {"question": a.is_asked and b.is_asked, "tests": tests}
        rows.append(row | {"baseline_configuration": pair.first, "configuration": pair.second})
    table = _typed(rows).astype({"size": float, "tests": int})
    return table.assign(size=table["size"].convert_dtypes())


def _typed(rows: Iterable[Row]) -> pd.DataFrame:
    estimates = (
        f"{kind}{end}" for kind in ("ratio", "difference") for end in ("", "_low", "_high")
    )
    numbers = dict.fromkeys(("level", "p_value", *estimates), float)
    table = pd.DataFrame(rows, dtype=object).astype(numbers | {"question": bool})
    sides = table[["baseline", "value"]]
    if sides.map(lambda value: isinstance(value, str | bool)).any(axis=None):
        sides = sides.map(str)  # no logger takes numbers and text in one column
    return table.assign(**sides)


def _measured(measure: Measured) -> Row:
    return {"measure": measure.measure.name, "split": measure.split, "level": measure.level}


def _runs(result: Any) -> int:
    return result.values.size if isinstance(result, Sample) else int(result.trials)


def on_scale(found: Effect) -> tuple[float, float, float]:
    """An effect and its limits on the scale that judges it: a difference, or a log ratio."""
    if found.by_difference:
        return found.difference, found.difference_low, found.difference_high
    with np.errstate(divide="ignore"):
        return tuple(np.log([found.ratio, found.ratio_low, found.ratio_high]))


def _negligible(found: Effect) -> float:
    return NEGLIGIBLE_DIFFERENCE if found.by_difference else math.log(NEGLIGIBLE)


def _rough(evidence: Evidence) -> float:
    """A rough effect, only to put values in order. A bound stands in for an unknown value."""
    slopes = []
    for block in evidence.results:
        places, values = np.array([(place, _value_or_bound(result)) for place, result in block]).T
        centred, first = places - places.mean(), block[0][1]
        if isinstance(first, Sample) and first.by_difference:
            slopes.append(centred @ values / (centred @ centred))
        elif (values > 0).all():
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
