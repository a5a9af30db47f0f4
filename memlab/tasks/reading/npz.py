"""Finds the inputs and the labels among the arrays of an .npz, and reads them without pickle."""

import io
import zipfile
import zlib

import numpy as np

from memlab.errors import SettingError
from memlab.tasks.reading.examples import FileExamples
from memlab.tasks.reading.number_examples import array_examples
from memlab.tasks.reading.request import DataFile, Request
from memlab.tasks.reading.table import SHOWN, Unreadable

ZIP = b"PK\x03\x04"  # how an .npz starts
# The names of the inputs and labels in an .npz, as NumPy's users, Keras and MedMNIST save them.
ARRAY_NAMES = (
    ("x", "y"),
    ("x_train", "y_train"),
    ("train_x", "train_y"),
    ("train_images", "train_labels"),
    ("x_test", "y_test"),
)
VALIDATION_SPLITS = ("val", "valid", "validation", "test")


class HoldsObjects(Unreadable):
    """An .npz has arrays of Python objects, which only pickle could load."""

    def __init__(self, names: tuple[str, str]) -> None:
        super().__init__(f"has Python objects in {' or '.join(names)}, and memlab runs no pickle")
        self.names = names


class HoldsNoArrays(Unreadable):
    """A zip archive is not an .npz."""


def npz_examples(content: bytes, request: Request, file: DataFile) -> FileExamples:
    """Returns the examples in an .npz. A validation file with splits gives its held-out one.

    Args:
        content: The file's bytes.
        request: The user's settings, which may name the two arrays.
        file: The file, whose size is checked before an array is unpacked.
    """
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            if not any(name.endswith(".npy") for name in archive.zip.namelist()):
                raise HoldsNoArrays("is a zip archive, which memlab does not read")
            names = _array_names(archive.files, request)
            held_out = _validation_names(archive.files, names)
            if held_out and file.key == "task.validation_path":
                names = held_out
            for name in names:
                _check_array(archive.zip, name, names, file)
            x, y = (archive[name] for name in names)
            unused = [name for name in archive.files if name not in names]
    except (Unreadable, SettingError):  # both are kinds of ValueError
        raise
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise Unreadable(f"is not an .npz of plain arrays ({error})") from error
    examples = array_examples(x, y, request.drop_missing, names)
    if not file.argument:
        examples.inputs_read += f" from {names[0]!r}"
        examples.targets_read = repr(names[1])
    # Where the user names the arrays, those alone are read.
    if held_out and not (request.input or request.target or request.held_out):
        examples.has_validation_split = True
        unused = [name for name in unused if name not in held_out]
    examples.columns_left_out = list(map(repr, unused))
    return examples


def _array_names(present: list[str], request: Request) -> tuple[str, str]:
    """Returns the names of an .npz's inputs and labels: the user's choice, or usual ones."""
    spelled = {name.lower(): name for name in present} | {name: name for name in present}
    for usual_x, usual_y in ARRAY_NAMES:
        x = str(request.input[0]) if request.input else usual_x
        y = str(request.target[0]) if request.target else usual_y
        if x in spelled and y in spelled:
            return spelled[x], spelled[y]
    asked = [(request.input or ("x",))[0], (request.target or ("y",))[0]]
    absent = next(name for name in asked if str(name) not in spelled)
    raise Unreadable(
        f"has no array {absent!r} among {present[:SHOWN]}; add task.columns.input=NAME "
        "task.columns.target=NAME, with one of them for each NAME"
    )


def _validation_names(present: list[str], training: tuple[str, str]) -> tuple[str, str] | None:
    """Returns the names of the validation or test arrays that go with these, if there are any."""
    spelled = {name.lower(): name for name in present}
    stems = [
        name.lower() if "train" in name.lower() else f"{name.lower()}_train" for name in training
    ]
    for split in VALIDATION_SPLITS:
        x, y = (stem.replace("train", split) for stem in stems)
        if x in spelled and y in spelled:
            return spelled[x], spelled[y]
    return None


def _check_array(
    archive: zipfile.ZipFile, name: str, names: tuple[str, str], file: DataFile
) -> None:
    """Refuses an array of an .npz by its header: for its size, or for holding Python objects."""
    with archive.open(f"{name}.npy") as stream:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, _, kind = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, _, kind = np.lib.format.read_array_header_2_0(stream)
    if kind.hasobject:
        raise HoldsObjects(names)
    file.check_size(shape[0] if shape else 0)
    # It is held as bytes, as an array, and as float32.
    file.check_memory(int(np.prod(shape, dtype=object)) * (2 * kind.itemsize + 4))
