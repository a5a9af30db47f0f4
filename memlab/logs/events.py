"""Reads the numbers in TensorBoard's event files. Only `read_events` needs tensorboard."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from memlab.logs.cells import LogError
from memlab.logs.options import SPLIT_NAMES
from memlab.logs.sheet import Sheet, as_text

EVENTS = "*.tfevents.*"
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")
EVENT_FRAME = 16  # bytes of length and checksums around each event
Scalars = dict[str, list[tuple[int, float]]]  # each tag's steps and values


def is_events(path: Path) -> bool:
    """Says whether this is a TensorBoard event file, or a folder, which may hold some."""
    return path.is_dir() or (path.match(EVENTS) and path.suffix.lower() not in TABLE_SUFFIXES)


def read_events(paths: Sequence[Path]) -> Sheet:
    """Reads a run's event files, or those in its folder, with a column for each tag.

    Keras and `add_scalars` write to a folder for each split. Its tags are named SPLIT/TAG, and
    those of validation keep their names.
    """
    path = paths[-1]
    files = sorted([*path.glob(EVENTS), *path.glob(f"*/{EVENTS}")] if path.is_dir() else paths)
    if not files:
        raise LogError(f"{path}: is a folder with no TensorBoard event file; name the files in it")
    if not find_spec("tensorboard"):
        raise LogError("reading event files needs `pip install tensorboard`")
    top = path if path.is_dir() else path.parent
    scalars: Scalars = {}
    warnings: list[str] = []
    for folder in dict.fromkeys([top, *(file.parent for file in files)]):
        in_folder = [file for file in files if file.parent == folder]
        for tag, points in _scalars(in_folder, warnings).items():
            split = folder.name.removeprefix(tag.replace("/", "_") + "_")
            is_val = SPLIT_NAMES.get(split) == "val" and split != "test" and tag not in scalars
            scalars[tag if is_val or folder == top else f"{split}/{tag}"] = points
    return Sheet(path, as_text(_by_step(scalars)), warnings=tuple(warnings))


def _by_step(scalars: Scalars) -> pd.DataFrame:
    """Returns a table with a row for each step, indexed by words such as "step 5"."""
    rows: dict[str, dict[str, float]] = defaultdict(dict)
    for tag, points in scalars.items():
        times_logged: Counter[int] = Counter()
        for step, value in points:
            # A step that is logged again gets another row, so that a disagreement is seen.
            times_logged[step] += 1
            again = f" (value {times_logged[step]})" if times_logged[step] > 1 else ""
            rows[f"step {step}{again}"] |= {"step": step, tag: value}
    places = sorted(rows, key=lambda place: rows[place]["step"])
    return pd.DataFrame([rows[place] for place in places], places, dtype=object)


def _scalars(files: Sequence[Path], warnings: list[str]) -> Scalars:
    """Returns the scalars in one folder's files, without those that a resumed run went back over.

    A sentence on each damaged file is added to `warnings`.
    """
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    scalars: Scalars = defaultdict(list)
    for file in files:
        unread = len(file.read_bytes())
        for event in LegacyEventFileLoader(str(file)).Load():
            unread -= event.ByteSize() + EVENT_FRAME
            if event.session_log.status == event.session_log.START:  # from `purge_step`
                for points in scalars.values():
                    _drop_from(points, event.step)
            for value in event.summary.value:
                number = _number_in(value)
                if number is None:
                    continue
                points = scalars[value.tag]
                # A return to the first step may be another run, whose values must then agree.
                if points and event.step < points[-1][0] and event.step != points[0][0]:
                    _drop_from(points, event.step)
                points.append((event.step, number))
        if unread > 0:  # the library stops at a bad checksum without a word
            warnings.append(f"{file}: its last {unread:,} bytes are cut short or damaged.")
    return scalars


def _drop_from(points: list[tuple[int, float]], step: int) -> None:
    """Removes from a tag's steps and values those at this step or later."""
    points[:] = [point for point in points if point[0] < step]


def _number_in(value: Any) -> float | None:
    """Returns what one value of a summary holds, or None unless NumPy reads it as one item."""
    from tensorboard.compat.proto.types_pb2 import DT_BFLOAT16, DT_INVALID
    from tensorboard.util.tensor_util import make_ndarray

    if value.HasField("simple_value"):
        return float(value.simple_value)
    if value.tensor.dtype in (DT_INVALID, DT_BFLOAT16) or value.tensor.tensor_shape.dim:
        return None
    number: float = make_ndarray(value.tensor).item()
    return number
