"""Copies a results folder's small tables and main figures to experiments/<folder's name>/."""

import shutil
import sys
from pathlib import Path

import memlab

FIGURES = (
    "thresholds", "threshold_vs_depth", "threshold_vs_heads", "capacity", "cover", "scaling",
    "crossings_by_seed", "crossings", "gap", "phases", "comparisons", "by_settings", "curves",
    "bits_by_size", "bits_by_updates", "bits_by_precision", "recall_against_damage",
    "forgetting", "kept_against_learned",
)  # fmt: skip

if __name__ == "__main__":
    source = Path(sys.argv[1])
    if (source / "unfinished.csv").exists():
        sys.exit(f"{source} has unfinished runs")
    target = Path(__file__).parent / source.name
    target.mkdir(exist_ok=True)
    tables = [f"{table}.csv" for table in memlab.load(source).summary_tables()]
    for name in ["summary.md", *tables, *(f"figures/{figure}.png" for figure in FIGURES)]:
        if (source / name).exists():
            shutil.copy(source / name, target)
