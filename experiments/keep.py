"""Copies a results folder's small tables and its figures to experiments/<folder's name>/."""

import shutil
import sys
from pathlib import Path

from memlab.report.tracking import SUMMARY_TABLES

if __name__ == "__main__":
    source = Path(sys.argv[1])
    if (source / "unfinished.csv").exists():
        sys.exit(f"{source} has unfinished runs")
    target = Path(__file__).parent / source.name
    target.mkdir(exist_ok=True)
    for name in [*(f"{table}.csv" for table in SUMMARY_TABLES), "summary.md"]:
        if (source / name).exists():
            shutil.copy(source / name, target)
    for path in source.glob("figures/*.png"):
        shutil.copy(path, target)
