"""For a file that memlab does not read: what it is, and two lines of Python that convert it."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memlab.tasks.reading.conversations import is_messages
from memlab.tasks.reading.request import DataFile
from memlab.tasks.reading.roles import LAYOUTS

TRUST = "; convert it only if you trust it, since loading a pickle can run any code"


@dataclass(frozen=True)
class Conversion:
    """Two lines of Python that write a file anew in a form that memlab reads.

    Attributes:
        imports: The first line.
        code: The second, in which OLD and NEW stand for the two paths.
        suffix: The new file's suffix.
        caveat: What to know before running them.
    """

    imports: str
    code: str
    suffix: str = ".parquet"
    caveat: str = ""

    def advice(self, file: DataFile) -> str:
        """Returns the end of a refusal: the two lines, and the setting to use after them."""
        old = Path(file.path).expanduser()
        inner_suffix = re.sub(r"[^\w.]", "", Path(old.stem).suffix)
        new = re.sub(r"\W+", "_", old.name.partition(".")[0], flags=re.ASCII) + "_converted"
        new += self.suffix or inner_suffix
        paths = {"OLD": repr(str(old)), "NEW": repr(new)}
        code = re.sub(r"\b(OLD|NEW)\b", lambda word: paths[word[0]], self.code, count=2)
        setting = shlex.quote(f"{file.key}={new}")
        return (
            f"{self.caveat}. Run these two lines of Python, and then use {setting}:\n"
            f"  {self.imports}\n  {code}"
        )


def _from_pandas(reading: str, caveat: str = "") -> Conversion:
    """Returns the conversion to Parquet of the DataFrame that this expression gives."""
    return Conversion("import pandas as pd", f"{reading}.to_parquet(NEW)", caveat=caveat)


def _decompressing(module: str) -> Conversion:
    """Returns the conversion that unpacks a file with this module of Python's."""
    code = f"pathlib.Path(NEW).write_bytes({module}.decompress(pathlib.Path(OLD).read_bytes()))"
    return Conversion(f"import {module}, pathlib", code, suffix="")


def recoding(encoding: str, caveat: str = "") -> Conversion:
    """Returns the conversion of text in this encoding to UTF-8."""
    code = f"Path(NEW).write_text(Path(OLD).read_text({encoding!r}), 'utf-8')"
    return Conversion("from pathlib import Path", code, ".txt", caveat)


# How a file starts, what it then is, and how to convert it.
OTHER_FORMATS = (
    (rb"\x1f\x8b", "compressed with gzip", _decompressing("gzip")),
    (rb"BZh\d1AY&SY", "compressed with bzip2", _decompressing("bz2")),
    (rb"\xfd7zXZ", "compressed with xz", _decompressing("lzma")),
    (rb"\xff\xfe|\xfe\xff", "UTF-16 text, not UTF-8", recoding("utf-16")),
    (rb"ARROW1", "a Feather file", _from_pandas("pd.read_feather(OLD)")),
    (
        rb"\xff\xff\xff\xff",
        "an Arrow stream",
        Conversion("import pyarrow as pa", "pa.ipc.open_stream(OLD).read_pandas().to_parquet(NEW)"),
    ),
    (rb"\x80[\x02-\x05]", "a pickle", _from_pandas("pd.DataFrame(pd.read_pickle(OLD))", TRUST)),
    (
        rb"\x93NUMPY",
        "one NumPy array",
        Conversion(
            "import numpy as np",
            "np.savez(NEW, x=np.load(OLD), y=np.load('labels.npy'))",
            ".npz",
            "; below, labels.npy stands for the file of its labels",
        ),
    ),
    (
        rb"PK\x03\x04.{26}[^\0]{0,300}?/data\.pkl",
        "a file of PyTorch's",
        Conversion(
            "import numpy as np, torch",
            "x, y = torch.load(OLD); np.savez(NEW, x=x, y=y)",
            ".npz",
            "; below, it is taken for a pair of tensors",
        ),
    ),
    (
        rb"PK\x03\x04.{26}(\[Content_Types\]|_rels/|docProps/|xl/|mimetype)",
        "a spreadsheet",
        _from_pandas("pd.read_excel(OLD)", "; save it as CSV, or `pip install openpyxl`"),
    ),
    (
        rb"(?i:(%[^\n]*\n|\s)*+@relation\s)",
        "an ARFF file",
        Conversion(
            "import pandas as pd, scipy.io.arff",
            "pd.DataFrame(scipy.io.arff.loadarff(OLD)[0]).to_parquet(NEW)",
        ),
    ),
    (
        rb"([-+]?[\d.]+( +\d+:[-+\d.eE]+)+ *(\r?\n|\Z)){2}",
        "a sparse file in LIBSVM's format",
        Conversion(
            "import numpy as np, sklearn.datasets",
            "x, y = sklearn.datasets.load_svmlight_file(OLD); np.savez(NEW, x=x.toarray(), y=y)",
            ".npz",
        ),
    ),
)
UNZIPPING = Conversion(
    "import pathlib, zipfile",
    "z = zipfile.ZipFile(OLD); pathlib.Path(NEW).write_bytes(z.read(z.namelist()[0]))",
    "",
    "; below, the first file in it is taken",
)
WINDOWS_TEXT = recoding("cp1252", "; below, it is taken for Western European text from Windows")
ANY_ARRAYS = Conversion(
    "import numpy as np",
    "x, y = your_loader(OLD); np.savez(NEW, x=x, y=y)",
    ".npz",
    "; below, your_loader stands for a function that gives its inputs and labels",
)


def other_format(content: bytes) -> tuple[str, Conversion] | None:
    """Returns words for a file's format and its conversion, if it is one that memlab leaves."""
    start = content[:1_000_000]
    for pattern, name, conversion in OTHER_FORMATS:
        if re.match(pattern, start, re.DOTALL):
            return name, conversion
    return None


def unpickling(x: str, y: str) -> Conversion:
    """Returns the conversion of an .npz whose arrays of these names hold Python objects."""
    saving = f"np.savez(NEW, x=np.array(z[{x!r}].tolist(), float), y=z[{y!r}].astype(str))"
    code = f"z = np.load(OLD, allow_pickle=True); {saving}"
    return Conversion("import numpy as np", code, ".npz", TRUST)


def unnesting(first_value: Any, is_lines: bool) -> Conversion | None:
    """Returns the conversion of JSON whose examples are not its outermost records, if it is such.

    Args:
        first_value: The file's first or only JSON value.
        is_lines: Whether more values follow it, as in JSON Lines.
    """
    imports = "import json, pathlib, pandas as pd"
    text = "pathlib.Path(OLD).read_text('utf-8-sig')"
    loaded = f"json.loads({text})"
    if is_lines:
        loaded = f"[json.loads(line) for line in {text}.split('\\n') if line.strip()]"
    saving = "to_json(NEW, orient='records', lines=True)"

    record = first_value[0] if _is_records(first_value) else first_value
    if not isinstance(record, dict):
        return None
    if not is_lines and is_by_columns(first_value):
        caveat = "; its fields seem to be whole columns"
        return Conversion(imports, f"pd.DataFrame({loaded}).{saving}", ".jsonl", caveat)
    path: list[str] = []
    inherited = []
    while not any(record.keys() >= set(layout) for layout in LAYOUTS):
        nested = [name for name, value in record.items() if _is_records(value)]
        if not nested:
            break
        inherited += [[*path, name] for name, value in record.items() if isinstance(value, str)]
        path.append(nested[0])
        record = record[nested[0]][0]
    if not path:
        return None
    fields = f"{path!r}, {inherited!r}, meta_prefix='outer.', errors='ignore'"
    caveat = f"; its examples seem to be nested, in {'.'.join(path)!r}"
    return Conversion(imports, f"pd.json_normalize({loaded}, {fields}).{saving}", ".jsonl", caveat)


def _is_records(value: Any) -> bool:
    """Whether a JSON value is a list of objects that are not chat messages."""
    is_list = isinstance(value, list) and bool(value)
    return is_list and isinstance(value[0], dict) and not is_messages(value)


def is_by_columns(value: Any) -> bool:
    """Whether a JSON value is a table by columns: lists, or cells under their rows' numbers."""
    if not isinstance(value, dict) or len(value) < 2:
        return False
    lengths = set()
    for cells in value.values():
        is_numbered = isinstance(cells, dict) and all(map(str.isdigit, cells))
        is_list = isinstance(cells, list) and not any(isinstance(cell, dict) for cell in cells)
        lengths.add(len(cells) if is_numbered or is_list else 0)
    return len(lengths) == 1 and min(lengths) > 1
