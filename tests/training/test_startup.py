"""A small study pays for no library and no worker that it does not use."""

import subprocess
import sys

import pytest

from memlab.sweep.compose import compose
from memlab.sweep.plan import local_groups

SMALL = "+sweep=grokking_phases size=45%,90% protocol.weight_decay=0,1 seed=0"
SCRIPT = """
import gc, sys
from memlab.training.startup import import_lightning
import_lightning()
import memlab.training.fit
assert not {"scipy.signal", "transformers", "torchmetrics.functional"} & set(sys.modules)
assert gc.isenabled()
%s
import torch, torchmetrics
from lightning.pytorch.core.module import Metric
mean = MeanMetric()
assert isinstance(mean, Metric) and mean(torch.tensor([1.0, 2.0])) == 1.5
assert torchmetrics.functional.mean_absolute_error(torch.ones(2), torch.zeros(2)) == 1
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "later",
    ["from torchmetrics import MeanMetric", "from torchmetrics.aggregation import MeanMetric"],
)
def test_torchmetrics_is_loaded_in_full_once_it_is_used(later):
    done = subprocess.run([sys.executable, "-c", SCRIPT % later], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("words", "workers"),
    [
        (f"{SMALL} protocol.max_updates=1000", 1),
        (f"{SMALL} protocol.max_updates=1000 workers=3", 3),
        (f"{SMALL} protocol.max_updates=1000 kernels=false", 8),
        (f"{SMALL} protocol.max_updates=20000", 8),
        ("model.num_layers=1,2 protocol.max_epochs=2", 8),  # a search's length is not known
    ],
)
def test_workers_are_started_only_if_the_work_may_outlast_their_start(
    words, workers, tmp_path, monkeypatch
):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    (group,) = local_groups(compose([*words.split(), "device=cpu", f"out={tmp_path}"]))
    assert group.workers == workers
