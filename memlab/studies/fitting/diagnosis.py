"""Whether the model or the training recipe set a measured limit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from memlab.store.trial import Trial

FAILURES = ("plateau", "budget", "diverged")
CAUSES = (*FAILURES, "last_batch")
SHORT = 1 / 8  # of a full batch
SETTLED = 1.1  # if twice the budget gains no more than this, the budget did not set the answer


def diagnose(
    trials: Sequence[Trial],
    deciding: Sequence[Trial],
    doubling: float | None,
    limits: str = "",
    others: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """The columns that say what set a limit, such as `set_by` and `warning`.

    `deciding` are the failures next to the limit, and a cause counts if half of them have it.
    `doubling` is the factor that twice the budget gained, if that is known, and `limits` says how
    well. `others` are further causes, each with its warning.
    """

    def common(holds: Callable[[Trial], bool]) -> Trial | None:
        found = [trial for trial in deciding if holds(trial)]
        enough = found and 2 * len(found) >= len(deciding)
        return min(found, key=lambda trial: trial.spec.size) if enough else None

    causes = {}
    if trial := common(lambda t: t.outcome == "plateau"):
        used = trial.last("updates") / trial.budget
        causes["plateau"] = (
            f"the plateau rule stopped N={trial.spec.size} after {used:.0%} of its budget"
        )
    if trial := common(lambda t: t.outcome == "budget"):
        if doubling is None:
            causes["budget"] = (
                f"N={trial.spec.size} used up its budget and more might fit it{limits}"
            )
        elif doubling > SETTLED:
            causes["budget"] = f"twice the budget fits {doubling:.2f} times as many{limits}"
    if trial := common(lambda t: t.outcome == "diverged"):
        causes["diverged"] = f"N={trial.spec.size} diverged"
    if trial := common(lambda t: bool(_stub(t))):
        causes["last_batch"] = f"N={trial.spec.size} ends each epoch on a batch of {_stub(trial)}"
    causes |= others or {}
    return {
        **{f"failed_{name}": sum(t.outcome == name for t in trials) for name in FAILURES},
        "set_by": " ".join(causes),
        "warning": "; ".join(causes.values()),
    }


def _stub(trial: Trial) -> int:
    """The size of a very short last batch, or 0. Its few examples weigh as much as a full one."""
    protocol = trial.spec.protocol
    if protocol["batch_size"] is None:
        return 0
    full, rest = divmod(trial.spec.size, protocol["batch_size"])
    short = protocol["last_batch"] == "short" and full and rest <= SHORT * protocol["batch_size"]
    return rest if short else 0
