"""Writes a folder's tables and figures."""

import hashlib

import pandas as pd
from filelock import FileLock

from memlab import __version__
from memlab.errors import StoreError
from memlab.results.folder import TABLES, Results, read_results
from memlab.results.store import Store, write_atomically


def write_report(store: Store, redraw: bool = False) -> Results:
    folder = store.folder
    try:
        # Read under the lock too, or a slower command could write older tables over newer ones.
        lock = FileLock(folder / ".report.lock").acquire()
    except OSError as error:
        raise StoreError(f"out: cannot write in {folder}: {error.strerror}") from error
    with lock:
        results = read_results(store)
        fingerprint = hashlib.sha256(__version__.encode())
        for name in TABLES:
            if name in results.measured:
                content = as_csv(results, name).encode()
                fingerprint.update(content)
                write_atomically(folder / f"{name}.csv", content, durable=False)
            else:
                (folder / f"{name}.csv").unlink(missing_ok=True)

        stamp, current = folder / "figures" / ".drawn-from", fingerprint.hexdigest().encode()
        if redraw or not stamp.exists() or stamp.read_bytes() != current:
            from memlab.report.figures import write_figures

            write_figures(results, stamp.parent)
            write_atomically(stamp, current, durable=False)
    return results


def as_csv(results: Results, name: str) -> str:
    """Each configuration's settings are formatted once, not on each of a million rows."""
    table, settings = results.measured[name], results.settings_for(name)
    heading, *endings = _lines(settings.astype(object).map(_spreadsheet_safe, na_action="ignore"))
    ending = dict(zip(settings.index, endings, strict=True))
    first, *rows = _lines(table)
    body = (f"{row},{ending[key]}\n" for row, key in zip(rows, table["configuration"], strict=True))
    return f"{first},{heading}\n" + "".join(body)


def _lines(table: pd.DataFrame) -> list[str]:
    return table.to_csv(index=False, lineterminator="\n").splitlines()


def _spreadsheet_safe(value: object) -> str:
    """A leading apostrophe stops a spreadsheet from running a name as a formula."""
    return f"'{value}" if isinstance(value, str) and value[:1] in "=+-@" else str(value)
