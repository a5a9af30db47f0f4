"""The tables and sentences of a capacity study: N50 with its interval, and its scaling law."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import pandas as pd

from memlab.analysis.capacity import Capacity, estimate
from memlab.analysis.effects import ALPHA, Estimate, pair
from memlab.answers.formatting import about, factor, interval, listed, number, ratio_limits
from memlab.answers.labels import (
    distinguishing,
    labels,
)
from memlab.answers.measured import Measured
from memlab.answers.statements import Aside, Caution, Display, Need, Statement, display_columns
from memlab.answers.tables import Configuration, Row, Tables, table_of
from memlab.errors import counted
from memlab.measure import Measure
from memlab.store.trial import Trial, digest
from memlab.studies.capacity.cover import against_theorem, cover_table
from memlab.studies.fitting.answer import (
    bounded,
    by_model,
    chosen_rate,
    diagnose,
    extremes,
    in_bits,
    more_room,
    per_parameter,
    probe_curves,
    probe_panels,
    recipe_limits,
    tracked_model,
)

N50 = Measure("n50", "count", "higher", "examples fitted half of the time")
UNKNOWN = {
    "seeds": "there are too few trials",
    "level": "not even the smallest size was fitted",
    "range": "the model fits even study.max_size",
}
LEAST_MODELS = 3  # for a scaling law
# Configurations that differ in these alone lie on one line.
WIDTHS = ("model.hidden_size", "model.d_ff", "model.budget", "model.depth", "model.lora.rank")
FOLLOW_DEPTH = ("model.num_layers", "model.num_heads")  # unless they are given
WIDE_RANGE = 1.5  # models whose parameters span this factor were probably meant to give a law


def tables(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    """`capacity`, with one row that pools the trials of every seed."""
    yield "capacity", pd.DataFrame([capacity_row(configuration)])
    yield from probe_curves(configuration)
    yield from cover_table(configuration)


def joint_tables(results: Tables) -> Iterator[tuple[str, pd.DataFrame]]:
    yield "scaling", table_of(scaling_rows(results))


panels = probe_panels


def tracked(configuration: Configuration) -> Row:
    """The job's summary for the logger: its model and, once every run is finished, N50."""
    row = capacity_row(configuration)
    found = {} if row["unfinished"] else {f.name: row[f.name] for f in fields(Capacity)}
    return tracked_model(configuration) | found


def capacity_row(configuration: Configuration) -> Row:
    trials, doubled = configuration.trials, configuration.doubled
    found = estimate(*_outcomes(trials))
    repeat = dict.fromkeys(("n50_doubled", "doubling", "doubling_low", "doubling_high"))
    gain, limits, known = None, "", None
    if doubled:
        again = _estimate(doubled)
        gain = pair(_estimate(trials), again, anytime=configuration.is_sequential)
        repeat = dict(
            zip(repeat, (again.value, gain.ratio, gain.ratio_low, gain.ratio_high), strict=True)
        )
        if not math.isnan(gain.ratio):
            known, limits = (
                gain.ratio,
                f" (95% interval {ratio_limits(gain.ratio_low, gain.ratio_high)})",
            )
    failed = [trial for trial in trials if not trial.fitted]
    edge = max(found.n50_high, min((trial.spec.size for trial in failed), default=0))
    return {
        **asdict(found),
        "trials": len(trials),
        **per_parameter(configuration, trials, found.n50),
        **repeat,
        **diagnose(trials, [trial for trial in failed if trial.spec.size <= edge], known, limits),
        "unfinished": sum(bool(trace.missing) for trace in configuration.traces),
        **chosen_rate(configuration),
        "reason": _obstacle(found, trials),
        "doubling_verdict": gain and gain.verdict,
        "doubling_reason": gain and gain.reason,
    }


def _outcomes(trials: Sequence[Trial]) -> tuple[list[int], list[bool]]:
    return [trial.spec.size for trial in trials], [trial.fitted for trial in trials]


def _estimate(trials: Sequence[Trial]) -> Estimate:
    found = estimate(*_outcomes(trials))
    return Estimate(found.n50, found.n50_low, found.n50_high, len(trials))


def _obstacle(found: Capacity, trials: Sequence[Trial]) -> str | None:
    """Why N50 lacks one of its limits; None if it has both."""
    if found.n50_low > 0 and found.n50 <= found.n50_high < math.inf:
        return None
    if not trials:
        return "seeds"
    if not any(trial.fitted for trial in trials):
        return "level"
    largest = max(trial.spec.size for trial in trials)
    fits = np.mean([trial.fitted for trial in trials if trial.spec.size == largest])
    return "range" if found.n50_high == math.inf and fits > 0.5 else "seeds"


def measures(results: Tables) -> Iterator[Measured]:
    for key, own in results.configurations.items():
        if own.trials:
            yield Measured(key, N50, {None: _estimate(own.trials)}, remedies=more_room(own))


def describe(results: Tables) -> Iterator[Statement]:
    """N50 with its interval, what may have set it, and each scaling law."""
    capacity = results.measured["capacity"]
    yield from extremes(results, capacity, "n50", _fitted)
    yield from against_theorem(results)
    yield _table(capacity, results)

    started, names = capacity.query("trials > 0"), labels(results.settings)
    for reason, keys in started.groupby("reason")["configuration"]:
        yield about(listed(names[keys].tolist()), f"N50 is not known, because {UNKNOWN[reason]}")
        for key in keys:
            changes = more_room(results.configurations[key]).get(reason, {})
            yield Need(reason, ((key, None),), changes, paired=False)
    if len(capacity) == 1 and pd.notna((row := next(capacity.itertuples())).doubling):
        claim = {"higher": "fits more", "lower": "fits less", "same": "fits no more to speak of"}
        said = f"Twice the budget {claim.get(row.doubling_verdict, 'may or may not fit more')}"
        limits = ratio_limits(row.doubling_low, row.doubling_high)
        yield f"{said}: {factor(row.doubling)} times the examples (95% interval {limits})."
        if row.doubling_reason == "seeds":
            yield Need("seeds", ((row.configuration, None),), paired=False)

    causes = Counter(cause for text in started["set_by"] for cause in text.split())
    if "cover" not in results.measured:  # which shows what any other training could fit
        yield from recipe_limits(results, causes, len(started))
    yield from _laws(results)


def _fitted(row: Any) -> str:
    bits = in_bits(row.bits_per_parameter)
    limits = interval(row.n50_low, row.n50_high, 1)
    return f"the model fits {row.n50:,.1f} examples half of the time (95% interval {limits}){bits}"


def _table(capacity: pd.DataFrame, results: Tables) -> Display:
    rows, bits = list(capacity.itertuples()), results.measured.get("bits")
    peaks = {
        row.configuration: bounded(row.peak_bits_per_parameter, 2, row.lower_bound)
        for row in ([] if bits is None else bits.itertuples())
    }
    columns = {
        "trials": capacity["trials"],
        "N50": [number(r.n50, 1) for r in rows],
        "95% interval": [interval(r.n50_low, r.n50_high, 1) for r in rows],
        "bits/param": [number(r.bits_per_parameter, 2) for r in rows],
        "peak bits/param": [peaks.get(r.configuration, "-") for r in rows],
        "gain at 2x training": [
            "-"
            if pd.isna(r.doubling)
            else f"{factor(r.doubling)} ({ratio_limits(r.doubling_low, r.doubling_high)})"
            for r in rows
        ],
    }
    return by_model(
        "N50: the examples that are fitted half of the time", capacity, results.settings, columns
    )


# Scaling laws


def _laws(results: Tables) -> Iterator[Statement]:
    if (scaling := results.measured.get("scaling")) is None:
        counts = results.measured["capacity"].query("unfinished == 0")["parameters"].dropna()
        wide = counts.nunique() >= LEAST_MODELS and counts.max() >= WIDE_RANGE * counts.min()
        if wide and any(key.startswith("model") for key in distinguishing(results.settings)):
            yield Caution(
                "There is no scaling law, which takes three models that differ only in width "
                "or only in model.depth. These differ in "
                f"{', '.join(distinguishing(results.settings))}."
            )
        return
    names = law_labels(scaling, results.settings)
    for law in scaling[scaling["measure"] == "n50"].itertuples():
        label = names[law.configuration]
        if pd.isna(law.exponent):
            lack = f"it takes three models whose N50 has both limits, and there are {law.models}"
            yield Caution(f"there is no scaling law: {lack}", label)
        elif law.p_value < ALPHA:
            test = f"χ² = {law.chi_square:.0f} on {counted(law.models - 2, 'degree')} of freedom"
            yield Aside(about(label, f"no power law fits N50 against the parameters ({test})"))
        else:
            limits = interval(law.exponent_low, law.exponent_high, 2)
            power = f"the power {law.exponent:.2f} (95% interval {limits})"
            yield Aside(about(label, f"N50 grows as the parameters to {power}"))
    laws = list(scaling.itertuples())
    yield display_columns(
        "Scaling: measure = coefficient x parameters ^ exponent",
        {
            "": [names[r.configuration] or "-" for r in laws],
            "measure": scaling["measure"],
            "models": scaling["models"],
            "coefficient": [
                "-" if pd.isna(r.coefficient) else f"{r.coefficient:.3g}" for r in laws
            ],
            "exponent": [number(r.exponent, 2) for r in laws],
            "95% interval": [interval(r.exponent_low, r.exponent_high, 2) for r in laws],
            "fits": [
                "-" if pd.isna(r.p_value) else "no" if r.p_value < ALPHA else "yes" for r in laws
            ],
        },
    )


def scaling_rows(results: Tables) -> Iterator[Row]:
    """A power law for each family of three or more finished models."""
    from memlab.analysis.scaling import fit_power_law  # SciPy's optimizers are slow to import

    bits, configurations = results.measured.get("bits"), results.configurations
    done = results.measured["capacity"].query("unfinished == 0").set_index("configuration")
    for _, members in results.settings.loc[done.index].groupby(families(results), sort=False):
        points = done.loc[members.index].sort_values("trials", ascending=False, kind="stable")
        # A model named once by its budget and once by its width has one set of trials.
        points = points[
            ~points.index.map(lambda c: digest(configurations[c].manifest.recipe, 20)).duplicated()
        ]
        if points["parameters"].nunique() < LEAST_MODELS:
            continue
        # What varies along the line is left blank, not taken from its first member.
        about = {c: None for c in members if members[c].nunique(dropna=False) > 1}
        about["configuration"] = points["parameters"].idxmin()
        usable = points[(points["n50"] > 0) & (points["n50_low"] > 0) & (points["n50_high"] < 1e18)]
        laws = {"n50": usable[["parameters", "n50", "n50_low", "n50_high"]]}
        if bits is not None:
            peaks = bits[bits["configuration"].isin(points.index) & ~bits["lower_bound"]]
            laws["peak_bits"] = peaks[["parameters", "peak_bits"]]
        for measure, table in laws.items():
            law = fit_power_law(*table.astype(float).to_numpy().T)
            yield {"measure": measure, "models": len(table), **asdict(law), **about}


def families(results: Tables) -> pd.Series:
    """Groups the configurations that share a scaling law, by giving them equal labels.

    A family's models differ only in width. Models that are in none may still form one over
    `model.depth`, which also sets their layers and heads.
    """

    def family(row: pd.Series, by_depth: bool) -> str:
        recipe, depth = results.configurations[row.name].manifest.recipe, row.get("model.depth")
        row = row.dropna().drop(["sweep", *WIDTHS], errors="ignore")
        # Any whole number may widen a model that memlab did not define.
        own = "model." if "model._target_" in row else "model.config."
        free = [key for key, value in row.items() if key.startswith(own) and type(value) is int]
        if by_depth and pd.notna(depth):
            free += [key for key in FOLLOW_DEPTH if row.get(key) == depth]
        return repr([row.drop(free, errors="ignore").to_dict(), list(_code_versions(recipe))])

    settings = results.settings.astype(object)
    by_width, by_depth = (
        pd.Series([family(row, deep) for _, row in settings.iterrows()], settings.index)
        for deep in (False, True)
    )
    if "model.depth" not in settings:
        return by_width
    alone = by_width.map(by_width.value_counts()) == 1
    return by_width.mask(alone, "by depth: " + by_depth)


def law_labels(scaling: pd.DataFrame, settings: pd.DataFrame) -> pd.Series:
    """A label for each law, by the configuration that stands for it."""
    own = settings.loc[scaling["configuration"].unique()]
    return labels(own.drop(columns=list(WIDTHS), errors="ignore"))


def _code_versions(recipe: Mapping[str, Any]) -> Iterator[Any]:
    for key, value in recipe.items():
        if key in ("revision", "source"):
            yield value
        elif isinstance(value, dict) and key != "arguments":
            yield from _code_versions(value)
