"""A file that memlab does not read gets two lines of Python. Each is tested by running it."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import re
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from sklearn.datasets import dump_svmlight_file

from memlab.errors import SettingError
from memlab.tasks.file import FileTask
from tests.tasks.test_file import everything
from tests.tasks.test_numbers import npz

X = np.array([[0.5, 0], [0.25, -1.5], [0, 2.75], [1.5, 1]])
Y = np.array([0, 1, 1, 0])
TABLE = pd.DataFrame(X, columns=["u", "v"]).assign(label=Y)
CSV = TABLE.to_csv(index=False)
FACTS = [("Where is Zoë?", "Port Elm"), ("Who?", "Bo")]
PAIRS = pd.DataFrame(FACTS, columns=["question", "answer"])
PARAGRAPHS = [
    {"context": "Text.", "qas": [{"id": q, "question": q, "answers": [{"text": a, "start": 0}]}]}
    for q, a in FACTS
]


def written(write):
    """The bytes that a function writes to a file."""
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zipped(buffer):
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("table.csv", CSV)


def streamed(buffer):
    table = pa.table(TABLE)
    with pa.ipc.new_stream(buffer, table.schema) as stream:
        stream.write_table(table)


def following_the_advice(content, cause):
    """Runs the two lines in a file's refusal, and returns the task that it then names."""
    path = "my 'own' OLD.data"
    with open(path, "wb") as file:  # noqa: PTH123
        file.write(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(SettingError, match=cause) as refusal:
        FileTask(path=path)
    message, *code = str(refusal.value).splitlines()
    assert len(code) == 2
    exec("\n".join(line.strip() for line in code), {"your_loader": lambda path: (X, Y)})
    return FileTask(path=re.search(r"then use task\.path=(\S+):$", message)[1])


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


ARFF = "% Title\n@RELATION t\n@attribute u real\n@attribute v real\n@attribute class {0,1}\n@data\n"
NUMBERS = {
    "gzip": gzip.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode()),
    "zip archive": written(zipped),
    "Feather": written(TABLE.to_feather),
    "Arrow stream": written(streamed),
    "a pickle.*only if you trust it": pickle.dumps(TABLE),
    "Python objects.*only if you trust it": npz(x=X.astype(object), y=Y.astype(object)),
    "one NumPy array": written(lambda file: np.save(file, X)),
    "PyTorch": written(lambda file: torch.save((torch.tensor(X), torch.tensor(Y)), file)),
    "ARFF": ARFF + TABLE.to_csv(index=False, header=False),
    "LIBSVM": written(lambda file: dump_svmlight_file(X, Y, file)),
    "NUL character": b"MATLAB\0\1",
    "whole columns": TABLE.to_json(),
}


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # a script leaves its files to be closed
@pytest.mark.parametrize(("cause", "content"), NUMBERS.items(), ids=NUMBERS)
def test_the_advice_brings_numbers_in(task_of, cause, content):
    np.save("labels.npy", Y)
    assert following_the_advice(content, cause).identity() == task_of(CSV).identity()


TEXTS = {
    "UTF-16": PAIRS.to_csv().encode("utf-16"),
    "line 2 is not UTF-8": PAIRS.to_csv().encode("cp1252"),
    "nested, in 'data.paragraphs.qas'": json.dumps(
        {"version": "1", "data": [{"title": "t", "paragraphs": PARAGRAPHS}]}
    ),
    "whole columns": json.dumps(PAIRS.to_dict("list")),
    "nested, in 'qas'": "\n".join(map(json.dumps, PARAGRAPHS)),
    "nested, in 'train'": json.dumps(dict.fromkeys(["train", "test"], PAIRS.to_dict("records"))),
}


@pytest.mark.parametrize(("cause", "content"), TEXTS.items(), ids=TEXTS)
def test_the_advice_brings_text_in(cause, content):
    assert everything(following_the_advice(content, cause)) == FACTS


def test_the_advice_brings_a_spreadsheet_in(task_of):
    pytest.importorskip("openpyxl")
    content = written(lambda file: TABLE.to_excel(file, index=False))
    assert following_the_advice(content, "a spreadsheet").identity() == task_of(CSV).identity()
