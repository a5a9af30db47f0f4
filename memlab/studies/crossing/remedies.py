"""What would help where crossings decide nothing: more budget, finer steps or more sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from memlab.answers.statements import Changes
from memlab.answers.tables import Tables

FEWEST_FOR_A_TREND = 4  # evaluations; fewer cannot show that a run has stalled
RISING = 0.02  # an accuracy that gained less in the second half of training has stalled
FALLING = 0.95  # and so has a loss that kept more than this share


@dataclass(frozen=True)
class Ending:
    """Where the runs at one size stood when they ended, on average."""

    train: float  # the accuracy; NaN if it was not measured
    val: float
    rising: bool  # whether more budget could plausibly get them further
    learned: bool  # whether validation rose at all since the first evaluation


def ending_at(curves: pd.DataFrame, level: float) -> Ending:
    """Says where the runs at one size ended, from their rows of `curves`.

    They count as rising if their last quarter is better than their second. Until the training set
    is fitted to `level`, progress on it counts too, since validation may yet follow.
    """
    progress = curves["updates"] / curves.groupby("seed")["updates"].transform("max")
    measures = curves.reindex(columns=["train", "val", "loss"]).astype(float)
    by_seed = measures.groupby(curves["seed"])
    first = by_seed.first().mean()
    last = by_seed.last().mean()
    early = measures[progress.between(0.25, 0.5)].mean().fillna(first)
    late = measures[progress > 0.75].mean()

    is_unfitted = last["train"] < level
    loss_has_stalled = late["loss"] > FALLING * early["loss"]
    is_fitting = late["train"] > early["train"] + RISING or not loss_has_stalled
    is_rising = (
        late["val"] > early["val"] + RISING
        or (is_unfitted and is_fitting)
        or by_seed.size().max() < FEWEST_FOR_A_TREND
    )
    has_learned = late["val"] > first["val"] + 2 * RISING
    return Ending(last["train"], last["val"], bool(is_rising), bool(has_learned))


def budget_remedy(results: Tables, key: str, level: float) -> Changes:
    """Returns the change that would let a configuration's censored runs reach a level.

    That is a lower learning rate if they diverged, twice the budget if any crossed or were still
    improving, and otherwise nothing.
    """
    settings = results.settings.loc[key]
    configuration = results.configurations.get(key)  # another trainer's logs have none
    outcomes = {trial.outcome for trial in configuration.trials} if configuration else set()
    if "diverged" in outcomes and "budget" not in outcomes:
        learning_rate = settings["protocol.lr"]
        if pd.isna(learning_rate):
            return {}
        return {"protocol.lr": float(f"{learning_rate / 3:.1g}")}

    curves = results.measured["curves"]
    curves = curves[curves["configuration"] == key]
    endings = (ending_at(at_size, level) for _, at_size in curves.groupby("size"))
    if (curves["val"] >= level).any() or any(ending.rising for ending in endings):
        budget = settings["protocol.max_updates"] if configuration else curves["updates"].max()
        return {"protocol.max_updates": 2 * int(budget)}
    return {}


def step_remedy(time: float) -> Changes:
    """Returns the round `protocol.eval_every` that measures a time to about a fiftieth of it."""
    wanted = max(time / 50, 1)
    unit = 10 ** int(math.log10(wanted))
    steps = [step for step in (unit, 2 * unit, 5 * unit) if step <= wanted]
    return {"protocol.eval_every": max(steps)}


def range_remedy(sizes: Sequence[float], smaller: bool) -> Changes:
    """Returns two further sizes for a grid: below its least if `smaller`, or above its greatest."""
    further = [min(sizes) / 4, min(sizes) / 2] if smaller else [2 * max(sizes), 4 * max(sizes)]
    if max(sizes) <= 1:  # a log's sizes may be fractions of a dataset
        return {"size": {min(size, 1) for size in further}}
    return {"size": {max(round(size), 1) for size in further}}
