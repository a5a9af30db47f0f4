"""Copies a results folder's small tables and its figures to experiments/<folder's name>/."""

import shutil
import sys
from pathlib import Path

TABLES = (
    *("thresholds", "threshold_summary", "capacity", "bits", "scaling"),
    *("crossings", "crossing_summary", "sweet_spot", "train_speedup", "gap"),
)

if __name__ == "__main__":
    source = Path(sys.argv[1])
    if (source / "unfinished.csv").exists():
        sys.exit(f"{source} has unfinished runs")
    target = Path(__file__).parent / source.name
    target.mkdir(exist_ok=True)
    for path in [*(source / f"{name}.csv" for name in TABLES), *source.glob("figures/*.png")]:
        if path.exists():
            shutil.copy(path, target)
