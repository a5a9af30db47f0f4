"""Says in one sentence what each swept setting does, and what would decide an open comparison.

Every sentence is made from the measure's declaration, so it reads alike for every study.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import mean
from typing import Any

import pandas as pd

from memlab.analysis.contrasts import Effect
from memlab.analysis.effects import Family
from memlab.analysis.samples import Sample
from memlab.answers.effects import DECIDED, Dependence, EffectRow, SettingEffects, on_scale
from memlab.answers.formatting import factor, format_of, listed, ratio_limits, significant
from memlab.answers.labels import GROUPS, short, solved_by_budget
from memlab.answers.overview import Overview
from memlab.answers.pairs import Pair, assignment, axis_name, other_differences
from memlab.answers.statements import Aside, Caution, Display, Need, Statement
from memlab.answers.tables import Tables
from memlab.measure import Measure

# Settings that are meant to make a model larger.
SIZE_SETTINGS = ("budget", "depth", "rank", "width", "d_model", "n_embd")
UNEQUAL = 1.05  # models whose parameters differ by more than this are not of one size
WHY_UNDECIDED = {
    "censored": ", because too many results are only lower bounds",
    "coarse": ", because the steps of measurement hide the difference",
    "level": ", because a result is 0",
    "range": ", because the sizes tried do not cover it",
}


def describe(
    results: Tables,
    effects: Sequence[SettingEffects],
    pairs: Sequence[Pair],
    overviews: Sequence[Overview],
) -> Iterator[Statement]:
    """Yields a sentence for each setting, the decided ones first; then needs, warnings and a table.

    Args:
        results: The folder's tables.
        effects: What each setting does to each of one study's measures.
        pairs: The configurations that were set against each other.
        overviews: That study's measures.
    """
    asked = [setting for setting in effects if setting.measured.is_asked]
    for overview in (overview for overview in overviews if overview.is_asked):
        key = overview.measured[0].key
        rows = [row for setting in asked if setting.measured.key == key for row in setting.stated]
        is_any_decided = any(row.effect.verdict in DECIDED for row in rows)
        if len(overview.at_ceiling()) == len(overview.cells) > 1 and not is_any_decided:
            yield (
                "Every setting comes within 0.5% of the greatest possible "
                f"{overview.measure.title}, so that cannot tell them apart."
            )
            asked = [setting for setting in asked if setting.measured.key != key]
        else:
            yield from _best_combination(overview)
            yield from _some_at_ceiling(overview)

    told = [setting for setting in asked if _has_any_result(setting)]
    yield from _sentences(results.settings, told)
    for setting in asked:
        yield from _needs(setting)
    yield from _unequal_models(results, pairs)
    yield from _other_differences(results.settings, pairs)
    if told:
        yield _effects_table(results.settings, told)


def _undecided_share(setting: SettingEffects) -> float:
    """Returns the share of a setting's comparisons that have no verdict."""
    return mean(row.effect.verdict == "undecided" for row in setting.stated)


def _has_any_result(setting: SettingEffects) -> bool:
    """Says whether any run on any side has a value. If none has, the study has said so."""
    if not all(row.effect.is_blank for row in setting.stated):
        return True
    blocks = [block for row in setting.stated for block in row.evidence.placed_results]
    sides = [result for block in blocks for _, result in block]
    return not sides or not all(isinstance(side, Sample) and side.censored.all() for side in sides)


# A sweep as a whole


def _best_combination(overview: Overview) -> Iterator[str]:
    """Where the learning rate is swept too, names the best combination and any as good."""
    if not (overview.is_tuned and overview.best()):
        return
    best = overview.best()[0]
    rivals = [best, *(c for c in overview.cells if c.size == best.size and c is not best)]
    configuration = overview.results.configurations.get(best.measured.configuration)
    anytime = bool(configuration and configuration.is_sequential)
    against_best = Family([cell.result for cell in rivals], anytime).against_best(0)
    effects = list(against_best.values())
    close = [rivals[i].name for i, effect in against_best.items() if effect.verdict not in DECIDED]
    if not any(effect.has_limits for effect in effects):
        verdict = "but it takes more seeds to show that"
    elif not close:
        verdict = "and it beats every other combination"
    elif len(close) == len(effects):
        verdict = "but no other combination is shown to be worse"
    else:
        verdict = f"and it beats {len(effects) - len(close)} of the other {len(effects)}"
    if overview.by_size and any(effect.has_limits for effect in effects):
        verdict += " at that size"
    title = overview.measure.title
    yield f"The best in {title} is {best.name}, at {best.in_a_sentence()}, {verdict}."
    if 0 < len(close) < len(effects):
        yield f"These may be as good: {listed(close)}."


def _some_at_ceiling(overview: Overview) -> Iterator[Aside]:
    """Names the combinations whose result could not be higher, so that it may understate them."""
    if capped := [cell.name for cell in overview.at_ceiling() if cell.name]:
        yield Aside(
            f"With {listed(capped)}, {overview.measure.title} is at or near the greatest possible."
        )


# One setting


def _sentences(settings: pd.DataFrame, told: Sequence[SettingEffects]) -> Iterator[str | Aside]:
    """Yields each setting's average effect, and says once where two settings interact.

    The study's first measure comes first, and its decided settings before the others. An effect
    that is shown to change its sign has no average worth telling, so the interaction takes its
    place. An interaction that is larger than the effect itself follows its average, which would
    mislead alone. Any other matters less than the averages, and becomes a note.
    """
    mentioned = set()
    measures = list(dict.fromkeys(setting.measured.key for setting in told))
    for setting in sorted(
        told, key=lambda s: (measures.index(s.measured.key), _undecided_share(s))
    ):
        dependences = [d for row in setting.stated for d in row.dependences if d.matters]
        reversing = [d for d in dependences if {e.verdict for e in d.effects} == set(DECIDED)]
        if not reversing:
            yield _sentence(settings, setting)
        for dependence in reversing or dependences:
            both = frozenset((setting.setting, dependence.other, setting.measured.key))
            if both not in mentioned:
                mentioned.add(both)
                text = _interaction(settings, setting, dependence)
                yield text if reversing or _outweighs(dependence, setting) else Aside(text)


def _outweighs(dependence: Dependence, setting: SettingEffects) -> bool:
    """Says whether an effect varies with another setting by more than its own average."""
    average = max(abs(on_scale(row.effect)[0]) for row in setting.stated)
    return abs(on_scale(dependence.difference)[0]) > average


def _sentence(settings: pd.DataFrame, setting: SettingEffects) -> str:
    """Returns the one sentence on what a setting does to a measure."""
    first = setting.stated[0]
    # A turn at a value that beats all the others is better told as that.
    if setting.turn and not (setting.turn.values[1] == first.baseline and _beats_all(setting)):
        text = _peak_or_dip(settings, setting)
    elif first.kind == "trend":
        text = _trend(settings, setting)
    elif len(setting.stated) == 1:
        text = _one_pair(settings, setting)
    else:
        text = _several_pairs(settings, setting)
    if first.evidence.choices > 1:
        text += ", each at its best learning rate"
    return f"{text}."


def _beats_all(setting: SettingEffects) -> bool:
    """Says whether a setting's best value is shown to be better than each of its others."""
    relations = {_relation(setting.measured.measure, row.effect.verdict) for row in setting.stated}
    return setting.of_the_best and relations == {"worse than"}


def _one_pair(settings: pd.DataFrame, setting: SettingEffects) -> str:
    """Compares the two values of a setting, as in "A is better than B, with 2 times the …"."""
    (row,) = setting.stated
    measure = setting.measured.measure
    value = assignment(settings, setting.setting, row.value)
    baseline = assignment(settings, setting.setting, row.baseline)
    if row.effect.verdict == "undecided":
        claim = f"{value} against {baseline} is undecided{_why_undecided([row])}"
    else:
        claim = f"{value} is {_relation(measure, row.effect.verdict)} {baseline}"
    if row.effect.is_blank:
        return claim
    return f"{claim}: {_amount(measure, row.effect)}"


def _trend(settings: pd.DataFrame, setting: SettingEffects) -> str:
    """States a steady trend, as in "A larger num_heads is better: 1.2 times the …"."""
    (row,) = setting.stated
    measure, name = setting.measured.measure, axis_name(settings, setting.setting)
    if row.effect.verdict == "undecided":
        claim = f"The effect of {name} is undecided{_why_undecided([row])}"
    elif row.effect.verdict == "same":
        claim = f"From {row.baseline} to {row.value}, {name} hardly matters"
    else:
        claim = f"A larger {name} is {_relation(measure, row.effect.verdict)} a smaller one"
    step = "each doubling" if row.per == "doubling" else "adding 1"
    return f"{claim}: on average, {step} gives {_amount(measure, row.effect)}"


def _several_pairs(settings: pd.DataFrame, setting: SettingEffects) -> str:
    """Compares three or more values with the best of them, or with a baseline."""
    measure, rows = setting.measured.measure, setting.stated
    baseline = assignment(settings, setting.setting, rows[0].baseline)
    if _beats_all(setting):
        closest = min(rows, key=lambda row: _distance(row.effect))
        runner_up = assignment(settings, setting.setting, closest.value)
        return (
            f"{baseline} is best, and next is {runner_up}, with {_amount(measure, closest.effect)}"
        )

    names = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.effect.verdict == "undecided"):
        names[row.effect.verdict].append(assignment(settings, setting.setting, row.value))
    opposite = {"higher": "lower", "lower": "higher", "same": "same"}
    parts = []
    for verdict, values in names.items():
        if verdict == "undecided":
            open_rows = [row for row in rows if row.effect.verdict == "undecided"]
            parts.append(f"undecided against {listed(values)}{_why_undecided(open_rows)}")
        else:
            parts.append(f"{_relation(measure, opposite[verdict])} {listed(values)}")
    return f"In {measure.title}, {baseline} is {', and '.join(parts)}"


def _peak_or_dip(settings: pd.DataFrame, setting: SettingEffects) -> str:
    """Names a value at which the measure turns, with the mean result there and on each side."""
    assert setting.turn
    measure = setting.measured.measure

    def result_at(value: Any) -> str:
        sides = [side for family in setting.families for at, side in family if at == value]
        level = mean(side.scale * r.value for side in sides for r in side.by_size.values())
        return f"{format_of(measure)(level)} at {assignment(settings, setting.setting, value)}"

    before, turn, after = map(result_at, setting.turn.values)
    return (
        f"There is a {setting.turn.kind} in {measure.title}: {turn}, against {before} and {after}"
    )


def _interaction(settings: pd.DataFrame, setting: SettingEffects, dependence: Dependence) -> str:
    """Says that a setting's effect depends on another one, and gives its two extremes."""
    measure = setting.measured.measure
    first, second = (
        f"{_estimate(measure, effect)} at {assignment(settings, dependence.other, value)}"
        for effect, value in zip(dependence.effects, dependence.values, strict=True)
    )
    name, other = axis_name(settings, setting.setting), axis_name(settings, dependence.other)
    return f"The effect of {name} on {measure.title} depends on {other}: {first}, and {second}."


# The words for one effect


def _relation(measure: Measure, verdict: str) -> str:
    """Puts a verdict into words. Only a measure with a direction has a better and a worse side."""
    if verdict == "same":
        return "about the same as"
    if verdict == "undecided":
        return "undecided against"
    if measure.better is None:
        return f"{verdict} than"
    return "better than" if verdict == measure.better else "worse than"


def _why_undecided(rows: Sequence[EffectRow]) -> str:
    """Returns the clause on what keeps these comparisons open, if it is not just too few seeds."""
    reasons = {str(row.effect.reason) for row in rows}
    return WHY_UNDECIDED.get(reasons.pop(), "") if len(reasons) == 1 else ""


def _amount(measure: Measure, effect: Effect) -> str:
    """Writes an effect in full, as in "0.43 times the half-life (95% CI 0.21 to 0.88)"."""
    joint = "in" if effect.by_difference else "the"
    text = f"{_estimate(measure, effect)} {joint} {measure.title}"
    if not effect.has_limits:
        return f"{text} (no confidence interval yet)"
    if effect.by_difference or not math.isnan(effect.ratio):
        return f"{text} (95% CI {_limits(measure, effect)})"
    return text  # the estimate is itself a limit


def _estimate(measure: Measure, effect: Effect) -> str:
    """Writes an effect's size, as in "+12 points" or "0.43 times", or else the bound on it."""
    if effect.by_difference:
        unit = " points" if measure.kind == "accuracy" else ""
        return _signed(measure, effect.difference) + unit
    if not math.isnan(effect.ratio):
        return f"{factor(effect.ratio)} times"
    if effect.ratio_low and math.isfinite(effect.ratio_high):
        return f"{ratio_limits(effect.ratio_low, effect.ratio_high)} times"
    if effect.ratio_low:
        return f"at least {factor(effect.ratio_low)} times"
    if math.isfinite(effect.ratio_high):
        return f"at most {factor(effect.ratio_high)} times"
    return "unknown"


def _limits(measure: Measure, effect: Effect) -> str:
    """Writes an effect's 95% confidence interval, or a dash if it has none."""
    if not effect.has_limits:
        return "-"
    if effect.by_difference:
        low, high = (
            _signed(measure, effect.difference_low),
            _signed(measure, effect.difference_high),
        )
        return f"{low} to {high}"
    return ratio_limits(effect.ratio_low, effect.ratio_high)


def _signed(measure: Measure, difference: float) -> str:
    """Writes a difference with its sign. One of accuracies is in percentage points."""
    if measure.kind != "accuracy":
        return f"+{significant(difference)}" if difference > 0 else significant(difference)
    # Near 100 points a decimal keeps "nearly all" from reading as "all".
    decimals = 0 if 0.095 <= abs(difference) <= 0.99 or abs(difference) == 1 else 1
    return f"{100 * difference:+.{decimals}f}"


def _distance(effect: Effect) -> float:
    """Returns how far a decided effect is from none: by its estimate, or else its nearer limit."""
    estimate, low, high = on_scale(effect)
    return min(abs(low), abs(high)) if math.isnan(estimate) else abs(estimate)


def _effects_table(settings: pd.DataFrame, told: Sequence[SettingEffects]) -> Display:
    """Returns the table of every comparison that was asked about."""
    rows = []
    for setting in told:
        measure = setting.measured.measure
        for row in setting.stated:
            if row.kind == "trend":
                name = f"{axis_name(settings, setting.setting)}, per {row.per}"
            else:
                value = assignment(settings, setting.setting, row.value)
                name = f"{value} against {assignment(settings, setting.setting, row.baseline)}"
            estimate, limits = _estimate(measure, row.effect), _limits(measure, row.effect)
            rows.append([name, measure.title, estimate, limits, row.effect.verdict])
    note = "Each effect is averaged over any other settings and sizes."
    if any(row.evidence.choices > 1 for setting in told for row in setting.stated):
        note = "Each side is at its best learning rate, and averaged over any other settings."
    headings = ["comparison", "measure", "effect", "95% CI", "verdict"]
    return Display("Effects of the settings", headings, rows, note)


# What is left open, and what makes a comparison unfair


def _needs(setting: SettingEffects) -> Iterator[Need]:
    """Asks for what would decide each of a setting's open comparisons."""
    for row in setting.stated:
        reason: str | None = row.effect.reason
        places = row.evidence.places
        if reason == "seeds" and any("models" in m.remedies for m in row.evidence.measures):
            reason = "models"
        if reason == "seeds" and places:
            _, any_side = row.evidence.placed_results[0][0]
            yield Need("seeds", places, paired=isinstance(any_side, Sample))
        elif reason:
            for measured in row.evidence.measures:
                yield Need(reason, places, measured.remedies.get(reason, {}))


def _unequal_models(results: Tables, pairs: Sequence[Pair]) -> Iterator[Caution]:
    """Warns where a setting that is not about a model's size has changed that size too."""
    settings = results.settings
    parameters = {
        key: c.trials[0].parameters for key, c in results.configurations.items() if c.trials
    }
    widest_ratio = 1.0
    for sides in pairs:
        is_meant = short(sides.setting) in SIZE_SETTINGS or sides.setting in solved_by_budget(
            settings
        )
        is_counted = sides.first in parameters and sides.second in parameters
        if sides.setting.startswith("model") and is_counted and not is_meant:
            small, large = sorted([parameters[sides.first], parameters[sides.second]])
            widest_ratio = max(widest_ratio, large / small)
    if widest_ratio <= UNEQUAL:
        return
    text = (
        f"The models compared are not of one size: one has {factor(widest_ratio)} times "
        "another's parameters."
    )
    # A pretrained model has no width to solve, and a user's may have none.
    has_a_width = settings["model"].isin(["mlp", "transformer", "gpt", "hf"]).all()
    if has_a_width and settings["model.budget"].isna().any():
        text += " model.budget makes them equal."
    yield Caution(text)


def _other_differences(settings: pd.DataFrame, pairs: Sequence[Pair]) -> Iterator[Caution]:
    """Warns where the choice of a model, task or protocol has brought other settings with it."""
    brought: dict[str, list[str]] = defaultdict(list)
    for sides in (sides for sides in pairs if sides.setting in GROUPS):
        has_budget = settings.filter(["model.budget"]).loc[sides.first].count()
        solved = solved_by_budget(settings) if has_budget else []
        for column in other_differences(settings, sides):
            if column not in (*solved, *brought[sides.setting]) and not column.endswith("_target_"):
                brought[sides.setting].append(column)
    for group, columns in brought.items():
        if columns:
            yield Caution(f"The choices of {group} also differ in {listed(columns)}.")
