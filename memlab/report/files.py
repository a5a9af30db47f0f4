"""Writes a folder's tables, figures and page."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from filelock import FileLock

from memlab.answers.tables import Tables
from memlab.errors import SettingError, StoreError
from memlab.report.answer import Summary
from memlab.report.folder import ReportedFolder
from memlab.report.text import latex, markdown
from memlab.store.files import write_atomically
from memlab.version import __version__

if TYPE_CHECKING:  # Matplotlib is imported only when there is something to draw
    from memlab.answers.figures.style import Picture

PAGES = ("report.html", "summary.md", "summary.tex")
# In figures/: a fingerprint of what was drawn on its first line, and then each figure's file.
DRAWN_FROM = ".drawn-from"
FORMULA_STARTS = ("=", "+", "-", "@", "\t")


def refuse_to_overwrite(folder: Path, tables: Iterable[str]) -> None:
    """Refuses a new `out` that has files named like memlab's, which it replaces freely."""
    names = [*(f"{table}.csv" for table in tables), *PAGES, "figures"]
    taken = [name for name in names if (folder / name).exists()]
    is_a_sweeps = any(folder.glob("jobs/*.json")) or any(folder.glob("trials/*.json"))
    if taken and not is_a_sweeps:
        raise SettingError(
            f"out={folder}: is not a sweep's results folder, and its {taken[0]} would be "
            "overwritten; choose another"
        )


@contextmanager
def report_lock(folder: Path) -> Iterator[None]:
    """Locks a folder from reading to writing, or a slower command could leave older tables."""
    try:
        lock = FileLock(folder / ".report.lock").acquire()
    except OSError as error:
        raise StoreError(f"out: cannot write in {folder}: {error.strerror}") from error
    with lock:
        yield


def write_files(
    results: ReportedFolder,
    names: Sequence[str],
    announce: Callable[[], None],
    redraw: bool = False,
) -> None:
    """Writes the tables, has the answer printed, and then writes the figures and the pages.

    Args:
        results: What to write, and the folder to write it in.
        names: The tables that the folder may hold. Those that now have no rows are removed.
        announce: Prints the answer, which need not wait for the figures.
        redraw: Whether to draw even if nothing has changed. Drawing takes seconds.
    """
    folder, summary = results.folder, results.summary()
    fingerprint = hashlib.sha256(f"{__version__}{summary}".encode(errors="replace"))
    for name in results.measured:
        content = as_csv(results, name).encode(errors="replace")
        fingerprint.update(content)
        write_atomically(folder / f"{name}.csv", content, durable=False)
    for name in set(names) - set(results.measured):
        (folder / f"{name}.csv").unlink(missing_ok=True)
    announce()

    drawn_from, figures = _last_drawn(folder)
    old_files = [*figures, *(folder / page for page in PAGES)]
    is_current = drawn_from == fingerprint.hexdigest() and all(path.exists() for path in old_files)
    if redraw or not is_current:
        for path in [*old_files, folder / "figures" / DRAWN_FROM]:
            path.unlink(missing_ok=True)
        _draw_and_write_pages(results, summary, fingerprint.hexdigest())


def _last_drawn(folder: Path) -> tuple[str, list[Path]]:
    """Returns the fingerprint of what the folder's figures were drawn from, and their files."""
    record = folder / "figures" / DRAWN_FROM
    if not record.exists():
        return "", []
    fingerprint, *names = record.read_text(errors="replace").split("\n")
    names = [Path(name).name for name in names if name.endswith((".png", ".pdf"))]
    return fingerprint, [record.with_name(name) for name in names]


def _draw_and_write_pages(results: ReportedFolder, summary: Summary, fingerprint: str) -> None:
    """Writes the figures and the pages, and then records the fingerprint that they came from."""
    from memlab.report import drawing, page  # they import Matplotlib

    record = results.folder / "figures" / DRAWN_FROM
    files: list[str] = []

    def recorded_first(pictures: Iterable["Picture"]) -> Iterator["Picture"]:
        """Lists each figure before it is saved, so that a killed command leaves none unlisted."""
        for name, caption, figure in pictures:
            files.extend(f"{name}.{extension}" for extension in drawing.FORMATS)
            write_atomically(record, "\n".join(["", *files]).encode(), durable=False)
            yield name, caption, figure

    captions = drawing.write_figures(recorded_first(drawing.pictures(results)), record.parent)
    texts = page.render(results, summary, captions), markdown(summary), latex(summary)
    for name, text in zip(PAGES, texts, strict=True):
        write_atomically(results.folder / name, text.encode(errors="replace"), durable=False)
    write_atomically(record, "\n".join([fingerprint, *files]).encode(), durable=False)


def as_csv(results: Tables, name: str) -> str:
    """Returns a table with its settings, as a CSV file's text that is safe in a spreadsheet."""
    table = spreadsheet_safe(results.without_repeats(name))
    if "configuration" in table:
        # Turned into text before the join, so once for each configuration and not for each row.
        settings = results.settings_for(name)
        cells = [
            [None if cell is None else _as_plain_text(cell) for cell in row]
            for row in settings.to_numpy(object, na_value=None)
        ]
        as_text = pd.DataFrame(cells, settings.index, settings.columns, object)
        table = table.join(as_text, on="configuration")
    return str(table.to_csv(index=False, lineterminator="\n"))


def spreadsheet_safe(table: pd.DataFrame) -> pd.DataFrame:
    """Returns a table in which no cell or heading would run as a formula in a spreadsheet."""
    texts = table.select_dtypes(exclude=["number", "bool", "boolean"])
    texts = texts.drop(columns="configuration", errors="ignore")  # a hash, and in every row
    safe = table.assign(**texts.map(_as_plain_text, na_action="ignore"))
    return safe.rename(columns=_as_plain_text)


def _as_plain_text(value: object) -> str:
    """Returns a cell's text, with an apostrophe before any that a spreadsheet would run."""
    # Python's CSV writer does not quote a carriage return that stands alone.
    text = re.sub("\r\n?", "\n", str(value))
    is_formula = isinstance(value, str) and text.lstrip(" \n").startswith(FORMULA_STARTS)
    return f"'{text}" if is_formula else text
