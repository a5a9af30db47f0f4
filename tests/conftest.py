import os

import pytest
import torch
from hypothesis import settings

os.environ["WANDB_ERROR_REPORTING"] = "false"
torch.set_num_threads(1)  # as in a worker; more threads than cores make small models crawl
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("memlab.answers.plotting.write_figures", lambda *_: {})


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
