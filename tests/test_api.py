"""`memlab.run` with a model and data from Python, as a script or a notebook calls it."""

import copy
import inspect
import pickle
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import nbclient
import nbformat
import pandas as pd
import pytest
import torch
from torch import nn

import memlab
from memlab.config import python_objects
from memlab.errors import SettingError, StoreError, SweepError
from memlab.study import Study
from memlab.training.stack import Stack
from tests.pretrained import tiny
from tests.support import count_updates, tables

pytestmark = pytest.mark.usefixtures("no_figures")
X = torch.randn(60, 1, 4, 4, generator=torch.Generator().manual_seed(0)) + 2
Y = (X[:, 0, 0, 0] > 2).long()
QUICK = {
    "size": "100%",
    "protocol.lr": 3e-2,
    "protocol.max_updates": 30,
    "protocol.eval_every": 10,
    "protocol.warmup_updates": 0,
    "logger": "none",
    "workers": 1,
}
CELL = """\
from torch import nn

RATE = 0.1

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.Flatten())
        self.head = nn.Linear(32, 2)

    def forward(self, x):
        return self.head(nn.functional.dropout(self.features(x), RATE, self.training))
"""


def run_cell(source=CELL):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace


def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 2))


def run(out, model=linear, data=(X, Y), settings=None, **others):
    others = {"study": "final", "settings": QUICK | (settings or {})} | others
    return memlab.run(model=model, data=data, out=out, **others)


def test_a_notebooks_class_is_trained_once_and_gives_its_model_back(tmp_path, monkeypatch, capsys):
    cell, keep = run_cell(), {"save_weights": True}
    results = run(tmp_path, cell["Net"], (X[:40], Y[:40]), keep, validation=(X[40:], Y[40:]))
    assert "40" in capsys.readouterr().err.splitlines()[0]  # what was read
    trial = results.trials["trial"].item()
    with torch.no_grad():
        right = results.model(trial)(X).argmax(1) == Y
    last = results.curves.iloc[-1]
    assert last["train"] == pytest.approx(right[:40].float().mean()) and last["train"] > 0.9
    assert last["val"] == pytest.approx(right[40:].float().mean())

    updates, cell = count_updates(monkeypatch), run_cell()
    again = run(tmp_path, cell["Net"], (X[:40], Y[:40]), keep, validation=(X[40:], Y[40:]))
    assert not updates and again.trials["trial"].item() == trial
    cell["RATE"] = 0.2
    with pytest.raises(StoreError, match="a value that the code reads, has changed"):
        again.model(trial)


@pytest.mark.slow
def test_an_edit_or_one_label_trains_again_and_only_the_calls_results_come_back(tmp_path):
    relabelled = Y.clone()
    relabelled[0] = 1 - Y[0]
    few = {"protocol.max_updates": 1}
    calls = [
        run(tmp_path, run_cell()["Net"], settings=few),
        run(tmp_path, run_cell(CELL.replace("0.1", "0.2"))["Net"], settings=few),
        run(tmp_path, run_cell()["Net"], (X, relabelled), few),
    ]
    names = {results.trials["trial"].item() for results in calls}
    assert len(names) == 3 and set(memlab.load(tmp_path).trials["trial"]) == names


def test_every_trial_starts_from_a_modules_weights_and_the_module_is_left_alone(tmp_path):
    network = linear().eval()
    before = copy.deepcopy(network.state_dict())
    curves = run(tmp_path, network, settings={"seed": [0, 1]}).curves.groupby("seed")["loss"]
    expected = nn.functional.cross_entropy(network(X), Y).item()
    assert list(curves.first()) == pytest.approx([expected] * 2, rel=1e-5)
    assert curves.last().max() < 0.9 * expected
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert not network.training


def test_a_tensor_of_token_ids_reaches_an_embedding_as_it_is(tmp_path):
    ids = torch.randint(50, (40, 3), generator=torch.Generator().manual_seed(0))
    network = nn.Sequential(nn.Embedding(50, 2), nn.Flatten(), nn.Linear(6, 2))
    frozen = {"protocol.lr": 0, "protocol.max_updates": 1}
    loss = run(tmp_path, network, (ids, Y[:40]), frozen).trials["loss"].item()
    assert loss == pytest.approx(nn.functional.cross_entropy(network(ids), Y[:40]).item(), rel=1e-5)


@pytest.mark.slow
def test_a_folder_opens_without_the_code_and_without_unpickling(tmp_path, monkeypatch):
    trial = run(tmp_path, settings={"save_weights": True}).trials["trial"].item()
    monkeypatch.setattr(python_objects, "_objects", {})
    with mock.patch.multiple(pickle, load=None, loads=None, Unpickler=None):
        results = memlab.load(tmp_path)
        assert results.summary().findings and results.trials["trial"].item() == trial
    with pytest.raises(SettingError, match="make the same call"):
        results.model(trial)
    assert run(tmp_path, settings={"save_weights": True}).model(trial)(X).shape == (60, 2)


@pytest.mark.slow
def test_an_interrupted_call_carries_on_to_the_same_result(tmp_path, monkeypatch):
    net, step = run_cell()["Net"], Stack.training_step

    def interrupted(*arguments):
        step(*arguments)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("memlab.sweep.worker.HEARTBEAT_SECONDS", 0)
    interrupting = mock.patch.object(Stack, "training_step", interrupted)
    with interrupting, pytest.raises(SweepError, match="carries on"):
        run(tmp_path / "stopped", net)
    updates = count_updates(monkeypatch)
    resumed = run(tmp_path / "stopped", net).curves
    assert sum(updates) == 20
    assert list(resumed["loss"]) == list(run(tmp_path / "whole", net).curves["loss"])


@pytest.mark.slow
def test_the_command_to_reproduce_is_a_call_that_works(tmp_path, monkeypatch):
    results = run(tmp_path, sweep={"protocol.weight_decay": [0, 1]})
    configuration, _ = results.configurations.values()
    command = configuration.commands[0].text({"out": tmp_path})
    assert command.startswith("memlab.run([") and command.endswith("model=linear)")
    assert "python -m memlab" not in (tmp_path / "report.html").read_text()
    updates = count_updates(monkeypatch)
    assert list(eval(command).trials["trial"]) == list(results.trials["trial"]) and not updates


@dataclass(frozen=True, kw_only=True)
class LastValues(Study):
    column: str = "loss"

    def tables(self, configuration):
        values = [trial.last(self.column) for trial in configuration.trials]
        yield "last_values", pd.DataFrame({"value": values})


def largest_input(model, inputs, targets):
    return inputs.max()


def test_a_study_a_metric_and_an_optimizer_may_be_objects_too(tmp_path):
    settings = {"metrics": [largest_input], "protocol.optimizer": torch.optim.SGD}
    results = run(tmp_path, study=LastValues(column="largest_input"), settings=settings)
    assert results.last_values["value"].item() == pytest.approx(X.max().item())
    assert results.trials["protocol.optimizer._target_"].item() == "torch.optim.SGD"


@pytest.mark.slow
def test_a_model_that_cannot_be_pickled_trains_in_this_process(tmp_path, caplog):
    lock = threading.Lock()

    def locked():
        with lock:
            return nn.Sequential(linear(), nn.Tanh())

    results = run(tmp_path, locked, settings={"workers": 2}, sweep={"seed": [0, 1]})
    assert len(results.trials) == 2 and "locked cannot be sent to a worker" in caplog.text


@pytest.mark.slow
def test_the_example_in_the_help_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = re.search(r"```python\n(.*?)```", inspect.getdoc(memlab.run), re.DOTALL)[1]
    exec(textwrap.dedent(example), namespace := {})
    assert len(namespace["results"].trials) == 6
    accuracy = namespace["results"].curves.groupby("task.noise")["val"].last()
    assert accuracy[0] > 0.8 > accuracy[0.3] and not namespace["results"].summary().next_steps


@pytest.mark.slow
def test_the_guides_examples_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide = (Path(__file__).parents[1] / "docs" / "python.md").read_text()
    blocks = re.findall(r"^```python\n(.*?)^```", guide, re.DOTALL | re.MULTILINE)
    namespace = {"__name__": "__main__"}
    for block in blocks:
        if "transformers" not in block:  # it would download a model
            exec(block, namespace)
    assert len(blocks) > 3 and len(namespace["results"].trials)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "settings"),
    [
        ("threshold", {"size": None, "study.max_size": 8, "protocol.double_budget": False}),
        ("capacity", {"size": None, "study.trials": 4, "protocol.double_budget": False}),
        ("bits", {"task.random_labels": True}),
        ("forgetting", {"size": 20, "study.new_updates": 10}),
        ("crossing", {"size": [10, 30]}),
        ("sweet_spot", {"size": None, "study.max_trials": 4}),
        ("membership", {"study.models": 8}),
    ],
)
def test_every_study_takes_a_classifier_and_data(study, settings, tmp_path):
    data, validation = (X[:40], Y[:40]), (X[40:], Y[40:])
    results = run(tmp_path, run_cell()["Net"], data, settings, study=study, validation=validation)
    assert len(results.trials) and results.summary().findings
    assert set(results.trials["model._target_"]) == {"<python>.Net"}


@pytest.mark.slow
def test_a_loaded_language_model_learns_lists_of_strings_and_is_left_alone(tmp_path):
    model, tokenizer = tiny.load(tiny.save_model(tmp_path / "published"))
    model.get_input_embeddings().weight.data *= 1.5  # so that it is no longer what the files hold
    before = copy.deepcopy(model.state_dict())
    facts = ["The capital of France is", "The capital of Italy is"], ["Paris", "Rome"]
    settings = {"model.lora": None, "protocol.lr": 1e-2, "protocol.rehearse": 0, "logger": "none"}
    results = memlab.run(
        model=model, tokenizer=tokenizer, data=facts, settings=settings, out=tmp_path / "out"
    )
    assert set(results.trials["study"]) == {"finetune"}
    assert memlab.load(tmp_path / "out").ask(facts[0][1]) == "Rome"
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.slow
def test_two_workers_share_a_membership_job_and_get_what_one_does(tmp_path, capsys):
    scores = []
    for workers in (1, 2):
        settings = {"study.models": 8, "workers": workers, "protocol.eval_every": None}
        results = run(
            tmp_path / str(workers), run_cell()["Net"], (X, Y), settings, study="membership"
        )
        scores.append(results.memorization)
    assert "Training 2 jobs, 8 runs in all" in capsys.readouterr().err
    pd.testing.assert_frame_equal(*scores)


@pytest.mark.slow
def test_a_script_on_two_workers_gets_what_one_process_does(tmp_path):
    script = f"""{CELL}
import sys, torch, memlab
x = torch.randn(60, 1, 4, 4, generator=torch.Generator().manual_seed(0))
memlab.run(
    study="final",
    data=(x, x[:, 0, 0, 0] > 0),
    settings={QUICK} | {{"workers": int(sys.argv[1])}},
    sweep={{"model": [Net, lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, 2))]}},
    out="out",
)"""
    (tmp_path / "script.py").write_text(script)
    both = []
    for workers in "12":
        subprocess.run([sys.executable, "script.py", workers], cwd=tmp_path, check=True)
        both.append(tables(tmp_path / "out"))
        shutil.rmtree(tmp_path / "out")
    assert both[0] == both[1] and "<python>.Net" in both[0]["trials"]


@pytest.mark.slow
def test_a_notebook_shows_a_bar_and_carries_on_after_its_stop_button(tmp_path):
    call = f"""
import torch, memlab
x = torch.randn(60, 1, 4, 4, generator=torch.Generator().manual_seed(0))
def go():
    settings = {QUICK} | {{"workers": 2, "protocol.max_updates": 5000, "protocol.eval_every": 100}}
    return memlab.run(
        study="final", model=Net, data=(x, x[:, 0, 0, 0] > 0), settings=settings,
        sweep={{"seed": [0, 1]}}, out="out",
    )
"""
    press_stop = """
import os, pathlib, signal, threading, time
def press_stop():  # as Jupyter does, it signals the kernel's own group of processes
    board = pathlib.Path("out/.running")
    while not any("update" in path.read_text() for path in board.glob("*/*.status")):
        time.sleep(0.1)
    time.sleep(0.7)
    assert os.getpgid(0) == os.getpid()
    os.killpg(os.getpid(), signal.SIGINT)
threading.Thread(target=press_stop, daemon=True).start()
try:
    go()
except memlab.errors.SweepError as error:
    print(error, len(list(pathlib.Path().glob("out/checkpoints/*"))))
"""
    sources = [CELL + call, press_stop, CELL, "print(len(go().trials))"]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, sources)])
    client = nbclient.NotebookClient(notebook)
    with mock.patch.object(client, "process_message", wraps=client.process_message) as received:
        client.execute(cwd=tmp_path)
    messages = [call.args[0] for call in received.call_args_list]
    bars = [str(m["content"]) for m in messages if m["msg_type"] == "update_display_data"]
    assert any(re.search(r"update \d", bar) for bar in bars) and "2/2" in bars[-1]
    assert re.search("carries on from here [12]", str(notebook.cells[1].outputs))
    assert len(memlab.load(tmp_path / "out").trials) == 2
