"""Works out what set a threshold or an N50: the model, or only the way in which it was trained.

A trial that the plateau rule stopped, for example, might have been fitted without that rule.
"""

from collections.abc import Callable, Mapping, Sequence

from memlab.answers.tables import Row
from memlab.store.trial import Trial

FAILURES = ("plateau", "budget", "diverged")  # the outcomes of a trial that was not fitted
CAUSES = (*FAILURES, "last_batch")
SHORT_BATCH = 1 / 8  # of a full batch
NEGLIGIBLE_GAIN = 1.1  # if twice the budget gains no more than this, the budget set no limit


def find_causes(failures: Sequence[Trial], gain: float | None, remark: str = "") -> dict[str, str]:
    """Finds the parts of the training recipe that at least half of some failures are down to.

    Args:
        failures: The failed trials nearest to the limit.
        gain: How many times as many examples twice the budget fitted; None if that is not known.
        remark: Words on that gain, such as its confidence interval, for the end of its warning.

    Returns:
        A warning for each of the `CAUSES` that applies. It is empty if the model set the limit.
    """
    causes = {}
    if trial := _typical(failures, lambda trial: trial.outcome == "plateau"):
        used = trial.last("updates") / trial.budget
        causes["plateau"] = (
            f"the plateau rule stopped N={trial.spec.size} after {used:.0%} of its budget"
        )
    if trial := _typical(failures, lambda trial: trial.outcome == "budget"):
        if gain is None:
            causes["budget"] = (
                f"N={trial.spec.size} used up its budget and more might fit it{remark}"
            )
        elif gain > NEGLIGIBLE_GAIN:
            causes["budget"] = f"twice the budget fits {gain:.2f} times as many{remark}"
    if trial := _typical(failures, lambda trial: trial.outcome == "diverged"):
        causes["diverged"] = f"N={trial.spec.size} diverged"
    if trial := _typical(failures, lambda trial: _short_last_batch(trial) > 0):
        causes["last_batch"] = (
            f"N={trial.spec.size} ends each epoch on a batch of {_short_last_batch(trial)}"
        )
    return causes


def diagnosis_columns(trials: Sequence[Trial], causes: Mapping[str, str]) -> Row:
    """Returns the columns `failed_*`, which count a search's failures, `set_by` and `warning`."""
    outcomes = [trial.outcome for trial in trials]
    counts: Row = {f"failed_{outcome}": outcomes.count(outcome) for outcome in FAILURES}
    return counts | {"set_by": " ".join(causes), "warning": "; ".join(causes.values())}


def _typical(trials: Sequence[Trial], condition: Callable[[Trial], bool]) -> Trial | None:
    """Returns the smallest trial that meets a condition, or None unless at least half do."""
    matching = [trial for trial in trials if condition(trial)]
    if not matching or 2 * len(matching) < len(trials):
        return None
    return min(matching, key=lambda trial: trial.spec.size)


def _short_last_batch(trial: Trial) -> int:
    """Returns the size of a trial's last batch of an epoch if that is very short, and else 0.

    The few examples in such a batch weigh as much as a full one, which unsettles training.
    """
    protocol = trial.spec.protocol
    if protocol["batch_size"] is None or protocol["last_batch"] != "short":
        return 0
    full_batches, rest = divmod(trial.spec.size, protocol["batch_size"])
    if full_batches and rest <= SHORT_BATCH * protocol["batch_size"]:
        return int(rest)
    return 0
