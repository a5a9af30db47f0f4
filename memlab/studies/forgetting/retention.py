"""Reads from one run's curve how much of the old set was kept, and for how long."""

import math
from collections.abc import Sequence

from memlab.answers.information import new_bits
from memlab.answers.tables import Row
from memlab.measure import AtLeast, Measure, Scores
from memlab.store.trial import Manifest, Trial

GONE = 0.02  # recall is gone once this share of it is left, beyond what guessing gives
LEARNED = 0.9  # the recall from which the new set counts as learned
HALF_LIFE = Measure("half_life", "time", "higher", "half-life")
TIME_TO_LEARN = Measure(
    "new_learned_after", "time", "lower", f"updates to {LEARNED:.0%} new recall"
)


def recall_at(share: float, known: float, guessing: float) -> float:
    """Returns the recall at which `share` is left of what was `known`, counted up from guessing."""
    return guessing + share * (known - guessing)


def scores(job: Manifest, trial: Trial) -> Scores:
    """Returns a run's scores; none if it never learned the old set, or if it diverged."""
    run = of_run(job, trial)
    if not run["old_learned"] or trial.outcome == "diverged":
        return {}
    half_life, time_to_learn = run["half_life"], run["new_learned_after"]
    return {
        trial.measure("old"): run["old"],
        HALF_LIFE: AtLeast(half_life) if run["censored"] else half_life,
        trial.measure("new"): run["new"],
        TIME_TO_LEARN: AtLeast(time_to_learn) if run["new_censored"] else time_to_learn,
    }


def of_run(job: Manifest, trial: Trial) -> Row:
    """Returns a second stage's row of `forgetting.csv`, whose columns docs/forgetting.md lists."""
    curve = trial.curve
    updates, old, guessing = curve["updates"], curve["old"], curve["guessing"][0]
    learned = old[0] > guessing and old[0] >= recall_at(0.5, 1, guessing)
    half_life, censored = _time_to_fall(recall_at(0.5, old[0], guessing), updates, old)
    time_to_learn, new_censored = _time_to_fall(-LEARNED, updates, [-x for x in curve["new"]])
    gone_level = recall_at(GONE, old[0], guessing)
    gone = next((point for point, recall in enumerate(old) if recall <= gone_level), None)

    def old_bits(point: int) -> float:
        entropy = new_bits(job, trial.spec.size, trial.final)
        length = curve["calibrated_length"][point]
        return math.nan if entropy is None or length is None else max(entropy - length, 0)

    bits_at_switch = old_bits(0) if learned and old_bits(0) else math.nan
    return {
        "size": trial.spec.size,
        "seed": trial.spec.seed,
        "half_life": half_life if learned else math.nan,
        "censored": learned and censored,
        "old_bits_kept": old_bits(-1) / bits_at_switch,
        "gone_after": updates[gone] if learned and gone is not None else math.nan,
        "old_bits_when_gone": math.nan if gone is None else old_bits(gone) / bits_at_switch,
        "old_learned": learned,
        "old_at_switch": old[0],
        "old_lowest": min(old),
        "old": old[-1],
        "guessing": guessing,
        "new": curve["new"][-1],
        "new_learned_after": time_to_learn,
        "new_censored": new_censored,
    }


def _time_to_fall(
    level: float, updates: Sequence[int], values: Sequence[float]
) -> tuple[float, bool]:
    """Returns when a curve first falls to a level, and whether that time is censored.

    The time is interpolated between evaluations. If the curve never gets there, it is the last one.
    """
    point = next((point for point, value in enumerate(values) if value <= level), None)
    if point is None:
        return updates[-1], True
    if point == 0:
        return 0, False
    fraction = (values[point - 1] - level) / (values[point - 1] - values[point])
    return round(updates[point - 1] + fraction * (updates[point] - updates[point - 1]), 2), False
