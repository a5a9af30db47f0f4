"""Chooses the comparisons that a sweep gets, and works out each setting's effect.

A setting's effect is averaged over the other settings and the sizes, but never over a swept
learning rate: each side is taken at its best one. It is a trend where that describes every step of
a numeric setting, and otherwise each value against the best one or a baseline.
`memlab.analysis.effects` has the estimators, and `memlab.answers.comparison` the sentences.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from memlab.analysis.contrasts import NEGLIGIBLE, NEGLIGIBLE_DIFFERENCE, Effect
from memlab.analysis.effects import any_best, dunnett, interaction
from memlab.analysis.moderation import Prior
from memlab.analysis.samples import value_or_bound
from memlab.answers.evidence import Alternatives, Evidence, Match, cell_priors
from memlab.answers.labels import distinguishing
from memlab.answers.measured import Measured
from memlab.answers.pairs import RATE, Pair, values_of
from memlab.answers.tables import Tables

DECIDED = ("higher", "lower")


# What is found


@dataclass(frozen=True)
class Dependence:
    """How an effect varies with another setting, at the two values where it differs most."""

    other: str  # a setting, or `size`
    values: tuple[Any, Any]
    effects: tuple[Effect, Effect]
    difference: Effect  # the second over the first

    @property
    def matters(self) -> bool:
        """Whether the effect changes sign, or is shown to differ by more than a slight amount."""
        is_slight = abs(on_scale(self.difference)[0]) < _negligible(self.difference)
        changes_sign = {side.verdict for side in self.effects} == set(DECIDED)
        return changes_sign or (self.difference.is_different and not is_slight)


@dataclass(frozen=True)
class EffectRow:
    """One effect of a setting: a trend from `baseline` to `value`, or the one against the other."""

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
    turn: Turn | None
    families: Sequence[Alternatives]  # what was compared, each side at its best learning rate


def on_scale(found: Effect) -> tuple[float, float, float]:
    """Returns an effect and its limits on the scale that judges it: a difference or a log ratio."""
    if found.by_difference:
        return found.difference, found.difference_low, found.difference_high
    with np.errstate(divide="ignore"):
        return tuple(np.log([found.ratio, found.ratio_low, found.ratio_high]))


def _negligible(found: Effect) -> float:
    """Returns the largest effect that does not matter, on the scale of `on_scale`."""
    return NEGLIGIBLE_DIFFERENCE if found.by_difference else math.log(NEGLIGIBLE)


# Which comparisons a sweep gets


def matched(
    pairs: Sequence[Pair], measures: Iterable[Measured], with_sizes: bool = True
) -> list[Match]:
    """Joins each pair of configurations with each measure that both sides have.

    With `with_sizes`, a measure that compares sizes also sets each size against its smallest.
    """
    by_configuration: dict[str, dict[Any, Measured]] = defaultdict(dict)
    matches = []
    for measured in measures:
        key = measured.configuration
        by_configuration[key][measured.key] = measured
        if with_sizes and measured.compares_sizes and measured.by_size:
            smallest, *larger = sorted(measured.by_size)
            for size in larger:
                pair = Pair("size", key, key, smallest, size)
                matches.append((pair, _at_size(measured, smallest), _at_size(measured, size)))
    for pair in pairs:
        for first in by_configuration[pair.first].values():
            if second := by_configuration[pair.second].get(first.key):
                matches.append((pair, first, second))
    return matches


def _at_size(measured: Measured, size: Any) -> Measured:
    """Returns a measure at one of its sizes, as if that were a configuration of its own."""
    ceilings = {None: measured.ceilings[size]} if size in measured.ceilings else {}
    by_size = {None: measured.by_size[size]}
    return replace(measured, by_size=by_size, sizes=[size], ceilings=ceilings)


def _families(matches: Sequence[Match]) -> dict[tuple[str, Any, bool], list[Alternatives]]:
    """Sorts the matches by setting, measure and whether it is asked, and then by baseline."""
    grouped: dict[tuple[str, Any, bool], dict[str, Alternatives]] = defaultdict(dict)
    for pair, first, second in matches:
        by_baseline = grouped[pair.setting, first.key, first.is_asked and second.is_asked]
        by_baseline.setdefault(pair.first, [(pair.baseline, first)]).append((pair.value, second))
    return {key: list(by_baseline.values()) for key, by_baseline in grouped.items()}


def find_effects(
    results: Tables, matches: Sequence[Match], baselines: Mapping[str, str | None]
) -> list[SettingEffects]:
    """Works out the effects of each setting on each measure.

    Args:
        results: The folder's tables.
        matches: From `matched`.
        baselines: The settings that the user has asked about, each with its baseline if one is set.
    """
    grouped, priors = _families(matches), cell_priors(matches)
    effects, tuned = [], set()
    for setting, measure, is_asked in sorted(grouped, key=lambda key: key[0] == RATE):
        families = grouped[setting, measure, is_asked]
        # Where the learning rate only tunes the other settings, its own effect is not the question.
        if setting == RATE and measure in tuned and RATE not in baselines:
            is_asked = False
        compared = _Setting(results, setting, families, is_asked, priors[measure])
        if compared.evidence.choices > 1 and setting != "size":
            tuned.add(measure)
        effects.append(compared.effects(has_named_baseline=bool(baselines.get(setting))))
    return effects


def _at_best_rates(
    results: Tables, setting: str, families: list[Alternatives]
) -> tuple[list[Alternatives], int]:
    """Joins the families that differ only in their learning rate, with each value at its best one.

    Also returns the most rates that a value was picked from. A measure with no direction has no
    best rate, and so keeps its families.
    """
    baselines = [alternatives[0][1] for alternatives in families]
    measure = baselines[0].measure
    settings = results.settings.loc[list(dict.fromkeys(b.configuration for b in baselines))]
    others = _other_settings(settings, setting)
    if setting == RATE or RATE not in others or measure.better is None:
        return families, 1
    rest = settings[[other for other in others if other != RATE]].astype(str)
    # By the other settings and the size, and then by value: a candidate for each rate.
    candidates: dict[Any, dict[Any, list[Measured]]] = defaultdict(lambda: defaultdict(list))
    for baseline, alternatives in zip(baselines, families, strict=True):
        combination = tuple(rest.loc[baseline.configuration])
        for value, measured in alternatives:
            for size, result in measured.by_size.items():
                at_size = replace(measured, by_size={size: result})
                candidates[combination, size][value].append(at_size)

    def merit(measured: Measured) -> float:
        (result,) = measured.by_size.values()
        return measure.merit(value_or_bound(result))

    best = [
        [(value, max(at_rates, key=merit)) for value, at_rates in by_value.items()]
        for by_value in candidates.values()
    ]
    choices = max(len(rates) for by_value in candidates.values() for rates in by_value.values())
    return best, choices


def _other_settings(settings: pd.DataFrame, setting: str) -> list[str]:
    """Returns the settings that tell these configurations apart, beside the compared one."""
    return distinguishing(settings, [setting] if setting in settings else [])


def _as_numbers(values: Sequence[Any]) -> dict[Any, float]:
    """Returns each value's number, in rising order; nothing unless all are different numbers.

    A log's groups have their numbers as text.
    """
    numbers = {value: float(pd.to_numeric(str(value), errors="coerce")) for value in values}
    if len(set(filter(math.isfinite, numbers.values()))) < len(values):
        return {}
    return dict(sorted(numbers.items(), key=lambda item: item[1]))


class _Setting:
    """Works out one setting's effects on one measure, from the families that vary it."""

    def __init__(
        self,
        results: Tables,
        name: str,
        families: list[Alternatives],
        is_asked: bool,
        cell_prior: Prior | None,
    ) -> None:
        self.settings = results.settings
        self.name = name
        self.baseline, measured = families[0][0]
        self.measured = replace(measured, is_asked=is_asked)
        self.families, choices = _at_best_rates(results, name, families)
        self.evidence = Evidence.of(results, self.families, cell_prior, choices)
        values = list(dict.fromkeys(value for family in families for value, _ in family))
        self.numbers = _as_numbers(values)
        self.values = list(self.numbers) or values

    def effects(self, has_named_baseline: bool) -> SettingEffects:
        """Chooses what to state: a trend, each value against the best, or against the baseline."""
        is_asked, count = self.measured.is_asked, len(self.values)
        comparisons = dunnett(count, self.evidence.prior)
        trend = self._trend()
        states_trend = trend and not has_named_baseline and self._describes_every_step(trend)
        has_a_best = count > 2 and is_asked and self.measured.measure.better is not None
        of_the_best = has_a_best and not has_named_baseline and not states_trend

        control = self.baseline
        if of_the_best:  # by the protected Dunnett's test, as in `Family.against_best`
            levels = self._levels()
            control = max(levels, key=lambda value: self.measured.measure.merit(levels[value]))
            strict = any_best(count, self.evidence.prior)
            if not any(row.effect.is_different for row in self._against(control, strict)):
                comparisons = strict
        # All pairs are at one level, so that A against B mirrors B against A.
        stated = self._against(control, comparisons)
        others = [] if control == self.baseline else self._against(self.baseline, comparisons)
        if trend and states_trend:
            stated, others = [trend], stated
        elif trend:
            others.insert(0, trend)

        turn = self._turn() if is_asked and not states_trend else None
        if is_asked:
            stated = [self._with_dependences(row, len(stated)) for row in stated]
        return SettingEffects(
            self.name, self.measured, stated, others, of_the_best, turn, self.families
        )

    def _pair(self, baseline: Any, value: Any, comparisons: float) -> EffectRow:
        """Compares one value of the setting with another."""
        evidence = self.evidence.along({baseline: 0, value: 1})
        return EffectRow("pair", baseline, value, evidence, evidence.effect(comparisons))

    def _against(self, baseline: Any, comparisons: float) -> list[EffectRow]:
        """Compares each other value with one of them."""
        return [self._pair(baseline, v, comparisons) for v in self.values if v != baseline]

    def _levels(self) -> dict[Any, float]:
        """Returns roughly how far each value's result lies above the baseline's."""
        levels = {self.baseline: 0.0}
        for value in self.values:
            if value != self.baseline:
                levels[value] = self.evidence.along({self.baseline: 0, value: 1}).rough_slope()
        return levels

    def _trend(self) -> EffectRow | None:
        """Fits a slope to three or more numbers: per unit if they count up, else per doubling."""
        numbers = np.array(list(self.numbers.values()))
        by_unit = bool((np.diff(numbers) == 1).all())
        if numbers.size < 3 or (numbers[0] <= 0 and not by_unit):  # 0 cannot be doubled
            return None
        places = numbers if by_unit else np.log2(numbers)
        evidence = self.evidence.along(dict(zip(self.values, places, strict=True)))
        slope = evidence.effect()
        if math.isnan(on_scale(slope)[0]) or evidence.is_censored:
            return None
        first, *_, last = self.values
        return EffectRow("trend", first, last, evidence, slope, "unit" if by_unit else "doubling")

    def _describes_every_step(self, trend: EffectRow) -> bool:
        """Says whether the trend predicts the change between each two neighbouring values.

        It does if its prediction lies in that pair's own interval, and no result is at its ceiling.
        """
        if any(entry.measured.is_at_ceiling(entry.size) for entry in trend.evidence.entries):
            return False
        axis = trend.evidence.axis
        for before, after in itertools.pairwise(self.values):
            step = self._pair(before, after, len(self.values) - 1).effect
            expected = on_scale(trend.effect)[0] * (axis[after] - axis[before])
            seen, low, high = on_scale(step)
            if not step.has_limits:  # the noise is unknown, so only a slight misfit passes
                low, high = seen - _negligible(step), seen + _negligible(step)
            if not low <= expected <= high:
                return False
        return True

    def _turn(self) -> Turn | None:
        """Finds the deepest dip, or else the highest peak, that is shown on both of its sides."""
        if (count := len(self.numbers)) < 3:
            return None
        # The data choose all three values. Both sides must pass, so one side's pairs are counted.
        comparisons = math.comb(count - 1, 2)
        levels = self._levels()
        for is_dip in (True, False):
            heights = [levels[value] if is_dip else -levels[value] for value in self.values]
            left, middle, right = (self.values[index] for index in _deepest_dip(heights))
            sides = [self._pair(middle, side, comparisons).effect for side in (left, right)]
            if all(side.verdict == ("higher" if is_dip else "lower") for side in sides):
                return Turn("dip" if is_dip else "peak", (left, middle, right))
        return None

    def _with_dependences(self, row: EffectRow, stated: int) -> EffectRow:
        """Adds to one of so many `stated` rows how it varies with the size and other settings."""
        evidence, dependences = row.evidence, []
        for other, parts in self._split_by_others(evidence):
            ranked = sorted(parts, key=lambda value: parts[value].rough_slope())
            least, most = parts[ranked[0]], parts[ranked[-1]]
            ends = least.effect(stated * len(parts)), most.effect(stated * len(parts))
            # The data chose these two values, so every pair of them is counted.
            comparisons = stated * evidence.choices * math.comb(len(parts), 2)
            difference = interaction(
                least.placed_results, most.placed_results, comparisons, evidence.anytime
            )
            dependences.append(Dependence(other, (ranked[0], ranked[-1]), ends, difference))
        return replace(row, dependences=dependences)

    def _split_by_others(self, evidence: Evidence) -> Iterator[tuple[str, dict[Any, Evidence]]]:
        """Yields the size and each other setting that varies, with the evidence at its values."""
        if len(evidence.blocks) < 2:
            return
        firsts = [min(block, key=lambda e: evidence.axis[e.value]) for block in evidence.blocks]
        keys = [entry.measured.configuration for entry in firsts]
        settings = self.settings.loc[list(dict.fromkeys(keys))]
        values_by_other = {"size": [entry.size for entry in firsts]}
        for other in _other_settings(settings, self.name):
            if other != RATE or evidence.choices == 1:
                values_by_other[other] = list(map(values_of(settings, other).get, keys))
        for other, values in values_by_other.items():
            blocks = defaultdict(list)
            for value, block in zip(values, evidence.blocks, strict=True):
                # A model that lacks a setting differs by being that model, which is its own axis.
                if value != "null" or other.partition(".")[0] not in values_by_other:
                    blocks[value].append(block)
            if len(blocks) > 1:
                yield other, {value: evidence.only(some) for value, some in blocks.items()}


def _deepest_dip(heights: Sequence[float]) -> tuple[int, int, int]:
    """Returns the indices of the inner point that lies furthest below both sides, and of those."""
    dips = []
    for middle in range(1, len(heights) - 1):
        left = max(range(middle), key=heights.__getitem__)
        right = max(range(middle + 1, len(heights)), key=heights.__getitem__)
        dips.append((left, middle, right))
    return max(dips, key=lambda dip: min(heights[dip[0]], heights[dip[2]]) - heights[dip[1]])
