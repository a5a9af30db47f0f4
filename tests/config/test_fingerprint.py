"""A notebook's cell gets the same hash when it is run again, and another after any real edit."""

import copy
import importlib
import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from memlab.config import python_objects
from memlab.config.fingerprint import Fingerprint

CELL = """\
import dataclasses, enum, functools
import numpy as np
import torch
from torch import nn

WIDTH = 8
UNUSED = 1
PRIOR = torch.tensor([0.0, 1.0])
MASK = np.array([1, 1, 1, 0])
KINDS = {"relu", "tanh", "gelu"}

class Mode(enum.Enum):
    PLAIN = 10

@dataclasses.dataclass
class Config:
    depth: int = 2

@functools.cache
def gain():
    return 1.5

def activation(x, slope=0.1):
    return nn.functional.leaky_relu(x, slope)  # a comment

class Base(nn.Module):
    scale = 3.0

    @torch.no_grad()
    def offset(self):
        return 0.25

    @property
    def shift(self):
        return 0.75

    @staticmethod
    def squash(x):
        return x.tanh()

class Net(Base):
    def __init__(self, config, rate):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, WIDTH) for _ in range(config.depth)])
        self.head = nn.Linear(WIDTH, 2)

    def forward(self, x):
        x = x * torch.from_numpy(MASK) * gain() * Mode.PLAIN.value * len(KINDS)
        return self.head(activation(sum(layer(x) for layer in self.layers))) + PRIOR

def maker(rate):
    return lambda: Net(Config(), rate)

model = functools.partial(maker(0.5))
"""
EDITS = {
    "a global": ("WIDTH = 8", "WIDTH = 9"),
    "a tensor": ("[0.0, 1.0]", "[0.0, 2.0]"),
    "an array": ("[1, 1, 1, 0]", "[1, 1, 0, 1]"),
    "a set": ('"gelu"', '"silu"'),
    "an enum": ("PLAIN = 10", "PLAIN = 11"),
    "a dataclass's default": ("int = 2", "int = 3"),
    "a cached function": ("return 1.5", "return 2.5"),
    "a default argument": ("slope=0.1", "slope=0.2"),
    "a library's function": ("leaky_relu", "elu"),
    "a base class's attribute": ("scale = 3.0", "scale = 4.0"),
    "a decorated method": ("0.25", "0.35"),
    "a property": ("0.75", "0.85"),
    "a static method": ("x.tanh()", "x.sin()"),
    "a comprehension": ("Linear(4,", "Linear(5,"),
    "an operator": ("+ PRIOR", "- PRIOR"),
    "a closure": ("maker(0.5)", "maker(0.6)"),
}


def run_cell(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace["model"]


def digest(value):
    return Fingerprint(value).digest


@pytest.mark.parametrize("edit", EDITS)
def test_any_edit_that_the_model_can_see_changes_the_hash(edit):
    assert CELL.count(EDITS[edit][0]) == 1
    assert digest(run_cell(CELL.replace(*EDITS[edit]))) != digest(run_cell(CELL))


@pytest.mark.parametrize(
    "edit", [("", ""), ("a comment", "another"), ("UNUSED = 1", "\n\nUNUSED = 2")]
)
def test_running_it_again_or_an_edit_that_it_cannot_see_does_not(edit):
    assert digest(run_cell(CELL.replace(*edit, 1))) == digest(run_cell(CELL))


def test_nor_does_building_copying_calling_or_pickling_the_model():
    model = run_cell(CELL)
    before = digest(model)
    copy.deepcopy(model())(torch.zeros(2, 4)).sum().backward()
    (packed,) = python_objects.pack([python_objects.register(model, "net")]).values()
    assert digest(model) == before
    assert pickle.loads(packed)()(torch.zeros(3, 4)).shape == (3, 2)


def test_a_class_from_exec_without_a_module_name_is_not_taken_for_a_built_in():
    def hashed(value):
        namespace = {}
        exec(f"class Net:\n    def forward(self): return {value}", namespace)
        return digest(namespace["Net"])

    assert hashed(1) == hashed(1) != hashed(2)


def test_a_script_that_a_library_started_is_still_the_users(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", pytest.__spec__, raising=False)
    assert digest(run_cell("model = lambda: 1")) != digest(run_cell("model = lambda: 2"))


def test_another_process_gets_the_same_hash():
    cell = "KINDS = {'a', 'b', 'c', 'd'}\ndef model(x): return x in {'e', 'f', 'g'} or KINDS"
    script = f"from memlab.config.fingerprint import *\n{cell}\nprint(Fingerprint(model).digest)"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == digest(run_cell(cell))


@pytest.mark.parametrize(
    "cell",
    [
        "import layers_of_mine\nmodel = lambda: layers_of_mine.width()",
        "from layers_of_mine import width\nmodel = lambda: width()",
        "def model():\n    from layers_of_mine import width\n    return width()",
    ],
)
def test_a_local_module_counts_as_it_was_imported(cell, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "layers_of_mine.py").write_text("def width(): return 1")
    module = importlib.import_module("layers_of_mine")
    try:
        before = digest(run_cell(cell))
        (tmp_path / "layers_of_mine.py").write_text("def width(): return 22")
        assert digest(run_cell(cell)) == before
        importlib.reload(module)
        assert digest(run_cell(cell)) != before
    finally:
        del sys.modules["layers_of_mine"]


def test_a_worker_gets_the_code_that_was_hashed_and_not_the_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited_later.py").write_text("def width(): return 1")
    reference = python_objects.register(importlib.import_module("edited_later").width, "width")
    packed = python_objects.pack([f"model._target_='{reference}'"])
    (tmp_path / "edited_later.py").write_text("def width(): return 22")
    del sys.modules["edited_later"]
    assert pickle.loads(packed[reference])() == 1


def test_a_module_counts_with_its_weights_and_which_of_them_are_frozen():
    network = torch.nn.Linear(2, 2)
    same, nudged, frozen = (copy.deepcopy(network) for _ in range(3))
    same(torch.ones(2)).sum().backward()
    nudged.bias.data[0] += 1e-3
    frozen.bias.requires_grad_(False)
    assert digest(network) == digest(same)
    assert len({digest(network), digest(nudged), digest(frozen)}) == 3


def test_tables_cycles_and_what_cannot_be_pickled_are_hashed():
    def value(label):
        frame = pd.DataFrame({"x": np.arange(3.0), "y": ["a", "b", label]})
        cycle = [frame, threading.Lock()]
        cycle.append(cycle)
        return cycle

    assert digest(value("c")) == digest(value("c")) != digest(value("d"))


PLAIN_DATA = st.recursive(
    st.none() | st.integers(0, 2) | st.text("ab:1", max_size=2),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text("ab", max_size=1), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(PLAIN_DATA, PLAIN_DATA)
def test_plain_data_has_equal_hashes_exactly_if_it_is_written_alike(first, second):
    first, second = eval(repr(first)), eval(repr(second))  # so that no list is there twice
    assert (digest(first) == digest(second)) == (repr(first) == repr(second))
