import gc
import os
import pickle
from unittest import mock

import pytest
import torch
from hypothesis import settings

from memlab.sweep import compose

os.environ["WANDB_ERROR_REPORTING"] = "false"
torch.set_num_threads(1)  # as in a worker; more threads than cores make small models crawl
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_configs():
    """Hydra takes most of a second to read the built-in files, so each choice is read only once."""
    load, loaded = compose._load, {}

    def remembered(loader, words):
        if any(place.provider == "command-line" for place in loader.get_search_path().get_path()):
            return load(loader, words)
        if tuple(words) not in loaded:
            loaded[tuple(words)] = pickle.dumps(load(loader, words))
        return pickle.loads(loaded[tuple(words)])

    with mock.patch.object(compose, "_load", remembered):
        yield


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("memlab.report.drawing.write_figures", lambda *_: {})


def pytest_collection_finish():
    gc.freeze()  # or each collection would walk all that torch, pandas and transformers hold


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
