"""The sweet-spot study's own rows of `sweet_spot.csv` and `train_speedup.csv`."""

import math

import pandas as pd

from memlab.analysis.comparison import Sample
from memlab.analysis.undecided import Advice, advise_sweet_spot
from memlab.answers.tables import Configuration, Row, table_of
from memlab.next_step.changes import lower_rate, only_diverged
from memlab.store.trial import Manifest
from memlab.studies.sweet_spot.look import Look
from memlab.studies.sweet_spot.search import Progress, critical_size
from memlab.studies.sweet_spot.study import MOST_TRIALS

_SIZES = ("critical_size", "sweet_spot", "least_crossed", "from_size", "to_size")


def verdict_tables(
    progress: Progress, level: float, configuration: Configuration
) -> dict[str, pd.DataFrame]:
    """A row each, for the level that was the question, as of the search's latest look."""
    look, manifest = progress.look, configuration.manifest
    middle, low, high = critical_size(progress.val)
    spot = {
        "critical_size": None if math.isnan(middle) else round(middle),
        "critical_size_low": low,
        "critical_size_high": high,
        **_sweet_spot(look),
        "trials": len(progress.trials) - len(progress.missing),
        "trials_needed": progress.needed,
        "reason": None,
        "next": None,
    }
    if spot["verdict"] == "undecided" and not progress.missing:
        spot["reason"], spot["next"] = _advice(progress, configuration)
    elif progress.needed:  # only the further claims are open
        spot["next"] = _more_trials(progress, manifest)
    rows = {"sweet_spot": spot, "train_speedup": _speedup(look)}
    return {
        name: table_of(
            [{"level": level, **row, "unfinished": len(progress.missing), "question": True}],
            counts=[*_SIZES, "trials_needed"],
        )
        for name, row in rows.items()
    }


def _sweet_spot(look: Look | None) -> Row:
    slowdown, low, high = look.slowdown_interval() if look else (math.nan,) * 3
    above = look.val.ratio(look.edge, look.fastest) if look else math.nan
    return {
        "sweet_spot": look and look.fastest,
        "slowdown": slowdown,
        "slowdown_low": low,
        "slowdown_high": high,
        "p_value": look.p_value if look else math.nan,
        "verdict": look.verdict if look else "undecided",
        "sizes_crossed": len(look.val.reached) if look else 0,
        "least_crossed": look and look.edge,
        "above_ratio": above,
        "above_p_value": look.above_p_value if look else math.nan,
        "above_verdict": look.above_verdict if look else "undecided",
    }


def _speedup(look: Look | None) -> Row:
    pair = look.speedup.strongest if look else None
    ratio = look.train.ratio(*pair) if look and pair else math.nan
    return {
        "from_size": pair and pair[0],
        "to_size": pair and pair[1],
        "ratio": ratio if math.isfinite(ratio) else math.nan,
        "p_value": look.speedup_p_value if look else math.nan,
        "verdict": look.speedup_verdict if look else "undecided",
    }


def _advice(progress: Progress, configuration: Configuration) -> tuple[str, str | None]:
    """Why a search ended undecided, and the settings with which to run it next."""
    manifest, look = configuration.manifest, progress.look
    settings = manifest.settings
    further = f"protocol.max_updates={2 * settings['protocol.max_updates']}"
    if only_diverged(configuration):
        further = f"protocol.lr={lower_rate(settings['protocol.lr'])}"
    if look is None:
        return (
            ("seeds", _more_trials(progress, manifest))
            if progress.needed
            else ("censored", further)
        )
    advice = _diagnose(look, settings["protocol.eval_every"])
    if advice.reason == "level":
        return "level", None
    if advice.reason == "coarse":
        return "coarse", f"protocol.eval_every={advice.step}"
    if advice.reason == "censored" or not progress.needed:
        return "censored", further
    if advice.reason == "range" and look.edge == settings["study.min_size"] > 1:
        return (
            "range",
            f"study.min_size={max(look.edge // 10, 1)} {_more_trials(progress, manifest)}",
        )
    return "seeds", _more_trials(progress, manifest)


def _diagnose(look: Look, step: int) -> Advice:
    runs = [
        (*run, seed, size) for size in look.span for seed, run in enumerate(look.val.runs[size])
    ]
    updates, censored, seeds, sizes = zip(*runs, strict=True)
    return advise_sweet_spot(Sample.of(updates, censored, seeds, sizes, step))


def _more_trials(progress: Progress, manifest: Manifest) -> str:
    """Enough for more than one round, since the search stops as soon as it can."""
    wanted = max(progress.needed or 0, 2 * manifest.settings["study.max_trials"])
    return f"study.max_trials={min(wanted, MOST_TRIALS)}"
