"""Measure how much a small network memorizes, and at what dataset size it generalizes soonest."""

import gc
import importlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memlab.measure import AtLeast, Measure
from memlab.version import __version__

if TYPE_CHECKING:
    from memlab.logs.recorder import CrossingRecorder
    from memlab.report.results import Results
    from memlab.training.measuring import live_trials

__all__ = [
    "AtLeast",
    "CrossingRecorder",
    "Measure",
    "__version__",
    "analyze",
    "live_trials",
    "load",
    "run",
]
# The modules of these names are imported on first use, since Lightning takes seconds.
_WITH_LIGHTNING = {
    "CrossingRecorder": "memlab.logs.recorder",
    "live_trials": "memlab.training.measuring",
}


def run(overrides: Sequence[str], config_dir: str | Path | None = None) -> "Results":
    """Does what `python -m memlab OVERRIDES` does, and returns the tables of its `out` folder."""
    from memlab import commands
    from memlab.sweep.compose import compose

    try:
        return commands.run(compose(overrides, config_dir))
    finally:
        gc.unfreeze()  # the caller's objects were frozen along with Lightning's


def load(out: str | Path) -> "Results":
    """The tables of a results folder, derived from its trials. Nothing is written."""
    from memlab.report import reading

    return reading.read_results(reading.open_folder(out))


def analyze(
    files: str | Path | Iterable[str | Path],
    out: str | Path | None = None,
    levels: Sequence[float] | None = None,
    columns: Mapping[str, str | None] | None = None,
    **options: Any,
) -> "Results":
    """Does what `python -m memlab analyze` does. Without `out`, nothing is written or printed.

    `options` are the command's others, such as `place`, `percent` and `baseline`.
    """
    from memlab.logs.analyze import analyze_logs

    return analyze_logs(files, out, levels, columns or {}, options)


def __getattr__(name: str) -> Any:
    if name not in _WITH_LIGHTNING:
        raise AttributeError(f"module 'memlab' has no attribute {name!r}")
    return getattr(importlib.import_module(_WITH_LIGHTNING[name]), name)
