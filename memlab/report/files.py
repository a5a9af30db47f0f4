"""Writes a folder's tables, figures and page."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from memlab.answers.summary import Summary
from memlab.answers.tables import Tables
from memlab.errors import SettingError
from memlab.report import markup
from memlab.store.files import write_atomically
from memlab.version import __version__

if TYPE_CHECKING:  # Matplotlib is imported only when there is something to draw
    from memlab.answers.plotting import Picture

PAGES = ("report.html", "summary.md", "summary.tex")


def refuse_to_overwrite(folder: Path, tables: Iterable[str]) -> None:
    """Refuses a new `out` that has files named like memlab's, which it replaces freely."""
    names = [*(f"{table}.csv" for table in tables), *PAGES, "figures"]
    taken = [name for name in names if (folder / name).exists()]
    if taken and not any(any(folder.glob(f"{part}/*.json")) for part in ("jobs", "trials")):
        raise SettingError(
            f"out={folder}: is not a sweep's results folder, and its {taken[0]} would be "
            "overwritten; choose another"
        )


def write_files(
    results: Tables,
    names: Sequence[str],
    summary: Summary,
    pictures: Iterable["Picture"],
    redraw: bool = False,
) -> None:
    """Writes the tables, and removes those of `names` that have no rows.

    The figures and pages take seconds, so they are made only if they are stale or missing.
    """
    folder, fingerprint = results.folder, hashlib.sha256(f"{__version__}{summary}".encode())
    for name in results.measured:
        content = as_csv(results, name).encode(errors="replace")
        fingerprint.update(content)
        write_atomically(folder / f"{name}.csv", content, durable=False)
    for name in set(names) - set(results.measured):
        (folder / f"{name}.csv").unlink(missing_ok=True)

    stamp = folder / "figures" / ".drawn-from"  # the fingerprint, then the figures' files
    drawn_from, *files = stamp.read_text(errors="replace").split("\n") if stamp.exists() else [""]
    old = {stamp.parent / Path(file).name for file in files if file.endswith((".png", ".pdf"))}
    whole = all(path.exists() for path in [*old, *(folder / page for page in PAGES)])
    if whole and not redraw and drawn_from == fingerprint.hexdigest():
        return
    from memlab.answers import plotting as figures
    from memlab.report import page

    captions = figures.write_figures(pictures, stamp.parent)
    new = [f"{name}.{extension}" for name in captions for extension in figures.FORMATS]
    for path in old - {stamp.parent / file for file in new}:
        path.unlink(missing_ok=True)
    texts = page.render(results, summary, captions), markup.markdown(summary), markup.latex(summary)
    for name, text in zip(PAGES, texts, strict=True):
        write_atomically(folder / name, text.encode(errors="replace"), durable=False)
    write_atomically(stamp, "\n".join([fingerprint.hexdigest(), *new]).encode(), durable=False)


def as_csv(results: Tables, name: str) -> str:
    """A table with its settings, as the text of a CSV file."""
    # Turned into text before the join, so once for each configuration and not for each row.
    settings = results.settings_for(name).astype(object).map(_spreadsheet_safe, na_action="ignore")
    table = with_safe_seeds(results.listed(name)).join(settings.astype(object), on="configuration")
    return str(table.to_csv(index=False, lineterminator="\n"))


def with_safe_seeds(table: pd.DataFrame) -> pd.DataFrame:
    """The table fit for a spreadsheet: a log's seeds and the values compared may be any text."""
    texts = table.filter(["seed", "baseline", "value"]).select_dtypes(exclude="number")
    return table.assign(**texts.map(_spreadsheet_safe, na_action="ignore"))


def _spreadsheet_safe(value: object) -> str:
    """A leading apostrophe stops a spreadsheet from running a name as a formula."""
    formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@"))
    # Python's CSV writer does not quote a carriage return that stands alone.
    return re.sub("\r\n?", "\n", f"'{value}" if formula else str(value))
