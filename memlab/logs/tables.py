"""A crossing sweep's tables, from logged curves."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from memlab.analysis.sweet_spot import find_speedup
from memlab.folder.results import Results
from memlab.logs.crossings import logged_crossings
from memlab.studies.crossing import CrossingStudy
from memlab.studies.crossing.tables import crossing_tables, with_sizes

NAMES = ("curves", "crossings", "crossing_summary", "sweet_spot", "train_speedup")
CONFIGURATION = "logs"
HORIZON = "study.horizon"
KINDS = dict.fromkeys(("median_epochs", "published_mean"), "float")


def tabulate(
    curves: pd.DataFrame, levels: Sequence[float], horizon: int | None, folder: Path
) -> Results:
    splits = [split for split in ("train", "val") if curves[split].notna().any()]
    rows = []
    for (size, seed), run in curves.set_index("updates").groupby(["size", "seed"]):
        points = {split: run[split].dropna().to_dict() for split in splits}
        rows += [{"seed": seed, "size": size, **row} for row in logged_crossings(points, levels)]
    crossings = pd.DataFrame(rows)
    horizon = horizon or int(curves["updates"].max())

    # A log does not say why a run ended, so censored runs are not extended as a sweep's are.
    summaries = crossing_tables(crossings.assign(budget=horizon))
    if "train" not in splits:
        nothing = asdict(find_speedup([], [], []))
        undecided = [{"level": level, **nothing, "unfinished": 0} for level in levels]
        summaries["train_speedup"] = with_sizes(undecided)
    measured = {}
    for name, table in {"curves": curves, "crossings": crossings, **summaries}.items():
        typed = table.astype({column: kind for column, kind in KINDS.items() if column in table})
        measured[name] = typed.rename_axis(columns=None).assign(configuration=CONFIGURATION)
    settings = {"study": "crossing", "study.levels": str(list(levels)), HORIZON: horizon}
    return Results(
        folder,
        pd.DataFrame(settings, index=[CONFIGURATION]),
        measured,
        notes=curves.attrs.get("warnings", []),
        studies={CONFIGURATION: CrossingStudy},
    )
