"""The answer of a bits study: the most that a model stores, and whether that is its limit.

It also says how much of that outlasts rounding the weights, and how well the loss alone gives away
which examples were trained on.
"""

import math
from collections.abc import Iterator

import pandas as pd

from memlab.analysis.plateau import WHOLE
from memlab.answers.formatting import (
    about,
    factor,
    limits,
    listed,
    number,
    percent,
    ratio_limits,
    span,
)
from memlab.answers.information import only_guesses
from memlab.answers.labels import labels
from memlab.answers.measured import Measured, Shown
from memlab.answers.overview import Overview
from memlab.answers.pairs import superseded
from memlab.answers.statements import Aside, Caution, Changes, Need, Statement
from memlab.answers.tables import BUDGET_SETTINGS, Tables
from memlab.errors import counted
from memlab.measure import Measure
from memlab.studies.bits.storage import StorageCurve

PEAK_BITS = Measure("peak_bits", "ratio", "higher", "bits a parameter")
BITS_AT_A_SIZE = Measure("bits_stored", "ratio", "higher", "bits stored a parameter")
SHORT_BUDGET = 200  # updates, within which no learning rate stores much
VERDICTS = {
    "plateau": "That is a plateau, at this training budget",
    "rising": "The curve still rises, so that is not its limit",
    "falling": "Beyond that the curve falls",
    "undecided": "Whether that is a plateau is undecided",
}


def _curves(results: Tables) -> dict[str, StorageCurve]:
    """Returns the curve of each configuration whose bits are known, by its hash."""
    curves = {
        key: StorageCurve(configuration)
        for key, configuration in results.configurations.items()
        if configuration.trials
    }
    return {key: curve for key, curve in curves.items() if curve.is_known}


# The main table


def measures(results: Tables) -> Iterator[Measured]:
    """Yields each configuration's bits at its own best size, which is where they are compared.

    A sweep's table has a row for each of those. A single configuration's has one for each size.
    """
    curves = _curves(results)
    current = curves.keys() - superseded(results)
    for key, curve in curves.items():
        by_size = results.measured["bits_by_size"]
        rows = by_size[by_size["configuration"] == key]
        top = curve.top
        details = {"parameters": number(curve.parameters), "at N": number(top.point.size)}
        if len(curve.points) > 1:
            details["with more data"] = curve.shape
        yield Measured(
            key,
            PEAK_BITS,
            {None: top.sample},
            remedies={"level": _more_budget(curve)},
            in_table=len(current) > 1,
            sizes=[point.size for point in top.rivals],
            scale=1 / curve.parameters,
            ceilings={None: curve.points[-1].entropy or math.inf},
            details={None: details | _kept_when_rounded(rows, top.point.size)},
            shown={None: Shown(top.point.mean, top.low, top.high, top.is_bound)},
        )
        if current == {key}:
            yield _at_each_size(key, curve, rows)


def _at_each_size(key: str, curve: StorageCurve, rows: pd.DataFrame) -> Measured:
    """Returns one configuration's bits at each size. `rows` are its own of `bits_by_size`."""
    details, shown = {}, {}
    for row in rows[rows["weight_bits"].isna()].itertuples():
        limits = row.bits_per_parameter_low, row.bits_per_parameter_high
        shown[row.size] = Shown(row.bits_per_parameter, *limits, False)
        details[row.size] = {
            "in the data": factor(row.entropy / row.parameters),
            "recalled": percent(row.exact_match),
        }
        if pd.notna(row.membership_auc):
            details[row.size]["loss-attack AUC"] = number(row.membership_auc, 2)
        details[row.size] |= _kept_when_rounded(rows, row.size)
    samples = {point.size: point.sample for point in curve.points}
    return Measured(key, BITS_AT_A_SIZE, samples, is_asked=False, details=details, shown=shown)


def _kept_when_rounded(rows: pd.DataFrame, size: int) -> dict[str, str]:
    """Returns a column for each precision in `bits_by_size`, with the share kept at one size."""
    rounded = rows[rows["size"] == size].dropna(subset="weight_bits")
    return {
        f"kept at {row.weight_bits} bits": percent(row.share_kept) for row in rounded.itertuples()
    }


# The sentences


def describe(results: Tables) -> Iterator[Statement]:
    """Says the most that is stored and how the curve ends, then what rounding and the loss show."""
    replaced = superseded(results)
    curves = {key: curve for key, curve in _curves(results).items() if key not in replaced}
    if not curves:
        return
    names = labels(results.settings.drop(index=replaced, errors="ignore"))
    trials = [trial for curve in curves.values() for trial in curve.configuration.trials]
    if all(curve.shape == "empty" for curve in curves.values()):
        yield "Next to nothing is stored: every trial ended hardly better than guessing."
    elif all(trial.final.get("base", {}).get("known") == 1 for trial in trials):
        yield "Nothing new is stored, because the model knew the answers already."
        return
    elif len(curves) == 1:
        ((key, curve),) = curves.items()
        bound = "at least" if curve.top.is_bound else "up to"
        yield about(names[key], f"the model stores {bound} {_top(curve)}")
        yield _ending(curve)
    else:
        yield from _of_a_sweep(results, curves, names)

    rows = results.measured["bits_by_size"]
    rows = rows[rows["configuration"].isin(curves)]
    top_sizes = {key: curve.top.point.size for key, curve in curves.items()}
    yield from _rounding(rows[rows["size"] == rows["configuration"].map(top_sizes)])
    yield from _loss_attack(rows[rows["weight_bits"].isna()])
    for key, curve in curves.items():
        yield from _open_questions(key, curve, names[key])


def _top(curve: StorageCurve) -> str:
    """Writes a curve's top as in "2.03 bits a parameter (95% CI 1.95 to 2.09), at 450 examples"."""
    top, parameters = curve.top, curve.parameters
    confidence = "one seed"
    if not math.isnan(top.low):
        confidence = f"95% CI {limits(top.low / parameters, top.high / parameters, factor)}"
    bits = f"{factor(top.point.mean / parameters)} bits a parameter"
    return f"{bits} ({confidence}), at {counted(top.point.size, 'example')}"


def _ending(curve: StorageCurve) -> str:
    """Says whether a curve still rises, is level or falls, and on what evidence."""
    top = curve.top
    if top.shape == "unknown":
        return "It takes more sizes to tell whether that is its limit."
    if top.shape == "rising" and top.point.mean >= WHOLE * top.point.entropy:
        return "That is nearly all of the data, so the model's limit lies further on."
    assert top.before
    largest = curve.points[-1].size
    verdict = VERDICTS[top.shape]
    last = curve.trials[largest][-1]
    if top.shape == "falling" and (updates := last.spec.protocol["max_updates"]):
        epochs = factor(last.last("epochs"))
        verdict += f", as the budget of {updates:,} updates is spread thin ({epochs} epochs)"
    change = top.change
    if math.isnan(change.ratio):
        evidence = "nothing" if top.before.mean else "the first bits"
    else:
        evidence = f"{factor(change.ratio)} times the bits of {top.before.size:,}"
        if change.has_limits:
            evidence += f" (95% CI {ratio_limits(change.ratio_low, change.ratio_high)})"
    return f"{verdict}: {largest:,} examples give {evidence}."


def _of_a_sweep(
    results: Tables, curves: dict[str, StorageCurve], names: pd.Series
) -> Iterator[Statement]:
    """Names the highest top, unless the comparison does so, and the curves that may still rise."""
    tops = [Measured(key, PEAK_BITS, {None: curve.top.sample}) for key, curve in curves.items()]
    if not Overview(results, tops).is_tuned:
        key = max(curves, key=lambda key: curves[key].top.point.mean / curves[key].parameters)
        bound = "at least " if curves[key].top.is_bound else ""
        yield f"The most that a model stores is {bound}{_top(curves[key])}, with {names[key]}."
    rising = [names[key] for key, curve in curves.items() if curve.top.is_bound]
    if rising:
        clause = "the curve may still rise with more data, so its top is only a lower bound"
        yield Aside(about(listed(rising), clause))


def _rounding(at_the_tops: pd.DataFrame) -> Iterator[Aside]:
    """Says what share of the bits each precision keeps, from rows of `bits_by_size`."""
    rounded = at_the_tops.dropna(subset="share_kept").sort_values("weight_bits", ascending=False)
    shares = [
        f"{span(rows['share_kept'], percent)} at {weight_bits} bits"
        for weight_bits, rows in rounded.groupby("weight_bits", sort=False)
    ]
    if shares:
        yield Aside(f"Of what is stored, rounding the weights keeps {listed(shares)}.")


def _loss_attack(as_trained: pd.DataFrame) -> Iterator[Aside]:
    """Gives the AUC of a membership attack that uses only the loss, from rows of `bits_by_size`."""
    aucs = as_trained["membership_auc"].dropna()
    if len(aucs):
        yield Aside(
            f"A membership attack on the loss alone has an AUC of {span(aucs, '{:.2f}'.format)} "
            "(0.5 is chance), which is only a lower bound on what leaks; study=membership runs a "
            "stronger one."
        )


def _open_questions(key: str, curve: StorageCurve, name: str) -> Iterator[Statement]:
    """Warns of what may have lowered one curve, and asks for more budget, sizes or seeds."""
    trials, top = curve.configuration.trials, curve.top
    every_size = tuple((key, size) for size in curve.trials)
    if curve.job.settings["protocol.lr_search"] or trials[0].budget < SHORT_BUDGET:
        cause = "the budget is too small"
        remedy = Need("level", every_size, _more_budget(curve))
    else:
        cause = "the learning rate may not suit them"
        remedy = Need("rates", every_size, {"protocol.lr": "null"})
    if curve.shape == "empty":
        yield remedy
        return
    failed_sizes = [
        trial.spec.size
        for trial in trials
        if trial.outcome != "diverged" and only_guesses(curve.job, trial)
    ]
    if failed_sizes:
        failures = counted(len(failed_sizes), "trial")
        sizes = listed([number(size) for size in sorted(set(failed_sizes))])
        yield Caution(f"{failures} ended hardly better than guessing (N = {sizes}); {cause}", name)
        yield remedy
    if curve.smaller_sizes and not curve.larger_sizes:
        yield Aside(about(name, "the smallest size stores most, so a smaller one may store more"))
    if further := curve.smaller_sizes + curve.larger_sizes:
        yield Need("range", every_size, {"size": further})
    if (top.shape == "undecided" and top.change.reason != "level") or math.isnan(top.low):
        points = [*top.rivals, top.before] if top.before else top.rivals
        yield Need("seeds", tuple((key, point.size) for point in points))


def _more_budget(curve: StorageCurve) -> Changes:
    """Returns the settings that give a configuration ten times its budget."""
    settings = curve.job.settings
    return {key: 10 * settings[key] for key in BUDGET_SETTINGS if settings[key]}
