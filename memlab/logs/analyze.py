"""The `analyze` command: log files in, a crossing sweep's tables and figures out."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from memlab.errors import SettingError
from memlab.logs.advice import command
from memlab.logs.curves import read_curves
from memlab.logs.errors import LogError, MissingColumn
from memlab.logs.options import checked_columns, checked_levels, checked_options
from memlab.logs.tables import HORIZON, NAMES, tabulate
from memlab.report.console import print_summary
from memlab.report.files import refuse_to_overwrite, write_files
from memlab.report.results import Results


def analyze_logs(
    files: str | Path | Iterable[str | Path],
    out: str | Path | None,
    levels: Sequence[float] | None,
    columns: Mapping[str, str | None],
    others: Mapping[str, Any],
) -> Results:
    named = {f"columns.{role}": name or "null" for role, name in columns.items()}
    given = {"out": out, "levels": levels, **others, **named}
    options, levels = checked_options(others), checked_levels(levels)
    paths = [Path(f).expanduser() for f in ([files] if isinstance(files, str | Path) else files)]
    if not paths:
        raise SettingError("analyze: give at least one file")

    try:
        curves = read_curves(paths, checked_columns(columns), options)
    except MissingColumn as error:
        raise LogError(f"{error}; {command(paths, given, error.fixes)}") from None
    results = tabulate(curves, levels, options, Path(out or ".").expanduser())
    if out is not None:
        _check_out(results.folder, paths)
        summary = results.summary()
        write_files(results, NAMES, summary, results.pictures())
        print_summary(summary, results.folder)
        print(f"Restricted means run to update {results.settings[HORIZON].max():,} (horizon).")
        if curves["train"].isna().all():
            print("No train accuracy was read; columns.train=NAME names its column.")
    return results


def _check_out(out: Path, inputs: Sequence[Path]) -> None:
    folder = out.resolve()
    above = (p for p in folder.parents if (p / "jobs").is_dir() and (p / "trials").is_dir())
    if sweep := folder if (folder / "jobs").is_dir() else next(above, None):
        raise SettingError(f"out={out}: {sweep} is a sweep's results folder; choose another")
    tables = [table for name in NAMES if (table := folder / f"{name}.csv").exists()]
    if not tables:
        refuse_to_overwrite(out, NAMES)
    for table in tables:
        if any(table.samefile(path) for path in inputs):
            raise SettingError(f"out={out}: would overwrite the input {table}; choose another")
        with table.open("rb") as file:
            if HORIZON.encode() not in file.readline():
                raise SettingError(
                    f"out={out}: would overwrite {table}, which analyze did not write; "
                    "choose another"
                )
