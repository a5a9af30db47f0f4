"""What the threshold and capacity studies share: a trial either fits its training set or fails."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from memlab.errors import SettingError
from memlab.protocol import Protocol
from memlab.results.trial import Curve
from memlab.settings import Share, Size
from memlab.studies.base import Finder, Study, Trace


@dataclass(frozen=True, kw_only=True)
class FittingStudy(Study):
    first_size: Size
    max_size: Size
    fit_accuracy: Share

    def __post_init__(self) -> None:
        if self.first_size > self.max_size:
            raise SettingError(
                f"study.first_size={self.first_size}: is above study.max_size={self.max_size}"
            )

    @abstractmethod
    def trace_again(self, recipe: dict[str, Any], first: Trace, find: Finder) -> Trace:
        """Repeats a finished run's measurement under another recipe."""

    def stop_rule(self) -> dict[str, Any]:
        return {"name": self.name, "revision": self.revision, "fit_accuracy": self.fit_accuracy}

    def early_outcome(self, curve: Curve, protocol: Protocol, at_budget: bool) -> str | None:
        if curve["train"][-1] >= self.fit_accuracy:
            return "fitted"
        patience = None if at_budget else protocol.plateau_patience
        if patience and on_plateau(curve["loss"], patience, protocol.plateau_delta):
            return "plateau"
        return None


def on_plateau(losses: Sequence[float], patience: int, delta: float) -> bool:
    """Whether the last `patience` losses each failed to beat the best before them by `delta`.

    The best moves on any improvement, as in Hugging Face's `EarlyStoppingCallback`.
    """
    recent = range(len(losses) - 1, len(losses) - 1 - patience, -1)
    return len(losses) > patience and all(min(losses[:i]) - losses[i] <= delta for i in recent)
