"""The `analyze` command: log files in, a crossing sweep's tables and figures out."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from memlab.analysis.sweet_spot import find_speedup
from memlab.answers.tables import COMPARED
from memlab.errors import SettingError
from memlab.logs.cells import ROUNDING, LogError, MissingColumn
from memlab.logs.curves import read_curves
from memlab.logs.free_text import FreeText
from memlab.logs.options import LogOptions, checked_columns, checked_levels, checked_options
from memlab.report.files import refuse_to_overwrite, write_files
from memlab.report.results import Results
from memlab.report.studies import Reporter
from memlab.report.text import print_summary
from memlab.store.trial import crossings
from memlab.studies.crossing.tables import crossing_summary, logged_step, size_tests, with_sizes

TABLE_NAMES = ("curves", "crossings", "crossing_summary", "sweet_spot", "train_speedup", *COMPARED)
CONFIGURATION = "logs"
HORIZON = "study.horizon"
UNEVEN = 1.25  # a ratio of two intervals between measurements that is too large to ignore
LISTED = 4  # files in a command
HINTS = {  # for what a blank alone does not show
    "columns.updates": "for epochs, give columns.epochs=NAME batch_size=B instead",
    "size": "for several runs, give columns.size=NAME or a pattern such as place=n{size}_s{seed}",
    "seed": "for several seeds, give columns.seed=NAME or {seed} in place",
}
FLOATS = ("median_epochs", "published_mean")  # even where they are empty


def analyze_logs(
    files: str | Path | Iterable[str | Path],
    out: str | Path | None,
    levels: Sequence[float] | None,
    columns: Mapping[str, str | None],
    others: Mapping[str, Any],
) -> Results:
    """Finds when each logged run reached each level, and what the size and the group do to that.

    Args:
        files: The logs, or folders of TensorBoard's event files.
        out: The folder for the tables, figures and page. With None, nothing is written or printed.
        levels: The accuracies to time; by default those of the crossing study.
        columns: The logs' names for the roles in `Columns`.
        others: The values of any `LogOptions`.

    Raises:
        LogError: If a log cannot be read with certainty. The message says how to go on.
    """
    named = {f"columns.{role}": name or "null" for role, name in columns.items()}
    given = {"out": out, "levels": levels, **others, **named}
    options = checked_options(others)
    levels = checked_levels(levels)
    if isinstance(files, str | Path):
        files = [files]
    paths = [Path(file).expanduser() for file in files]
    if not paths:
        raise SettingError("analyze: give at least one file")

    try:
        curves = read_curves(paths, checked_columns(columns), options)
    except MissingColumn as error:
        hints = "; ".join(HINTS[key] for key in error.blanks if key in HINTS)
        advice = f"fill in the capitals ({hints})" if hints else "fill in the capitals"
        raise LogError(f"{error}; {advice}: {_command(paths, given | error.blanks)}") from None
    except FreeText as error:
        raise LogError(f"{error}. {_how_to_convert(error, given)}") from None
    results = tabulate(curves, levels, options, Path(out or ".").expanduser())
    if out is not None:
        _check_out(results.folder, paths)
        write_files(results, TABLE_NAMES, lambda: _print_answer(results))
    return results


def _print_answer(results: Results) -> None:
    """Prints how far the logs were read, and then the main table and the answer."""
    print(f"Restricted means run to update {results.settings[HORIZON].max():,} (horizon).")
    if results.measured["curves"]["train"].isna().all():
        print("No train accuracy was read; columns.train=NAME names its column.")
    print_summary(results.summary(), results.folder)


def _command(paths: Sequence[Path], options: Mapping[str, Any]) -> str:
    """Returns the command that analyzes these files with these options, ready to paste."""
    files = shlex.join(map(str, paths)) if len(paths) <= LISTED else "FILES"
    words = shlex.join(f"{key}={value}" for key, value in options.items() if value is not None)
    return f"python -m memlab analyze {files} {words}"


def _how_to_convert(log: FreeText, given: Mapping[str, Any]) -> str:
    """Returns two lines of Python that make a table of a printed log, and the command for that."""
    given = {**given, "place": None}  # the table is written to another path
    names = {name.lower() for name in log.names}
    blanks = {
        role: value
        for role, value in {"size": "N", "seed": 0}.items()
        if role not in names and given.get(role) is None and f"columns.{role}" not in given
    }
    lines = "\n  ".join(log.conversion())
    advice = (
        "Then run this, with the number of training examples for N"
        if "size" in blanks
        else "Then run"
    )
    return (
        f"These two lines of Python make a table of it:\n  {lines}\n"
        f"{advice}: {_command([log.converted], given | blanks)}"
    )


def _check_out(out: Path, inputs: Sequence[Path]) -> None:
    """Refuses an `out` within a sweep's folder, or with tables that `analyze` did not write."""
    folder = out.resolve()
    for above in folder, *folder.parents:
        if (above / "jobs").is_dir() and (above == folder or (above / "trials").is_dir()):
            raise SettingError(f"out={out}: {above} is a sweep's results folder; choose another")
    tables = [table for name in TABLE_NAMES if (table := folder / f"{name}.csv").exists()]
    if not tables:
        refuse_to_overwrite(out, TABLE_NAMES)
    for table in tables:
        if any(table.samefile(path) for path in inputs):
            raise SettingError(f"out={out}: would overwrite the input {table}; choose another")
        with table.open("rb") as file:
            header = file.readline()
        if HORIZON.encode() not in header and not header.startswith(b"setting,kind,baseline"):
            raise SettingError(
                f"out={out}: would overwrite {table}, which analyze did not write; choose another"
            )


def tabulate(
    curves: pd.DataFrame, levels: Sequence[float], options: LogOptions, folder: Path
) -> Results:
    """Returns the results of a crossing sweep that had these curves, as `read_curves` gives them.

    Each group of runs becomes a configuration, whose setting `group` holds its name.
    """
    _check_baseline(curves, options.baseline)
    horizon = options.horizon or int(curves["updates"].max())
    shared = {"study": "crossing", "study.levels": str(list(levels)), HORIZON: horizon}
    configurations = [(CONFIGURATION, shared, curves)]
    if "group" in curves:
        configurations = [
            (f"{CONFIGURATION}_{index}", shared | {"group": name}, runs.drop(columns="group"))
            for index, (name, runs) in enumerate(curves.groupby("group", sort=False))
        ]

    settings = {}
    parts = defaultdict(list)
    for key, its_settings, its_curves in configurations:
        settings[key] = its_settings
        for name, table in _tables(its_curves, levels, horizon).items():
            typed = table.astype({column: "float" for column in FLOATS if column in table})
            parts[name].append(typed.rename_axis(columns=None).assign(configuration=key))
    results = Results(
        folder,
        pd.DataFrame.from_dict(settings, orient="index"),
        {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items()},
        notes=curves.attrs.get("warnings", []),
        studies=dict.fromkeys(settings, Reporter("crossing")),
    )
    return results.with_comparisons({"group": options.baseline})


def _check_baseline(curves: pd.DataFrame, baseline: str | None) -> None:
    """Raises SettingError if the option `baseline` is given and names no group of the curves."""
    if baseline is None:
        return
    if "group" not in curves:
        raise SettingError(f"baseline={baseline}: names a group, so add columns.group=NAME")
    names = curves["group"].unique().tolist()
    if baseline not in names:
        raise SettingError(f"baseline={baseline}: no such group; choose from {', '.join(names)}")


def _tables(curves: pd.DataFrame, levels: Sequence[float], horizon: int) -> dict[str, pd.DataFrame]:
    """Returns the tables of a crossing study for one group's curves, by their names."""
    splits = ["train", "val"] if curves["train"].notna().any() else ["val"]
    crossed = pd.DataFrame(_crossing_rows(curves, splits, levels))
    earliest = crossed.pop("earliest")

    # A log does not say why a run ended, so censored runs are not extended as a sweep's are.
    runs = crossed.assign(budget=horizon)
    summaries = {"crossing_summary": pd.DataFrame(crossing_summary(runs, {}, {}))}
    summaries |= size_tests(runs, logged_step(curves))
    steps = [logged_step(at_size) for _, at_size in curves.groupby("size")]
    if max(steps) > UNEVEN * min(steps):
        # What is measured less often looks slower, so a claim must also hold if every run
        # crossed just after its previous measurement.
        for name, if_early in size_tests(runs.assign(updates=earliest), max(steps)).items():
            summaries[name] = _true_of_both(summaries[name], if_early)
    if "train" not in splits:
        nothing = asdict(find_speedup([], [], [])) | {"unfinished": 0, "reason": "unlogged"}
        undecided = [
            {"level": level, **nothing, "question": level == max(levels)} for level in levels
        ]
        summaries["train_speedup"] = with_sizes(undecided)
    return {"curves": curves, "crossings": crossed, **summaries}


def _crossing_rows(
    curves: pd.DataFrame, splits: Sequence[str], levels: Sequence[float]
) -> Iterator[dict[str, Any]]:
    """Yields the rows of `crossings`, each with the `earliest` update at which it may have been."""
    for (size, seed), run in curves.set_index("updates").groupby(["size", "seed"]):
        points = {split: run[split].dropna().to_dict() for split in splits}
        for row in logged_crossings(points, levels):
            updates = earliest = row["updates"]
            if updates and not row["censored"]:
                earlier = [update for update in points[row["split"]] if update < updates]
                earliest = max(earlier, default=0) + 1
            epochs = run["epochs"].get(updates, float("nan"))
            yield {"seed": seed, "size": size, **row, "epochs": epochs, "earliest": earliest}


def _true_of_both(tests: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """Returns `tests` with intervals that cover those of `others` too, and only shared verdicts."""
    if tests.empty:
        return tests
    both = pd.concat([tests, others]).groupby(level=0)
    lows = {name: both[name].min() for name in tests if name.endswith("_low")}
    highs = {name: both[name].max() for name in tests if name.endswith(("_high", "p_value"))}
    lost = (tests["verdict"] != others["verdict"]) & (tests["verdict"] != "undecided")
    verdict = tests["verdict"].mask(lost, "undecided")
    reason = tests["reason"].mask(lost, "coarse")
    return tests.assign(**lows, **highs, verdict=verdict, reason=reason)


def logged_crossings(
    points: Mapping[str, Mapping[int, float]], levels: Sequence[float]
) -> Iterator[dict[str, Any]]:
    """Yields a row for each split and level: the update at which one run first reached it.

    `points` has each split's accuracy by update. A split that has none is censored at update 0.
    """
    for split, accuracies in points.items():
        updates = sorted(accuracies) or [0]
        curve: dict[str, list[Any]] = {
            "updates": updates,
            "epochs": [float("nan")] * len(updates),
            split: [accuracies.get(update, -1) + ROUNDING for update in updates],
        }
        yield from crossings(curve, levels)
