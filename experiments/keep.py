"""Keeps a preset's results in experiments/NAME/, and makes what is kept again from its record.

    python -m experiments.keep results/NAME    records a finished sweep, and writes its files
    python -m experiments.keep                 writes every folder's files again; trains nothing

A folder's record, `runs.tar.xz`, is the part of a results folder that everything else is derived
from. Unpacked, it opens with `memlab.load` like any other.
"""

import argparse
import dataclasses
import io
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path

from PIL import Image

import memlab
from memlab import commands
from memlab.store.files import Store

EXPERIMENTS = Path(__file__).resolve().parent
RECORD = "runs.tar.xz"
RECORD_PARTS = ("jobs", "ledger", "names.json", "baselines.json", "latest.json")
MOST_FIGURES = 3  # the first ones on the sweep's page
LARGEST_TABLE = 40_000  # bytes; any longer one can be had from the record


def record(source: Path, target: Path) -> None:
    """Packs the jobs, ledger and trials of the results folder `source` into `target`'s record."""
    results = memlab.load(source)
    if not results.unfinished.empty:
        sys.exit(f"{source} has unfinished runs")
    parts = list(RECORD_PARTS)
    if "membership" in results.measured:  # its answer is made from each example's scores
        parts.append("examples")
    with tempfile.TemporaryDirectory() as scratch:
        small = Store(Path(scratch))
        for trial in Store(source).every_trial():
            curve = dict(trial.curve)
            if "cells" in curve:  # a list for each evaluation, of which only the last is read
                curve["cells"] = [[] for _ in curve["cells"][1:]] + curve["cells"][-1:]
            # How long a trial took depends on what else the machine was doing, and is not kept.
            small.save_trial(dataclasses.replace(trial, curve=curve, seconds=0.0))
        target.mkdir(exist_ok=True)
        with tarfile.open(target / RECORD, "w:xz") as archive:
            archive.add(small.folder / "trials", "trials", filter=_anonymous)
            for part in parts:
                if (source / part).exists():
                    archive.add(source / part, part, filter=_anonymous)


def _anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Returns an archive's entry without its owner and its time."""
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


@contextmanager
def remade(kept: Path) -> Iterator[dict[str, Path]]:
    """Makes a kept folder's summary, tables and figures from its record, in a temporary folder.

    Yields:
        Each file that is to be kept, by its name.
    """
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        # In the preset's own folder, so that a next command needs no `out`.
        folder = Path("results", kept.name)
        with tarfile.open(kept / RECORD) as archive:
            archive.extractall(folder, filter="data")
        with redirect_stdout(io.StringIO()):
            commands.report([str(folder)])
        tables = [folder / f"{name}.csv" for name in memlab.load(folder).summary_tables()]
        drawn = (folder / "figures" / ".drawn-from").read_text().split()
        figures = [folder / "figures" / name for name in drawn if name.endswith(".png")]
        figures = figures[:MOST_FIGURES]
        for figure in figures:  # with a palette, it takes a third of the room
            with Image.open(figure) as image:
                image.convert("RGB").quantize(128).save(figure, optimize=True)
        summary = folder / "summary.md"
        pictures = "".join(f"\n![{figure.stem}]({figure.name})\n" for figure in figures)
        summary.write_text(f"# {kept.name}\n\n{summary.read_text()}{pictures}")
        short_tables = [table for table in tables if table.stat().st_size <= LARGEST_TABLE]
        yield {path.name: path.resolve() for path in [summary, *short_tables, *figures]}


def write(kept: Path) -> None:
    """Replaces all of a kept folder's files, but for its record, by what today's code makes."""
    with remade(kept) as files:
        for path in kept.iterdir():
            if path.name != RECORD:
                path.unlink()
        for path in files.values():
            shutil.copy(path, kept)
    print(f"Wrote experiments/{kept.name}")


def recorded() -> list[Path]:
    """Returns the kept folders that have a record."""
    return sorted(path.parent for path in EXPERIMENTS.glob(f"*/{RECORD}"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sources", nargs="*", type=Path, help="finished results folders")
    sources = parser.parse_args().sources
    for source in sources:
        record(source, EXPERIMENTS / source.name)
    for kept in [EXPERIMENTS / source.name for source in sources] or recorded():
        write(kept)
