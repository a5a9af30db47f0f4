"""A crossing sweep's tables, from logged curves."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from memlab.analysis.sweet_spot import find_speedup
from memlab.errors import SettingError
from memlab.logs.crossings import logged_crossings
from memlab.logs.options import Options
from memlab.report.comparing import add_comparisons
from memlab.report.results import Results
from memlab.studies.crossing import CrossingStudy
from memlab.studies.crossing.samples import logged_step
from memlab.studies.crossing.tables import crossing_tables, with_sizes

NAMES = ("curves", "crossings", "crossing_summary", "sweet_spot", "train_speedup", "comparisons")
CONFIGURATION = "logs"
HORIZON = "study.horizon"
FLOATS = ("median_epochs", "published_mean")  # even where they are empty


def tabulate(
    curves: pd.DataFrame, levels: Sequence[float], options: Options, folder: Path
) -> Results:
    """Each group of runs becomes a configuration, whose setting `group` holds its name."""
    _check_baseline(curves, options.baseline)
    horizon = options.horizon or int(curves["updates"].max())
    settings = {"study": "crossing", "study.levels": str(list(levels)), HORIZON: horizon}
    own_settings, own_curves = {CONFIGURATION: settings}, {CONFIGURATION: curves}
    if "group" in curves:
        groups = {f"{CONFIGURATION}_{n}": name for n, name in enumerate(curves["group"].unique())}
        own_settings = {key: settings | {"group": name} for key, name in groups.items()}
        own_curves = {
            key: curves[curves["group"] == name].drop(columns="group")
            for key, name in groups.items()
        }

    parts = defaultdict(list)
    for key, own in own_curves.items():
        for name, table in _tables(own, levels, horizon).items():
            typed = table.astype({column: "float" for column in FLOATS if column in table})
            parts[name].append(typed.rename_axis(columns=None).assign(configuration=key))
    results = Results(
        folder,
        pd.DataFrame.from_dict(own_settings, orient="index"),
        {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items()},
        notes=curves.attrs.get("warnings", []),
        studies=dict.fromkeys(own_settings, CrossingStudy),
    )
    add_comparisons(results, {"group": options.baseline})
    return results


def _check_baseline(curves: pd.DataFrame, baseline: str | None) -> None:
    if baseline is None:
        return
    if "group" not in curves:
        raise SettingError(f"baseline={baseline}: names a group, so add columns.group=NAME")
    if baseline not in (names := curves["group"].unique().tolist()):
        raise SettingError(f"baseline={baseline}: no such group; choose from {', '.join(names)}")


def _tables(curves: pd.DataFrame, levels: Sequence[float], horizon: int) -> dict[str, pd.DataFrame]:
    splits = ["train", "val"] if curves["train"].notna().any() else ["val"]
    rows = []
    for (size, seed), run in curves.set_index("updates").groupby(["size", "seed"]):
        points = {split: run[split].dropna().to_dict() for split in splits}
        for row in logged_crossings(points, levels):
            epochs = run["epochs"].get(row["updates"], float("nan"))
            rows.append({"seed": seed, "size": size, **row, "epochs": epochs})
    crossings = pd.DataFrame(rows)

    # A log does not say why a run ended, so censored runs are not extended as a sweep's are.
    summaries = crossing_tables(crossings.assign(budget=horizon), step=logged_step(curves))
    if "train" not in splits:
        nothing = asdict(find_speedup([], [], [])) | {"unfinished": 0, "reason": "unlogged"}
        undecided = [{"level": v, **nothing, "question": v == max(levels)} for v in levels]
        summaries["train_speedup"] = with_sizes(undecided)
    return {"curves": curves, "crossings": crossings, **summaries}
