"""Writes a folder's tables, figures and page."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from filelock import FileLock

from memlab import __version__
from memlab.errors import SettingError, StoreError
from memlab.report import markup
from memlab.report.summary import summarize
from memlab.results.folder import TABLES, Results, read_results
from memlab.results.store import Store, write_atomically

OTHER_OUTPUTS = ("report.html", "summary.md", "summary.tex", "figures")


def refuse_to_overwrite(folder: Path, tables: Sequence[str] = TABLES) -> None:
    """Outputs are replaced and removed freely, so a new `out` may not hold their names."""
    names = [*(f"{table}.csv" for table in tables), *OTHER_OUTPUTS]
    taken = [name for name in names if (folder / name).exists()]
    if taken and not any(folder.glob("jobs/*.json")):
        raise SettingError(
            f"out={folder}: is not a sweep's results folder, and its {taken[0]} would be "
            "overwritten; choose another"
        )


def write_report(store: Store, redraw: bool = False) -> Results:
    folder = store.folder
    try:
        # Read under the lock too, or a slower command could write older tables over newer ones.
        lock = FileLock(folder / ".report.lock").acquire()
    except OSError as error:
        raise StoreError(f"out: cannot write in {folder}: {error.strerror}") from error
    with lock:
        results = read_results(store)
        write_files(results, TABLES, redraw)
    return results


def write_files(results: Results, names: Sequence[str], redraw: bool = False) -> None:
    """Writes the named tables, or removes those without rows, and the rest if they changed."""
    fingerprint = hashlib.sha256(__version__.encode())
    for name in names:
        path = results.folder / f"{name}.csv"
        if name in results.measured:
            content = as_csv(results, name).encode()
            fingerprint.update(content)
            write_atomically(path, content, durable=False)
        else:
            path.unlink(missing_ok=True)

    stamp, current = results.folder / "figures" / ".drawn-from", fingerprint.hexdigest().encode()
    if redraw or not stamp.exists() or stamp.read_bytes() != current:
        from memlab.report.figures import write_figures
        from memlab.report.page import render

        write_figures(results, stamp.parent)
        summary = summarize(results)
        for name, text in {
            "report.html": render(results, summary),
            "summary.md": markup.markdown(summary),
            "summary.tex": markup.latex(summary),
        }.items():
            write_atomically(results.folder / name, text.encode(), durable=False)
        write_atomically(stamp, current, durable=False)


def as_csv(results: Results, name: str) -> str:
    """Each configuration's settings are formatted once, not on each of a million rows."""
    table, settings = results.listed(name), results.settings_for(name)
    heading, *endings = _lines(settings.astype(object).map(_spreadsheet_safe, na_action="ignore"))
    ending = dict(zip(settings.index, endings, strict=True))
    first, *rows = _lines(with_safe_seeds(table))
    body = (f"{row},{ending[key]}\n" for row, key in zip(rows, table["configuration"], strict=True))
    return f"{first},{heading}\n" + "".join(body)


def with_safe_seeds(table: pd.DataFrame) -> pd.DataFrame:
    """A log's seeds may be names that its author chose."""
    if "seed" not in table or pd.api.types.is_numeric_dtype(table["seed"]):
        return table
    return table.assign(seed=table["seed"].map(_spreadsheet_safe, na_action="ignore"))


def _lines(table: pd.DataFrame) -> list[str]:
    return table.to_csv(index=False, lineterminator="\n").splitlines()


def _spreadsheet_safe(value: object) -> str:
    """A leading apostrophe stops a spreadsheet from running a name as a formula."""
    formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else str(value)
