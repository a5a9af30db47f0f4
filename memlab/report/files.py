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
from memlab.report.results import Results
from memlab.report.text import latex, markdown
from memlab.store.files import write_atomically
from memlab.version import __version__

if TYPE_CHECKING:  # Matplotlib is imported only when there is something to draw
    from memlab.answers.figures.style import Picture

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


@contextmanager
def report_lock(folder: Path) -> Iterator[None]:
    """Held from reading to writing, or a slower command could put older tables over newer ones."""
    try:
        lock = FileLock(folder / ".report.lock").acquire()
    except OSError as error:
        raise StoreError(f"out: cannot write in {folder}: {error.strerror}") from error
    with lock:
        yield


def write_files(
    results: Results, names: Sequence[str], announce: Callable[[], None], redraw: bool = False
) -> None:
    """Writes the tables, calls `announce` to print the answer, and then draws and writes the pages.

    Tables of `names` that have no rows are removed. The figures and pages take seconds, so they are
    made only if they are stale or missing.
    """
    folder, summary = results.folder, results.summary()
    fingerprint = hashlib.sha256(f"{__version__}{summary}".encode())
    for name in results.measured:
        content = as_csv(results, name).encode(errors="replace")
        fingerprint.update(content)
        write_atomically(folder / f"{name}.csv", content, durable=False)
    for name in set(names) - set(results.measured):
        (folder / f"{name}.csv").unlink(missing_ok=True)
    announce()

    stamp = folder / "figures" / ".drawn-from"  # the fingerprint, then the figures' files
    drawn_from, *files = stamp.read_text(errors="replace").split("\n") if stamp.exists() else [""]
    files = [Path(file).name for file in files if file.endswith((".png", ".pdf"))]
    old = [*(stamp.parent / file for file in files), *(folder / page for page in PAGES)]
    if not redraw and drawn_from == fingerprint.hexdigest() and all(map(Path.exists, old)):
        return
    from memlab.report import drawing, page  # they import Matplotlib

    for path in [*old, stamp]:
        path.unlink(missing_ok=True)
    drawn: list[str] = []

    def listed_first(pictures: Iterable["Picture"]) -> Iterator["Picture"]:
        """A command that is killed while it draws leaves no figure that the next cannot find."""
        for picture in pictures:
            drawn.extend(f"{picture[0]}.{extension}" for extension in drawing.FORMATS)
            write_atomically(stamp, "\n".join(["", *drawn]).encode(), durable=False)
            yield picture

    captions = drawing.write_figures(listed_first(drawing.pictures(results)), stamp.parent)
    texts = page.render(results, summary, captions), markdown(summary), latex(summary)
    for name, text in zip(PAGES, texts, strict=True):
        write_atomically(folder / name, text.encode(errors="replace"), durable=False)
    write_atomically(stamp, "\n".join([fingerprint.hexdigest(), *drawn]).encode(), durable=False)


def as_csv(results: Tables, name: str) -> str:
    """A table with its settings, as the text of a CSV file."""
    table = with_safe_seeds(results.without_repeats(name))
    if "configuration" in table:
        # Turned into text before the join, so once for each configuration and not for each row.
        own = results.settings_for(name)
        cells = own.to_numpy(object, na_value=None)
        texts = [
            [None if cell is None else _spreadsheet_safe(cell) for cell in row] for row in cells
        ]
        table = table.join(pd.DataFrame(texts, own.index, own.columns, object), on="configuration")
    return str(table.to_csv(index=False, lineterminator="\n"))


def with_safe_seeds(table: pd.DataFrame) -> pd.DataFrame:
    """The table fit for a spreadsheet: a log's seeds and the values compared may be any text."""
    texts = table.filter(
        ["seed", "baseline", "value", "other_baseline", "other_value"]
    ).select_dtypes(exclude="number")
    return table.assign(**texts.map(_spreadsheet_safe, na_action="ignore"))


def _spreadsheet_safe(value: object) -> str:
    """A leading apostrophe stops a spreadsheet from running a name as a formula."""
    formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@"))
    # Python's CSV writer does not quote a carriage return that stands alone.
    return re.sub("\r\n?", "\n", f"'{value}" if formula else str(value))
