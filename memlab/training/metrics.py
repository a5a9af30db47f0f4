"""The metrics that a job asks for: extra measures that each evaluation adds to a trial's curve."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from memlab.config import user_code
from memlab.config.settings import convert, suggestion
from memlab.config.user_code import UserCode
from memlab.errors import SettingError

BUILT_IN = ("val_loss", "weight_norm")
REVISION = "1"  # of the built-in ones; raise it when one changes


@dataclass(frozen=True)
class Metric:
    name: str  # as it was typed
    code: UserCode | None  # None for a built-in one

    @property
    def source(self) -> str:
        """Changes whenever the metric's code does."""
        return (self.code and self.code.source) or REVISION


def load_metrics(names: Any) -> tuple[Metric, ...]:
    """The metrics of the `metrics` setting, with the user's own imported."""
    return tuple(map(_load, convert(names, tuple[str, ...], "metrics") if names else ()))


def _load(name: str) -> Metric:
    if name in BUILT_IN:
        return Metric(name, None)
    if "." not in name:
        raise SettingError(
            f"metrics={name}: is neither built in nor FILE.FUNCTION{suggestion(name, [*BUILT_IN])}"
        )
    try:
        code = user_code.load({"_target_": name}, "metrics")
    except SettingError as error:
        raise SettingError(str(error).replace("metrics._target_", "metrics", 1)) from error
    return Metric(name, dataclasses.replace(code, key="metrics"))
