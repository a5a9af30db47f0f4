"""Measure how much a small network memorizes, and at what dataset size it generalizes soonest."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from memlab.results.folder import Results

__version__ = "0.1.0"


def run(overrides: Sequence[str], config_dir: str | Path | None = None) -> "Results":
    """Does what `python -m memlab OVERRIDES` does, and returns the tables of its `out` folder."""
    from memlab.commands import run_sweep
    from memlab.sweep.compose import compose

    return run_sweep(compose(overrides, config_dir))


def load(out: str | Path) -> "Results":
    """The tables of a results folder, derived from its trials. Nothing is written."""
    from memlab.results.folder import open_folder, read_results

    return read_results(open_folder(out))
