"""Turns data in memory into a file that `task=file` reads, so that any worker can open it.

Arrays are saved as an .npz and tables as Parquet, without pickle. From there on they are treated
as any file is, and name the same trials as the same examples in a file of the user's.
"""

import hashlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from memlab.errors import SettingError
from memlab.store.files import write_atomically
from memlab.tasks.file import FileTask

ACCEPTED = (
    "give a pair (inputs, targets) of arrays, tensors or lists of strings, a DataFrame, a Hugging "
    "Face Dataset, or a torch Dataset of pairs"
)


def save_data(
    folder: Path, data: Any, validation: Any = None, target: str | int | None = None
) -> dict[str, Any]:
    """Saves data in memory under `folder`, and returns the settings of the task that reads it.

    Args:
        folder: Where the files go. Each is named after its content, so the same data gives the
            same file.
        data: A pair (inputs, targets) of arrays, tensors or lists of strings; a DataFrame; a
            Hugging Face `Dataset`; or a torch `Dataset` of pairs. An input may have any shape.
        validation: More examples, to validate on, in any of those forms.
        target: The name of the target's column, if `data` is a table.

    Returns:
        Settings under their command-line keys, such as `{"task": "file", "task.path": ...}`.
    """
    if target is not None and not _is_table(data):
        raise SettingError(f"target={target!r}: names a column, but data is not a table")
    if isinstance(data, tuple | list) and len(data) == 2 and isinstance(data[0], pd.DataFrame):
        target = str(getattr(data[1], "name", None) or "y")
        while target in data[0].columns:
            target += "_"
    settings: dict[str, Any] = {"task": "file", "task.path": _save(folder, "data", data, target)}
    if validation is not None:
        settings["task.validation_path"] = _save(folder, "validation", validation, target)
    if target is not None:
        settings["task.columns.target"] = str(target)
    return settings


def task_from_data(
    folder: Path,
    data: Any,
    validation: Any = None,
    target: str | int | None = None,
    **settings: Any,
) -> FileTask:
    """Returns the task for data in memory, which is saved under `folder` as by `save_data`.

    `settings` are any others of `task=file`, such as `held_out=100`.
    """
    saved = save_data(folder, data, validation, target)
    columns = dict(settings.pop("columns", {}))
    if "task.columns.target" in saved:
        columns["target"] = saved["task.columns.target"]
    return FileTask(
        path=saved["task.path"],
        validation_path=saved.get("task.validation_path"),
        columns=columns,
        **settings,
    )


def _save(folder: Path, argument: str, data: Any, target: str | int | None) -> str:
    """Writes the value of the `data` or `validation` argument to a file, and returns its path."""
    try:
        examples = _as_frame_or_arrays(data, "target" if target is None else str(target))
        buffer = io.BytesIO()
        if isinstance(examples, pd.DataFrame):
            suffix = "parquet"
            pq.write_table(_as_arrow(examples), buffer)
        else:
            suffix = "npz"
            np.savez(buffer, x=examples[0], y=examples[1])
    except SettingError as error:
        raise SettingError(f"{argument}: {error}") from error
    content = buffer.getvalue()
    name = f"{argument}-{hashlib.sha256(content).hexdigest()[:16]}.{suffix}"
    path = Path(folder).expanduser().absolute() / name
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content, durable=False)
    return str(path)


def _is_table(data: Any) -> bool:
    """Whether the data has named columns: a DataFrame, or what can become one."""
    return isinstance(data, pd.DataFrame) or hasattr(data, "to_pandas")


def _as_frame_or_arrays(data: Any, target: str) -> pd.DataFrame | tuple[NDArray[Any], NDArray[Any]]:
    """Returns any accepted form of data as a table, or as an array of inputs and one of labels.

    Where a pair becomes a table, its targets are in the column that `target` names.
    """
    if isinstance(data, pd.DataFrame):
        return data
    if hasattr(data, "to_pandas"):
        return _from_hugging_face(data) if hasattr(data, "features") else data.to_pandas()
    if isinstance(data, Mapping):
        raise SettingError(
            f"is a mapping of {', '.join(map(repr, data))}; choose one split, as in "
            "data=splits['train'], or make columns a table with pandas.DataFrame(data)"
        )
    if isinstance(data, tuple | list) and len(data) == 2:
        return _from_pair(data[0], data[1], target)
    if hasattr(data, "tensors") and len(data.tensors) == 2:  # a TensorDataset
        return _from_pair(data.tensors[0], data.tensors[1], target)
    return _from_pair(*_unzipped(data), target)


def _unzipped(dataset: Any) -> tuple[list[Any], list[Any]]:
    """Returns the inputs and the targets of a torch `Dataset` of pairs, or of a list of pairs."""
    is_dataset = any(kind.__name__ == "Dataset" for kind in type(dataset).__mro__)
    if not is_dataset and not isinstance(dataset, list | tuple):
        raise SettingError(f"is of the type {type(dataset).__name__}; {ACCEPTED}")
    if hasattr(dataset, "__iter__"):
        pairs = list(dataset)
    else:
        pairs = [dataset[row] for row in range(len(dataset))]
    for row, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise SettingError(f"item {row} is not a pair (input, target); {ACCEPTED}")
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _from_pair(
    inputs: Any, targets: Any, target: str
) -> pd.DataFrame | tuple[NDArray[Any], NDArray[Any]]:
    """Returns inputs and targets as two arrays if the inputs are numbers, and else as a table."""
    x = inputs if isinstance(inputs, pd.DataFrame) else _as_array(inputs, "inputs")
    y = _as_array(targets, "targets")
    if len(x) != len(y):
        raise SettingError(f"has {len(x):,} inputs and {len(y):,} targets; each input needs one")
    if not len(y):
        raise SettingError("has no examples")
    if y.size != len(y):
        raise SettingError(
            f"its targets have the shape {y.shape}; give one label for each example "
            "(targets.argmax(1) if they are one-hot), or sequences as lists of strings"
        )
    y = y.ravel()
    if y.dtype.kind == "i":
        _check_label_range(y)
    if isinstance(x, pd.DataFrame):
        if target in x.columns:
            raise SettingError(f"its inputs have a column {target!r}; give one table, and target=")
        return x.assign(**{target: y})
    if x.dtype.kind in "biuf":
        if y.dtype == object:
            y = np.where(pd.isna(y), "", y).astype(str)
        return x, y
    if x.dtype != object or x.ndim > 2:
        raise SettingError(f"its inputs are {x.dtype} {x.shape}; give real numbers or strings")
    if x.ndim == 2:
        return pd.DataFrame(x).infer_objects().assign(**{target: y})
    return pd.DataFrame({"input": x, target: y})


def _check_label_range(labels: NDArray[Any]) -> None:
    """Refuses a negative label among classes that count from 0, which stands for "unlabelled"."""
    is_signed_scale = labels.min() == -labels.max()  # as in -1, 0, 1
    if labels.min() < 0 and (labels == 0).any() and not is_signed_scale:
        row = int((labels < 0).argmax())
        raise SettingError(
            f"row {row} has the label {labels[row]}, out of the range 0 to {labels.max()}; "
            "leave out the examples that have no class"
        )


def _as_array(values: Any, what: str) -> NDArray[Any]:
    """Returns an array, tensor, sparse matrix or list of them as one array of numbers or objects.

    `what` says in a refusal whether these are the inputs or the targets.
    """
    if isinstance(values, list | tuple):
        if any(value is None or isinstance(value, str) for value in values):
            return pd.Series(values, dtype=object).to_numpy()
        items = [_as_numpy(value) for value in values]
        for row, item in enumerate(items):
            if item.shape != items[0].shape:
                raise SettingError(
                    f"its {what} differ in shape: {items[0].shape} in row 0, and {item.shape} in "
                    f"row {row}"
                )
        array = np.array(items)
    else:
        array = _as_numpy(values)
    if not array.ndim:
        raise SettingError(f"its {what} are of the type {type(values).__name__}; {ACCEPTED}")
    return array.astype(object) if array.dtype.kind in "UT" else array


def _as_numpy(value: Any) -> NDArray[Any]:
    """Returns one tensor, sparse matrix, PIL image or array as an array. Channels come first."""
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()
    if hasattr(value, "toarray"):
        return value.toarray()
    if hasattr(value, "getbands"):
        return np.moveaxis(np.atleast_3d(value), -1, 0)
    return np.asarray(value)


def _from_hugging_face(dataset: Any) -> pd.DataFrame:
    """Returns a Hugging Face `Dataset` as a table, with its images decoded and transformed."""
    if not hasattr(dataset, "format"):
        raise SettingError("is streamed; give its examples, as in Dataset.from_list(list(data))")
    if dataset.format["type"] == "custom":
        return pd.DataFrame({name: list(cells) for name, cells in dataset[:].items()})
    frame = dataset.to_pandas()
    for name, feature in dataset.features.items():
        if type(feature).__name__ == "Image":
            frame[name] = [_as_numpy(image) for image in dataset.with_format(None)[name]]
        elif type(feature).__name__ == "ClassLabel" and (frame[name] < 0).any():
            raise SettingError(
                f"row {(frame[name] < 0).argmax()} has the label -1 in column {name!r}, out of the "
                f"range 0 to {feature.num_classes - 1}; leave out the examples that have no class"
            )
    return frame[dataset.format["columns"]]


def _as_arrow(frame: pd.DataFrame) -> pa.Table:
    """Returns a DataFrame as an Arrow table, also where its cells hold tensors or mixed types."""
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise SettingError(f"has several columns named {name!r}")
    for name in frame.columns:
        column = frame[name]
        if (stored := _storable(column)) is not column:
            frame[name] = stored
    has_named_index = any(frame.index.names) and not set(frame.index.names) & set(frame.columns)
    try:
        return pa.Table.from_pandas(frame, preserve_index=has_named_index)
    except pa.ArrowException as error:
        raise SettingError(f"cannot be stored as a table ({error})") from error


def _storable(column: pd.Series) -> pd.Series:
    """Returns a column as Parquet can hold it: tensors as lists, bins and mixed values as text."""
    if isinstance(column.dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if isinstance(getattr(column.dtype, "categories", None), pd.IntervalIndex):
        return column.cat.rename_categories(str)
    if column.dtype != object:
        return column
    first = next(iter(column.dropna()), None)
    if hasattr(first, "detach") or hasattr(first, "getbands") or getattr(first, "ndim", 0) > 1:
        return column.map(lambda cell: _nested(_as_numpy(cell)), na_action="ignore")
    if pd.api.types.is_scalar(first) and pd.api.types.infer_dtype(column).startswith("mixed"):
        return column.map(str, na_action="ignore")
    return column


def _nested(array: NDArray[Any]) -> Any:
    """Returns an array as lists within lists whose innermost are arrays, as Arrow takes them."""
    if array.ndim == 0:
        return array.item()
    return array if array.ndim == 1 else [_nested(part) for part in array]
