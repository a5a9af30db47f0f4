"""Says in a few sentences what each swept setting does, and what would settle the rest."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import mean
from typing import Any

import pandas as pd

from memlab.analysis.effects import NEGLIGIBLE, NEGLIGIBLE_DIFFERENCE, Effect, Sample, pair
from memlab.answers.effects import DECIDED, EffectRow, SettingEffects, Turn, on_scale
from memlab.answers.labels import GROUPS, setting_name, short, solved_by_budget
from memlab.answers.overview import Cell, Overview
from memlab.answers.pairs import Pair, other_differences, shown
from memlab.answers.statements import (
    Aside,
    Caution,
    Display,
    Measure,
    Need,
    Statement,
    display_columns,
    factor,
    listed,
    percent,
    quantity,
    ratio_limits,
    significant,
    span,
)
from memlab.answers.tables import Tables

NOUNS = {"num_heads": "head", "num_layers": "layer", "max_epochs": "epoch", "max_updates": "update"}
NOUNS |= {"budget": "parameter"}
# Settings that are meant to make a model larger.
SIZE_SETTINGS = ("budget", "depth", "rank", "width", "d_model", "n_embd")
UNEQUAL = 1.05  # models whose parameters differ by more than this are not of one size
WHY = {
    "censored": ", because too many results are only lower bounds",
    "coarse": ", because the steps of measurement hide the difference",
    "level": ", because a result is 0",
    "range": ", because the sizes tried do not cover it",
}


def describe(
    results: Tables,
    found: Sequence[SettingEffects],
    pairs: Sequence[Pair],
    overviews: Sequence[Overview],
) -> Iterator[Statement]:
    """Yields each setting's sentences, decided ones first; then needs, warnings and a table."""
    asked = [each for each in found if each.measure.is_asked]
    told = [each for each in asked if not _is_blank(each) or not _is_unreached(each)]
    mentioned: set[frozenset[str]] = set()
    for overview in overviews:
        yield from _best_cell(overview)
        if (capped := overview.at_ceiling()) and len(capped) == len(overview.cells) > 1:
            yield "That is the most possible, so it cannot tell them apart."
            flat = overview.measures
            asked, told = ([e for e in own if not _is_about(e, flat)] for own in (asked, told))
    for each in sorted(told, key=lambda e: mean(bool(f.effect.reason) for f in e.stated)):
        # A phase diagram has said which combinations never get there.
        if "phases" not in results.measured or any(f.effect.has_limits for f in each.stated):
            words = _Words(results, each, len({e.measure.wording for e in told}) > 1)
            yield " ".join([*words.sentences(), *words.rates(), *words.dependences(mentioned)])
    for overview in overviews:
        if 0 < len(capped := overview.at_ceiling()) < len(overview.cells):
            yield Aside(_ceiling(overview, capped))
    for each in asked:
        yield from _needs(each)
    yield from _unlike_sides(results, pairs)
    if told:
        yield _table(results, told)


def _ceiling(overview: Overview, capped: Sequence[Cell]) -> str:
    where = f"with {listed([cell.name for cell in capped])}"
    if len(capped) > 2:
        where = f"in {len(capped)} of the {len(overview.cells)} combinations"
    if overview.is_share:
        return f"The {overview.measure.wording.title} is at its ceiling of 100% {where}."
    return f"All of the data is stored {where}, so that model may have room for more."


def _is_blank(each: SettingEffects) -> bool:
    return all(f.effect.is_blank for f in each.stated)


def _is_unreached(each: SettingEffects) -> bool:
    """Whether no run on any side has a value, which the study's own answer has said."""
    blocks = (block for found in each.stated for block in found.evidence.results)
    return all(isinstance(r, Sample) and r.censored.all() for block in blocks for _, r in block)


def _is_about(each: SettingEffects, measures: Sequence[Measure]) -> bool:
    own = each.measure
    return any((m.configuration, m.name) == (own.configuration, own.name) for m in measures)


def _best_cell(overview: Overview) -> Iterator[str]:
    """Where the rate is tuned: the best combination, and those that cannot be told from it."""
    cells = [cell for cell in overview.ranked() if not cell.bound]
    if not (overview.is_tuned and cells):
        return
    best = cells[0]
    others = [cell for cell in overview.ranked() if cell.size == best.size and cell is not best]
    own = overview.results.configurations.get(best.measure.configuration)
    anytime = bool(own and own.is_sequential)
    effects = [pair(best.result, cell.result, len(others), anytime) for cell in others]
    close = [c.name for c, each in zip(others, effects, strict=True) if each.verdict not in DECIDED]
    rest = f"It beats every other combination{' at that size' * overview.by_size}."
    if not any(each.has_limits for each in effects):
        rest = "It takes more seeds to show that."
    elif close:
        rest = f"These cannot be told from it: {listed(close)}."
    (value, _, known), title = (
        overview.with_interval(best).partition(" ("),
        best.measure.wording.title,
    )
    # A final study's title names a measure, and any other names a unit.
    amount = f"a {title} of {value}" if best.measure.compares_sizes else f"{value} {title}"
    yield f"The best is {best.name}, with {amount}{known and f' ({known}'}. {rest}"


class _Words:
    """Writes the sentences about one setting."""

    def __init__(self, results: Tables, effects: SettingEffects, several: bool = False) -> None:
        self.aspect = f" in {effects.measure.wording.title}" * several  # of several measures
        self.results, self.settings, self.effects = results, results.settings, effects
        self.setting, self.wording = effects.setting, effects.measure.wording
        self.name = "N" if self.setting == "size" else setting_name(self.settings, self.setting)
        self.noun = NOUNS.get(self.name) if self.setting != "group" else None
        if self.noun == "layer" and set(self.settings["model"]) == {"mlp"}:
            self.noun = "hidden layer"

    def sentences(self) -> Iterator[str]:
        stated, wording = self.effects.stated, self.wording
        turn = [self._turn(self.effects.turn)] if self.effects.turn else []
        if stated[0].kind == "trend":
            yield from (*turn, self._trend(stated[0]))
            return
        by_verdict: dict[str, list[EffectRow]] = defaultdict(list)
        for found in stated:
            by_verdict[found.effect.verdict].append(found)
        if self.effects.of_the_best and not _is_blank(self.effects):
            best = f"{self._does([stated[0].baseline])} {wording.best}"
            beaten = by_verdict.get("higher" if wording.lower_is_better else "lower", [])
            dips = self.effects.turn and self.effects.turn.kind == "dip"  # which matters more
            if len(beaten) == len(stated) and not dips:
                close = min(stated, key=lambda f: _distance(f.effect))
                second = f"The closest is {self.subject([close.value])}"
                yield f"{_opening(best)}. {second}, with {self._amount([close])}."
            if turn or len(beaten) == len(stated):
                yield from turn
                return
            if not any(found.effect.has_limits for found in stated):
                yield f"So far {best}, but it takes more seeds to show that."
                return
            if beaten and "same" not in by_verdict:
                yield f"On average, {best}."
        yield from turn
        for verdict in (*DECIDED, "same", "undecided"):
            if verdict in by_verdict:
                yield self._pairs(verdict, by_verdict[verdict])
        if any(_is_shrunk(found) for found in stated):
            yield "Many runs ended without a value, so the true ratio is probably further from 1."

    def _turn(self, turn: Turn) -> str:
        """Names a peak or a dip, with the result there and on each side."""
        sides = [
            [m for own in self.effects.families for v, m in own if v == value]
            for value in turn.values
        ]
        left, own, right = (self._level(measures) for measures in sides)
        before, _, after = (shown(self.settings, self.setting, value) for value in turn.values)
        fitted = [v for own in self.effects.families for v, m in own if m.fitted]
        first = fitted and min(fitted) == turn.values[1]
        where = self.subject(turn.values[1:2]) + ", where the training set is first fitted" * bool(
            first
        )
        return (
            f"There is a {turn.kind} in {self.wording.title} at {where}: {own}, "
            f"against {left} at {before} and {right} at {after}."
        )

    @staticmethod
    def _level(measures: Sequence[Measure]) -> str:
        """The mean result of one side, over the other settings."""
        results = [(m.scale, result) for m in measures for result in m.by_size.values()]
        value = mean(scale * result.value for scale, result in results)
        return percent(value) if getattr(results[0][1], "shares", False) else significant(value)

    def rates(self) -> Iterator[str]:
        """Says which learning rate each side got, where that was chosen for it."""
        rates: dict[Any, set[float]] = defaultdict(set)
        picked = self.effects.stated[0].evidence.choices > 1
        for value, measure in (side for own in self.effects.families for side in own):
            if own := self.results.configurations.get(measure.configuration):
                picked |= bool(own.manifest.settings.get("protocol.lr_search"))
                sizes = {*measure.sizes, *measure.by_size} - {None}
                trials = (t for t in own.trials if not sizes or t.spec.size in sizes)
                rates[value] |= {trial.spec.protocol["lr"] for trial in trials}
        sides: dict[str, list[Any]] = defaultdict(list)
        for value, own_rates in rates.items():
            sides[span(pd.Series([*own_rates]), "{:g}".format)] += [value] * bool(own_rates)
        each = [f"{rate} ({self.subject(values)})" for rate, values in sides.items() if values]
        if picked and each:
            which = f", {next(iter(sides))}" if len(sides) == 1 else f": {listed(each)}"
            yield f"Each is at its best learning rate{which}."

    def dependences(self, mentioned: set[frozenset[str]]) -> Iterator[str]:
        """Says where the effect depends on another setting, unless the two are `mentioned`."""
        for found in self.effects.stated:
            for each in found.dependences:
                if (
                    each.matters
                    and (both := frozenset((self.setting, each.other))) not in mentioned
                ):
                    mentioned.add(both)
                    by_size = each.other == "size"
                    name = "N" if by_size else setting_name(self.settings, each.other)
                    first, second = (
                        (self.difference(effect) if effect.by_difference else _ratio(effect, True))
                        + f" at {name} = "
                        + (quantity(value) if by_size else shown(self.settings, each.other, value))
                        for effect, value in zip(each.effects, each.values, strict=True)
                    )
                    which = f" of {self.subject([found.value])}" * (len(self.effects.stated) > 1)
                    yield f"That average hides a dependence on {name}:"
                    kind = "difference" if found.effect.by_difference else "ratio"
                    yield f"the {kind}{which} is {first}, and {second}."

    def subject(self, values: Sequence[Any]) -> str:
        """Names some values of the setting, as in "2 and 3 layers", "SGD" or "dropout=0.1"."""
        names = listed([shown(self.settings, self.setting, value) for value in values])
        if self.noun:
            return f"{names} {self.noun}{'' if list(values) == [1] else 's'}"
        is_choice = self.setting in GROUPS or self.setting.endswith("._target_")
        is_name = self.setting == "group" and not names[:1].isdigit()
        return names if is_choice or is_name else f"{self.name}={names}"

    def _verb(self, plural: bool, verb: str | None = None) -> str:
        first, space, rest = (verb or self.wording.verb).partition(" ")
        return f"{first}{'' if plural else 's'}{space}{rest}"

    def _does(self, values: Sequence[Any], verb: str | None = None) -> str:
        plural = len(values) > 1 or bool(self.noun and values[0] != 1)
        return f"{self.subject(values)} {self._verb(plural, verb)}"

    def _trend(self, found: EffectRow) -> str:
        more = f"more {self.noun}s" if self.noun else f"a larger {self.name}"
        does, effect = f"{more} {self._verb(bool(self.noun))}", found.effect
        step = "doubling" if found.per == "doubling" else f"further {self.noun or 'unit'}"
        amount = self._amount([found], f" for each {step}")
        if effect.verdict == "same":
            span = f"from {found.baseline} to {found.value}"
            return _opening(f"{does} about {self.wording.same}, {span}: {amount}.")
        claim = f"{does} {self.wording.higher if on_scale(effect)[0] > 0 else self.wording.lower}"
        if effect.verdict == "undecided":
            return f"Whether {claim} is undecided{WHY.get(str(effect.reason), '')}: {amount}."
        return _opening(f"{claim}: {amount}.")

    def _pairs(self, verdict: str, group: Sequence[EffectRow]) -> str:
        values, baseline = [f.value for f in group], self.subject([group[0].baseline])
        baseline, amount = baseline.removeprefix(f"{self.name}="), self._amount(group)
        if verdict == "undecided":
            reasons = {str(found.effect.reason) for found in group}
            why = WHY.get(reasons.pop(), "") if len(reasons) == 1 else ""
            claim = f"{self._does(values, 'differ')} from {baseline}{self.aspect}"
            opening = f"Whether {claim} is undecided{why}"
            return f"{opening}: {amount}." if amount and len(group) <= 2 else f"{opening}."
        if verdict == "same":
            slight = f"a factor of {NEGLIGIBLE}"
            slight = (
                f"{100 * NEGLIGIBLE_DIFFERENCE:g} points"
                if group[0].effect.by_difference
                else slight
            )
            claim = f"{self.wording.same} as {baseline}, to within {slight}"
        else:
            claim = f"{getattr(self.wording, verdict)} than {baseline}"
        return f"{self._does(values)} {claim}: {amount}."

    def _amount(self, group: Sequence[EffectRow], step: str = "") -> str:
        """Writes ratios, as in "0.43 times the examples (95% interval 0.21 to 0.88)"."""
        effects, amount = [found.effect for found in group], f"times {self.wording.amount}{step}"
        if all(each.is_blank for each in effects):
            return ""
        if effects[0].by_difference:
            opening = "95% interval " * (len(effects) == 1)
            return listed([self.difference(each, opening) for each in effects]) + step
        if len(effects) > 1:
            return f"{listed([_ratio(each, limits=True) for each in effects])} {amount}"
        if math.isnan((only := effects[0]).ratio):
            return f"{_ratio(only)} {amount}"
        limits = f"95% interval {ratio_limits(only.ratio_low, only.ratio_high)}"
        return f"{factor(only.ratio)} {amount} ({limits if only.has_limits else 'no interval yet'})"

    def difference(self, found: Effect, opening: str = "") -> str:
        """Such as "+12 points (+8 to +16)"."""
        middle, low, high = map(self.signed, on_scale(found))
        limits = f"{opening}{low} to {high}" if found.has_limits else "no interval yet"
        return f"{middle}{' points' * self.in_points} ({limits})"

    def signed(self, difference: float) -> str:
        if not self.in_points:
            return "+" * (difference > 0) + significant(difference)
        return f"{100 * difference:+.{0 if abs(difference) >= 0.095 else 1}f}"

    @property
    def in_points(self) -> bool:
        """Whether its differences are of accuracies, and so are given in percentage points."""
        return any(
            getattr(result, "shares", False) for result in self.effects.measure.by_size.values()
        )


def _opening(text: str) -> str:
    """Capitalizes a sentence, unless it starts with a name that may be the user's."""
    return text.capitalize()[:1] + text[1:] if text.startswith(("more ", "a larger ")) else text


def _ratio(found: Effect, limits: bool = False) -> str:
    """A ratio, or the bound that is all there is of it."""
    low, high = found.ratio_low, found.ratio_high
    if not math.isnan(found.ratio):
        return factor(found.ratio) + f" ({ratio_limits(low, high)})" * (limits and found.has_limits)
    if low and math.isfinite(high):
        return ratio_limits(low, high)
    if low:
        return f"at least {factor(low)}"
    return f"at most {factor(high)}" if high < math.inf else "unknown"


def _distance(found: Effect) -> float:
    """How far a decided ratio is from 1, or the nearer limit if it has no estimate."""
    if found.by_difference:
        return abs(found.difference)
    nearer = found.ratio_low if found.verdict == "higher" else found.ratio_high
    return abs(math.log(nearer if math.isnan(found.ratio) else found.ratio))


def _is_shrunk(found: EffectRow) -> bool:
    """Whether so many runs are censored that a decided ratio probably understates the effect."""
    estimated = found.effect.verdict in DECIDED and not math.isnan(found.effect.ratio)
    return estimated and found.evidence.is_censored


def _needs(effects: SettingEffects) -> Iterator[Need]:
    """Asks for what would decide each open effect."""
    for found in effects.stated:
        places = found.evidence.places
        if found.effect.reason == "seeds" and places:
            yield Need("seeds", places, paired=isinstance(found.evidence.results[0][0][1], Sample))
        elif reason := found.effect.reason:
            for measure in found.evidence.measures:
                yield Need(reason, places, measure.remedies.get(reason, {}))


def _unlike_sides(results: Tables, pairs: Sequence[Pair]) -> Iterator[Caution]:
    """Warns where the sides also differ in size, or in the defaults that a choice brings."""
    settings, brought, spreads = results.settings, defaultdict(dict), [1.0]  # type: ignore[var-annotated]
    counts = {key: c.trials[0].parameters for key, c in results.configurations.items() if c.trials}
    for sides in pairs:
        if sides.setting in GROUPS:
            others = other_differences(settings, sides)
            if settings.filter(["model.budget"]).loc[sides.first].count():  # it solved the widths
                others = [c for c in others if c not in solved_by_budget(settings)]
            brought[sides.setting] |= dict.fromkeys(c for c in others if not c.endswith("_target_"))
        meant = short(sides.setting) in SIZE_SETTINGS or sides.setting in solved_by_budget(settings)
        if (
            sides.setting.startswith("model")
            and not meant
            and counts.keys() >= {sides.first, sides.second}
        ):
            small, large = sorted(counts[key] for key in (sides.first, sides.second))
            spreads.append(large / small)
    if max(spreads) > UNEQUAL:
        # A pretrained model has no width to solve, and a user's may have none.
        solvable = settings["model"].isin(["mlp", "transformer", "gpt", "hf"]).all()
        budgeted = not solvable or settings["model.budget"].notna().all()
        yield Caution(
            f"The models compared are not of one size: one has {factor(max(spreads))} times "
            f"another's parameters{'' if budgeted else '. model.budget makes them equal'}."
        )
    for group, names in brought.items():
        if names:
            yield Caution(f"The choices of {group} also differ in {listed([*names])}.")


def _table(results: Tables, told: Sequence[SettingEffects]) -> Display:
    rows = []
    for each in told:
        words = _Words(results, each)
        for found in each.stated:
            value, baseline = (words.subject([v]) for v in (found.value, found.baseline))
            effect, trend = found.effect, f"{words.name}, per {found.per}"
            rows.append({
                "comparison": trend if found.per else f"{value} against {baseline}",
                "in": each.measure.wording.amount,
                "ratio": factor(effect.ratio),
                "95% interval": ratio_limits(effect.ratio_low, effect.ratio_high),
                "difference": words.difference(effect) if effect.by_difference else "-",
                "verdict": effect.verdict,
            })  # fmt: skip
    return display_columns(
        "Effects, averaged over the other settings", pd.DataFrame(rows).to_dict("list")
    )
