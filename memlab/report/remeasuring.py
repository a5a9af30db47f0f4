"""Asks a final study's question of curves that are stored: a sweep's, or those of `analyze`."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from memlab.answers.tables import final_table
from memlab.errors import SettingError, StoreError
from memlab.report.reading import open_folder, read_studies
from memlab.report.results import Results
from memlab.report.studies import Reporter

RUN = ["configuration", "size", "seed"]
NOT_MEASURES = {*RUN, "updates", "epochs", "size_share", "tokens"}


def at_a_common_time(folder: Path, measure: str) -> Results:
    """Compares a folder's runs on one measure, at the last evaluation that all of them had.

    Args:
        folder: A sweep's results folder, or one that `analyze` wrote.
        measure: A column of its curves.

    Returns:
        A final study's results, whose own folder is `compare_MEASURE` within that one.
    """
    folder = folder.expanduser()
    is_of_logs = not (folder / "jobs").is_dir() and (folder / "curves.csv").is_file()
    stored = _analyzed(folder) if is_of_logs else read_studies(open_folder(folder))
    curves = stored.measured.get("curves", pd.DataFrame())
    if "trial" in curves:  # a search's probes end at different times, and at different sizes
        curves = curves[curves["trial"].isna()].drop(columns="trial")
    if curves.empty:
        raise StoreError(f"{folder}: has no curves to compare; study=final gives them")
    known = [name for name in curves if name not in NOT_MEASURES and curves[name].count()]
    if measure not in known:
        raise SettingError(f"measure={measure}: no such measure; choose from {', '.join(known)}")

    curves = curves[curves.groupby("configuration")[measure].transform("count") > 0]
    measured = curves.dropna(subset=measure)
    runs_at = measured.groupby("updates").size()
    common = runs_at.index[(runs_at == measured.groupby(RUN).ngroups) & (runs_at.index > 0)]
    if common.empty:
        raise StoreError(f"{folder}: there is no update at which every run measured {measure}")
    curves = curves[curves["updates"] <= common.max()]
    final = pd.concat(
        final_table(rows, measure).assign(configuration=key)
        for key, rows in curves.groupby("configuration", sort=False)
    )
    compared = stored.only(set(curves["configuration"]))
    return replace(
        compared,
        folder=folder / f"compare_{measure.replace('/', '_')}",
        measured={"curves": curves, "final": final.reset_index(drop=True)},
        studies=dict.fromkeys(compared.settings.index, Reporter("final")),
        home=folder,
    )


def _analyzed(folder: Path) -> Results:
    """The curves that `analyze` wrote, with each group as a configuration."""
    texts = dict.fromkeys(["seed", "group", "configuration"], str)
    table = pd.read_csv(folder / "curves.csv", dtype=texts, keep_default_na=False, na_values="")
    if not {*RUN, "study"} <= set(table):
        raise StoreError(f"{folder}: its curves.csv was not written by a sweep or by analyze")
    settings = table.filter(regex=r"^(configuration|group|study)\b")
    curves = table.drop(columns=settings.columns.drop("configuration"))
    return Results(
        folder, settings.groupby("configuration", sort=False).first(), {"curves": curves}
    )
