"""Writes a folder's tables, figures and page from its stored trials."""

from collections.abc import Mapping

from filelock import FileLock

from memlab.errors import StoreError
from memlab.report.files import write_files
from memlab.report.reading import read_results
from memlab.report.results import TABLES, Results
from memlab.store.files import Store
from memlab.study import Study


def write_report(
    store: Store,
    running: Mapping[str, Study] | None = None,
    redraw: bool = False,
    by: str | None = None,
) -> Results:
    """Reads the folder and writes everything that is derived from it."""
    folder = store.folder
    try:
        # Read under the lock too, or a slower command could write older tables over newer ones.
        lock = FileLock(folder / ".report.lock").acquire()
    except OSError as error:
        raise StoreError(f"out: cannot write in {folder}: {error.strerror}") from error
    with lock:
        results = read_results(store, running, by)
        write_files(results, TABLES, results.summary(), results.pictures(), redraw)
    return results
