"""The tables and sentences of a bits study: the most that a model stores, and if that is its limit.

It also says how much of that survives rounding the weights, and how well the loss gives away which
examples were trained on.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from memlab.analysis.effects import Sample, mean_interval
from memlab.analysis.plateau import APART, WHOLE, Point, Top, find_top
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
from memlab.answers.information import bits_raw, bits_stored, final_scores, new_bits, only_guesses
from memlab.answers.labels import labels
from memlab.answers.measured import Measured
from memlab.answers.overview import Overview
from memlab.answers.pairs import superseded
from memlab.answers.statements import (
    Aside,
    Caution,
    Changes,
    Display,
    Need,
    Panel,
    Statement,
    display_columns,
)
from memlab.answers.tables import (
    BUDGET_SETTINGS,
    Configuration,
    Row,
    Tables,
    curve_table,
    peak_columns,
    table_of,
)
from memlab.errors import counted
from memlab.measure import Measure
from memlab.store.trial import Manifest, Trial

PEAK_BITS = Measure("peak_bits", "ratio", "higher", "bits a parameter")
SHORT_BUDGET = 200  # updates, within which no learning rate stores much
MOST_NAMED = 3  # configurations in one sentence
ENDINGS = {
    "plateau": "has reached a plateau",
    "rising": "still rises",
    "falling": "falls again",
    "undecided": "may or may not have levelled off",
    "unknown": "needs more sizes",
    "empty": "stays at nothing",
}


# Tables


def tables(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    """One configuration's `bits_by_size` and `curves`, and its row of `bits`, about the peak."""
    if not (trials := configuration.trials):
        return
    yield "bits_by_size", table_of(_size_rows(configuration), counts=["weight_bits"])
    yield "curves", curve_table(trials)
    if not _is_calibrated(configuration):
        return
    top, parameters = _top(configuration), trials[0].parameters
    below, above = _sizes_to_add(configuration, top)
    is_bound = bool(below or above or top.is_bound)
    row = peak_columns(top.point.size, top.point.mean, parameters, is_bound) | {
        "peak_bits_per_parameter_low": top.low / parameters,
        "peak_bits_per_parameter_high": top.high / parameters,
        "shape": _shape(configuration, top),
        "peak_bits_raw": max(_raw(configuration, own) for own in _by_size(configuration).values()),
    }
    yield "bits", pd.DataFrame([row])


def tracked(configuration: Configuration) -> Row:
    """Each finished trial's main results, for the logger."""
    return {
        f"size_{trial.spec.size}/seed_{trial.spec.seed}/{name}": value
        for trial in configuration.trials
        for name, value in (
            ("bits_per_parameter", _held(configuration.manifest, trial) / trial.parameters),
            ("membership_auc", trial.final.get("membership_auc")),
        )
    }


def _is_calibrated(configuration: Configuration) -> bool:
    """False for trials that were stored with only their raw bits."""
    trials = configuration.trials
    return bool(trials) and all(trial.is_calibrated for trial in trials)


def _raw(configuration: Configuration, trials: list[Trial], bits: int | None = None) -> float:
    return _mean(bits_raw(configuration.manifest, trial, bits) for trial in trials)


def _held(manifest: Manifest, trial: Trial, weight_bits: int | None = None) -> float:
    bits = bits_stored(manifest, trial, weight_bits)
    return math.nan if bits is None else bits


def _by_size(configuration: Configuration) -> dict[int, list[Trial]]:
    groups = defaultdict(list)
    for trial in sorted(configuration.trials, key=lambda trial: trial.spec.size):
        groups[trial.spec.size].append(trial)
    return groups


def _point(manifest: Manifest, trials: Sequence[Trial], weight_bits: int | None = None) -> Point:
    size, bits = trials[0].spec.size, np.array([_held(manifest, t, weight_bits) for t in trials])
    whole = _mean(new_bits(manifest, size, trial.final) for trial in trials)
    return Point(size, 0 if math.isnan(whole) else whole, bits, [t.spec.seed for t in trials])


def _top(configuration: Configuration) -> Top:
    points = [_point(configuration.manifest, own) for own in _by_size(configuration).values()]
    return find_top(points, configuration.is_sequential)


def _shape(configuration: Configuration, top: Top) -> str:
    empty = all(only_guesses(configuration.manifest, trial) for trial in configuration.trials)
    return "empty" if empty else top.shape


def _size_rows(configuration: Configuration) -> Iterator[Row]:
    for trials in _by_size(configuration).values():
        yield _size_row(configuration, trials, None)
        for bits in sorted({int(b) for t in trials for b in t.final.get("quantized", ())})[::-1]:
            scored = [t for t in trials if t.outcome == "diverged" or final_scores(t, bits)]
            yield _size_row(configuration, scored, bits)


def _size_row(configuration: Configuration, trials: list[Trial], weight_bits: int | None) -> Row:
    """The means over the seeds at one size, as trained or with rounded weights."""
    manifest, anytime, first = configuration.manifest, configuration.is_sequential, trials[0]
    point, trained = _point(manifest, trials, weight_bits), _point(manifest, trials).bits
    low = high = math.nan
    if len(trials) > 1 and not math.isnan(point.mean):
        low, high = point.limits(1, anytime)
    kept = point.bits[trained > 0] / trained[trained > 0] if weight_bits else np.empty(0)
    kept_low = kept_high = math.nan
    if kept.size:
        sample = Sample.of(kept, False, range(kept.size), 1 / trained.mean(), signed=True)
        kept_low, kept_high = mean_interval(sample, 1, anytime)
    scores = [final_scores(trial, weight_bits) for trial in trials]
    return {
        "size": point.size,
        "weight_bits": weight_bits,
        "seeds": len(trials),
        "entropy": point.entropy,
        "bits_stored": point.mean,
        "bits_per_parameter": point.mean / first.parameters,
        "bits_per_parameter_low": low / first.parameters,
        "bits_per_parameter_high": high / first.parameters,
        "share_kept": _mean(kept),
        "share_kept_low": max(kept_low, 0),
        "share_kept_high": kept_high,
        "exact_match": _mean(own.get("exact_match", 0) for own in scores),
        "membership_auc": _mean(own.get("membership_auc") for own in scores),
        "epochs": max(trial.last("epochs") for trial in trials),
        "parameters": first.parameters,
        "protocol.lr": first.spec.protocol["lr"],
        "bits_raw": _raw(configuration, trials, weight_bits),
    }


def _mean(values: Iterable[float | None]) -> float:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else math.nan


def _sizes_to_add(configuration: Configuration, top: Top) -> tuple[list[int], list[int]]:
    """The smaller and the larger sizes at which the model might store more than at any tried."""
    sizes, point = [*_by_size(configuration)], top.point
    # A smaller size can store more only if its data hold more bits than the peak.
    smaller = point.size == sizes[0] > 1 and point.entropy / APART > point.mean
    larger = top.shape in ("rising", "unknown")
    return [max(sizes[0] // n, 1) for n in (4, 2) if smaller], [
        sizes[-1] * n for n in (2, 4) if larger
    ]


def _more_budget(configuration: Configuration) -> Changes:
    settings = configuration.manifest.settings
    return {key: 10 * settings[key] for key in BUDGET_SETTINGS if settings[key]}


def _most_possible(configuration: Configuration) -> float:
    """The bits in the largest set."""
    return (
        _point(configuration.manifest, [*_by_size(configuration).values()][-1]).entropy or math.inf
    )


def measures(results: Tables) -> Iterator[Measured]:
    """Each configuration's bits at its own best size, which is where they are compared."""
    for key, own in results.configurations.items():
        if _is_calibrated(own):
            top = _top(own)
            yield Measured(
                key, PEAK_BITS, {None: top.sample},
                remedies={"level": _more_budget(own)}, sizes=[point.size for point in top.rivals],
                scale=1 / own.trials[0].parameters, ceilings={None: _most_possible(own)},
            )  # fmt: skip


def panels(results: Tables) -> Iterator[Panel]:
    for run in sorted({t.run for each in results.configurations.values() for t in each.traces}):
        series = f"size_{run.size}/seed_{run.seed}"
        title = f"Raw bits per parameter, N = {run.size}, seed {run.seed}"
        yield Panel("Bits", title, f"{series}/updates", (f"{series}/bits_raw_per_parameter",))


# Sentences


def describe(results: Tables) -> Iterator[Statement]:
    """Says the most stored and how the curve ends, then what rounding and the loss show."""
    if "bits_by_size" not in results.measured:
        return
    yield from _uncalibrated(results)
    if not (own := {key: c for key, c in results.configurations.items() if _is_calibrated(c)}):
        return
    tops, names = {key: _top(each) for key, each in own.items()}, labels(results.settings)
    peaks = results.measured["bits"].set_index("configuration").loc[list(own)]
    rows = results.measured["bits_by_size"].query("configuration in @own")
    rows = rows.assign(sizes=rows["size"].nunique())
    at_peak = rows[rows["size"] == rows["configuration"].map(peaks["peak_size"])]

    best = next(peaks.nlargest(1, "peak_bits_per_parameter").itertuples())
    if (peaks["shape"] == "empty").all():
        yield ("Next to nothing is stored: every trial ended hardly better than guessing.")
    elif all(_knew_it_all(each) for each in own.values()):
        yield "Nothing new is stored, because the model knew the answers already."
        return
    elif len(own) == 1:
        limit = "at least" if tops[best.Index].is_bound else "up to"
        opening = about(names[best.Index], f"the model stores {limit} {_amount(best)}")
        yield f"{opening} {_ending(own[best.Index], tops[best.Index])}"
    elif not Overview(results, [*measures(results)]).is_tuned:  # or the best is named already
        most = f"The most stored is {_amount(best)}, with {names[best.Index]}."
        yield most if rows["size"].nunique() == 1 else f"{most} {_endings(peaks['shape'], names)}"
    if len(own) > 1 and rows["size"].nunique() > 1 and any(t.is_bound for t in tops.values()):
        yield "The top of a curve that may still rise is only a lower bound on the model's limit."
    yield from _rounding(at_peak)
    yield from _membership(rows[rows["weight_bits"].isna()])

    for key, each in own.items():
        yield from _open_questions(key, each, tops[key], names[key])
    yield _by_size_table(rows) if len(own) == 1 else _by_model_table(peaks, at_peak, names)


def _uncalibrated(results: Tables) -> Iterator[Statement]:
    """Gives the raw bits of trials that have no others, unless they have been trained again."""
    outdone, names = superseded(results), labels(results.settings)
    for key, own in results.configurations.items():
        if own.trials and not _is_calibrated(own) and key not in outdone:
            raw = max(_raw(own, trials) for trials in _by_size(own).values())
            amount = f"{factor(max(raw, 0) / own.trials[0].parameters)} bits a parameter"
            clause = f"the stored trials give only raw bits, which may be far too few: {amount}"
            yield about(names[key], clause if raw == raw else "the stored trials give no bits")
            yield Need("calibration", ((key, None),))


def _knew_it_all(configuration: Configuration) -> bool:
    return all(t.final.get("base", {}).get("known") == 1 for t in configuration.trials)


def _amount(peak: Any) -> str:
    low, high = peak.peak_bits_per_parameter_low, peak.peak_bits_per_parameter_high
    known = "one seed" if math.isnan(low) else f"95% interval {limits(low, high, factor)}"
    bits = f"{factor(peak.peak_bits_per_parameter)} bits a parameter ({known})"
    return f"{bits}, at {counted(peak.peak_size, 'example')}"


def _ending(configuration: Configuration, top: Top) -> str:
    """Says whether one configuration's curve still rises, is level or falls, with the evidence."""
    last = configuration.trials[-1]
    if top.shape == "unknown":
        return "It takes more sizes to tell whether that is its limit."
    if top.shape == "rising" and top.point.mean >= WHOLE * top.point.entropy:
        return "That is nearly all of the data, so the model's limit lies further on."
    assert top.before
    change, evidence = top.change, f"{last.spec.size:,} examples give"
    if math.isnan(change.ratio):
        evidence += f" {'nothing' if top.before.mean else 'the first bits'}"
    else:
        known = f" ({ratio_limits(change.ratio_low, change.ratio_high)})" * change.has_limits
        evidence += f" {factor(change.ratio)} times the bits of {top.before.size:,}{known}"
    opening = {
        "plateau": "That is a plateau, at this training budget",
        "rising": "The curve still rises, so that is not its limit",
        "falling": "Beyond that the curve falls",
        "undecided": "Whether that is a plateau is undecided",
    }
    text = f"{opening[top.shape]}: {evidence}."
    if top.shape == "falling" and (updates := last.spec.protocol["max_updates"]):
        seen = f"each example is seen {factor(last.last('epochs'))} times"
        text += f" The budget of {updates:,} updates is then spread thin: {seen}."
    return text


def _endings(shapes: pd.Series, names: pd.Series) -> str:
    """How the curves of several configurations end."""
    if shapes.nunique() == 1:
        return f"At the largest sizes, each curve {ENDINGS[shapes.iloc[0]]}."
    parts = [
        f"{ENDINGS[shape]} for {listed([*names[keys]])}"
        if len(shapes) <= MOST_NAMED
        else f"{ENDINGS[shape]} in {len(keys)} of {len(shapes)} cases"
        for shape in ENDINGS
        if len(keys := shapes.index[shapes == shape])
    ]
    return f"At the largest sizes, the curve {'; it '.join(parts)}."


def _rounding(at_peak: pd.DataFrame) -> Iterator[Aside]:
    shares = at_peak.dropna(subset="share_kept").groupby("weight_bits")["share_kept"]
    if kept := [(bits, span(own, percent)) for bits, own in shares][::-1]:
        parts = ["Rounded to {} bits, the weights keep {} of what is stored".format(*kept[0])]
        parts += [f"to {bits} bits, {share}" for bits, share in kept[1:]]
        yield Aside(f"{'; '.join(parts)}.")


def _membership(trained: pd.DataFrame) -> Iterator[Aside]:
    if (known := trained.dropna(subset="membership_auc")).empty:
        return
    curves, parts = known.groupby("configuration", sort=False), []
    for ends, word in (curves.head(1), "smallest"), (curves.tail(1), "largest"):
        sizes = ends["size"].unique()
        where = counted(sizes[0], "example") if len(sizes) == 1 else f"the {word} size"
        parts.append(f"{span(ends['membership_auc'], '{:.2f}'.format)} at {where}")
    auc = f"an AUC of {listed([*dict.fromkeys(parts)])} (0.5 is chance)"
    auc += ", depending on the settings" * (" to " in auc)
    yield Aside(f"The loss tells training examples from fresh ones with {auc}.")


def _open_questions(key: str, own: Configuration, top: Top, name: str) -> Iterator[Statement]:
    """Warns of what may have lowered the bits, and asks for more budget, sizes or seeds."""
    everywhere = tuple((key, size) for size in _by_size(own))
    searched = own.manifest.settings["protocol.lr_search"]  # then the rate is not to blame
    remedy = Need("level", everywhere, _more_budget(own))
    if not (searched or own.trials[0].budget < SHORT_BUDGET):
        remedy = Need("rates", everywhere, {"protocol.lr": "null"})
    if _shape(own, top) == "empty":
        yield remedy
        return
    lost = [t for t in own.trials if t.outcome != "diverged" and only_guesses(own.manifest, t)]
    if lost:
        sizes = listed([number(size) for size in dict.fromkeys(t.spec.size for t in lost)])
        ended = f"{counted(len(lost), 'trial')} ended hardly better than guessing (N = {sizes})"
        cause = (
            "the budget is too small" if remedy.reason == "level" else "the rate may not suit them"
        )
        yield Caution(f"{ended}; {cause}", name)
        yield remedy
    below, above = _sizes_to_add(own, top)
    if below and not above:
        yield Aside(about(name, "the smallest size stores most, so a smaller one may store more"))
    if below or above:
        yield Need("range", everywhere, {"size": below + above})
    if (top.shape == "undecided" and top.change.reason != "level") or math.isnan(top.low):
        points = [*top.rivals, *filter(None, [top.before])]
        yield Need("seeds", tuple((key, point.size) for point in points))


def _kept_columns(rows: pd.DataFrame, by: str, order: Iterable[Any]) -> dict[str, list[str]]:
    shares = [*rows.set_index(by).groupby("weight_bits")["share_kept"]][::-1]
    return {f"kept at {bits} bits": [percent(own.get(i)) for i in order] for bits, own in shares}


def _by_size_table(rows: pd.DataFrame) -> Display:
    trained = rows[rows["weight_bits"].isna()]
    lows, highs = trained["bits_per_parameter_low"], trained["bits_per_parameter_high"]
    columns = {
        "examples": map(number, trained["size"]),
        "bits/param in the data": map(factor, trained["entropy"] / trained["parameters"]),
        "stored bits/param": map(factor, trained["bits_per_parameter"]),
        "95% interval": [limits(low, high, factor) for low, high in zip(lows, highs, strict=True)],
        "recalled": map(percent, trained["exact_match"]),
        "AUC": [number(auc, 2) for auc in trained["membership_auc"]],
        **_kept_columns(rows, "size", trained["size"]),
    }
    title = f"What a model of {trained['parameters'].iloc[0]:,} parameters stores at each size"
    return display_columns(title, columns)


def _by_model_table(peaks: pd.DataFrame, at_peak: pd.DataFrame, names: pd.Series) -> Display:
    lows, highs = peaks["peak_bits_per_parameter_low"], peaks["peak_bits_per_parameter_high"]
    columns = {
        "": names[peaks.index],
        "params": map(number, peaks["parameters"]),
        "at examples": map(number, peaks["peak_size"]),
        "bits/param": map(factor, peaks["peak_bits_per_parameter"]),
        "95% interval": [limits(low, high, factor) for low, high in zip(lows, highs, strict=True)],
        "with more data": peaks["shape"].replace("unknown", "-")
        if at_peak["sizes"].max() > 1
        else "-" * len(peaks),
        **_kept_columns(at_peak, "configuration", peaks.index),
    }
    return display_columns("The most that each model stores", columns)
