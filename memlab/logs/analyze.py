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
    named = {f"columns.{role}": name or "null" for role, name in columns.items()}
    given = {"out": out, "levels": levels, **others, **named}
    options, levels = checked_options(others), checked_levels(levels)
    paths = [Path(f).expanduser() for f in ([files] if isinstance(files, str | Path) else files)]
    if not paths:
        raise SettingError("analyze: give at least one file")

    try:
        curves = read_curves(paths, checked_columns(columns), options)
    except MissingColumn as error:
        raise LogError(f"{error}; {_command(paths, given, error.blanks)}") from None
    results = tabulate(curves, levels, options, Path(out or ".").expanduser())
    if out is not None:
        _check_out(results.folder, paths)

        def announce() -> None:
            print(f"Restricted means run to update {results.settings[HORIZON].max():,} (horizon).")
            if curves["train"].isna().all():
                print("No train accuracy was read; columns.train=NAME names its column.")
            print_summary(results.summary(), results.folder)

        write_files(results, TABLE_NAMES, announce)
    return results


def _command(paths: Sequence[Path], given: Mapping[str, Any], blanks: Mapping[str, str]) -> str:
    """The user's own command, with a blank in capitals for each thing that it lacks."""
    files = shlex.join(map(str, paths)) if len(paths) <= LISTED else "FILES"
    words = shlex.join(f"{k}={v}" for k, v in {**given, **blanks}.items() if v is not None)
    hints = "; ".join(HINTS[key] for key in blanks if key in HINTS)
    return (
        f"fill in the capitals{hints and f' ({hints})'}: python -m memlab analyze {files} {words}"
    )


def _check_out(out: Path, inputs: Sequence[Path]) -> None:
    folder = out.resolve()
    above = (p for p in folder.parents if (p / "jobs").is_dir() and (p / "trials").is_dir())
    if sweep := folder if (folder / "jobs").is_dir() else next(above, None):
        raise SettingError(f"out={out}: {sweep} is a sweep's results folder; choose another")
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
                    f"out={out}: would overwrite {table}, which analyze did not write; "
                    "choose another"
                )


def tabulate(
    curves: pd.DataFrame, levels: Sequence[float], options: LogOptions, folder: Path
) -> Results:
    """Each group of runs becomes a configuration, whose setting `group` holds its name."""
    _check_baseline(curves, options.baseline)
    horizon = options.horizon or int(curves["updates"].max())
    settings = {"study": "crossing", "study.levels": str(list(levels)), HORIZON: horizon}
    own_settings, own_curves = {CONFIGURATION: settings}, {CONFIGURATION: curves}
    if "group" in curves:
        groups = {f"{CONFIGURATION}_{n}": name for n, name in enumerate(curves["group"].unique())}
        own_settings = {key: settings | {"group": name} for key, name in groups.items()}
        own_curves = {
            key: curves[curves["group"] == name].drop(columns="group")
            for key, name in groups.items()
        }

    parts = defaultdict(list)
    for key, own in own_curves.items():
        for name, table in _tables(own, levels, horizon).items():
            typed = table.astype({column: "float" for column in FLOATS if column in table})
            parts[name].append(typed.rename_axis(columns=None).assign(configuration=key))
    results = Results(
        folder,
        pd.DataFrame.from_dict(own_settings, orient="index"),
        {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items()},
        notes=curves.attrs.get("warnings", []),
        studies=dict.fromkeys(own_settings, Reporter("crossing")),
    )
    return results.with_comparisons({"group": options.baseline})


def _check_baseline(curves: pd.DataFrame, baseline: str | None) -> None:
    if baseline is None:
        return
    if "group" not in curves:
        raise SettingError(f"baseline={baseline}: names a group, so add columns.group=NAME")
    if baseline not in (names := curves["group"].unique().tolist()):
        raise SettingError(f"baseline={baseline}: no such group; choose from {', '.join(names)}")


def _tables(curves: pd.DataFrame, levels: Sequence[float], horizon: int) -> dict[str, pd.DataFrame]:
    splits = ["train", "val"] if curves["train"].notna().any() else ["val"]
    rows, earliest = [], []
    for (size, seed), run in curves.set_index("updates").groupby(["size", "seed"]):
        points = {split: run[split].dropna().to_dict() for split in splits}
        for row in logged_crossings(points, levels):
            epochs = run["epochs"].get(row["updates"], float("nan"))
            rows.append({"seed": seed, "size": size, **row, "epochs": epochs})
            before = [update + 1 for update in points[row["split"]] if update < row["updates"]]
            soonest = max(before, default=min(1, row["updates"]))
            earliest.append(row["updates"] if row["censored"] else soonest)
    crossings = pd.DataFrame(rows)

    # A log does not say why a run ended, so censored runs are not extended as a sweep's are.
    runs = crossings.assign(budget=horizon)
    summaries = {"crossing_summary": pd.DataFrame(crossing_summary(runs, {}, {}))}
    summaries |= size_tests(runs, logged_step(curves))
    steps = [logged_step(own) for _, own in curves.groupby("size")]
    if max(steps) > UNEVEN * min(steps):
        # What is measured less often looks slower, so a claim must also hold if every run
        # crossed just after its previous measurement.
        for name, early in size_tests(runs.assign(updates=earliest), max(steps)).items():
            summaries[name] = _true_of_both(summaries[name], early)
    if "train" not in splits:
        nothing = asdict(find_speedup([], [], [])) | {"unfinished": 0, "reason": "unlogged"}
        undecided = [{"level": v, **nothing, "question": v == max(levels)} for v in levels]
        summaries["train_speedup"] = with_sizes(undecided)
    return {"curves": curves, "crossings": crossings, **summaries}


def _true_of_both(tests: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """`tests`, with intervals that also cover those of `others`, and only the shared verdicts."""
    if tests.empty:
        return tests
    both = pd.concat([tests, others]).groupby(level=0)
    lows = {name: both[name].min() for name in tests if name.endswith("_low")}
    highs = {name: both[name].max() for name in tests if name.endswith(("_high", "p_value"))}
    lost = (tests["verdict"] != others["verdict"]) & (tests["verdict"] != "undecided")
    verdict, reason = tests["verdict"].mask(lost, "undecided"), tests["reason"].mask(lost, "coarse")
    return tests.assign(**lows, **highs, verdict=verdict, reason=reason)


def logged_crossings(
    points: Mapping[str, Mapping[int, float]], levels: Sequence[float]
) -> Iterator[dict[str, Any]]:
    """From each split's accuracy by update. A split that was never measured is censored at 0."""
    for split, accuracies in points.items():
        updates = sorted(accuracies) or [0]
        curve: dict[str, list[Any]] = {
            "updates": updates,
            "epochs": [float("nan")] * len(updates),
            split: [accuracies.get(update, -1) + ROUNDING for update in updates],
        }
        yield from crossings(curve, levels)
