"""Measure what a network memorizes, keeps and forgets, and at what size it generalizes soonest.

Start with `help(memlab.run)`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from memlab.api import analyze, load, run
from memlab.measure import AtLeast, Measure
from memlab.version import __version__

if TYPE_CHECKING:
    from memlab.logs.recorder import CrossingRecorder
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


def __getattr__(name: str) -> Any:
    """Imports the module of a public name when that name is first used."""
    if name not in _WITH_LIGHTNING:
        raise AttributeError(f"module 'memlab' has no attribute {name!r}")
    return getattr(importlib.import_module(_WITH_LIGHTNING[name]), name)
