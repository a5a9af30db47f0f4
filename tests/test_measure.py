"""A measure's meaning comes from its declaration, and never from its name."""

import json
import sys

import pandas as pd
import pytest

import memlab
from memlab import Measure
from tests.support import train

pytestmark = pytest.mark.usefixtures("no_figures")
METRICS = """
import torch
from memlab import Measure

def value(model, inputs, targets):
    logits = model(inputs, targets).flatten(0, 1)
    return torch.nn.functional.cross_entropy(logits, targets.flatten()).exp()

def perplexity(model, inputs, targets):
    return value(model, inputs, targets)

def declared(model, inputs, targets):
    return {Measure("perplexity", "loss", better="lower"): value(model, inputs, targets)}
"""
SMALL = "study=final model.hidden_size=16 protocol.max_updates=30 protocol.eval_every=30"
TWO_RATES = ("protocol.lr=1e-5", "protocol.lr=0.1")  # of which only the second learns


def answer(words, out):
    for rate in TWO_RATES:
        train(f"{SMALL} {words} {rate} seed=[0,1,2]", out)
    return memlab.load(out).summary()


@pytest.mark.parametrize(
    ("metric", "claim"), [("declared", "is better than"), ("perplexity", "is lower than")]
)
def test_a_metric_has_a_winner_only_if_it_declares_its_direction(
    metric, claim, tmp_path, monkeypatch
):
    (tmp_path / "probes_of_measures.py").write_text(METRICS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    words = f"task.length=2 size=20 metrics=[probes_of_measures.{metric}] study.measure=perplexity"
    summary = answer(words, tmp_path / "out")
    assert summary.findings[0].startswith(f"lr=0.1 {claim} lr=1e-05: ")
    assert summary.displays[0].best == ({(1, 1)} if metric == "declared" else set())


@pytest.mark.parametrize("group", ["glossary", "losses"])
def test_a_group_is_an_accuracy_whatever_it_is_called(group, tmp_path):
    rows = [{"input": f"q{n}", "target": f"a{n}", "group": [group, "b"][n % 2]} for n in range(20)]
    (tmp_path / "facts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    words = f"task=file task.path={tmp_path}/facts.jsonl study.measure=train_{group}"
    first = answer(words, tmp_path / "out").findings[0]
    assert first.startswith("lr=0.1 is better than lr=1e-05: +")
    assert f"points in training accuracy on {group}" in first


def test_the_count_of_examples_is_stored_and_not_guessed_from_the_values(tmp_path):
    for name, count in ("train", 40), ("held_out", 1000):
        table = pd.DataFrame({"x": [n % 2 * 10 + n / 5000 + count / 1e7 for n in range(count)]})
        table.assign(label=table.index % 2).to_csv(tmp_path / f"{name}.csv", index=False)
    files = f"task.path={tmp_path}/train.csv task.validation_path={tmp_path}/held_out.csv"
    trial, *_ = train(f"{SMALL} task=file {files} protocol.lr=0.1 seed=[0,1,2]", tmp_path / "out")
    assert (trial.measure("val").examples, trial.measure("train").examples) == (1000, 40)
    first = memlab.load(tmp_path / "out").summary().findings[0]
    assert "validation accuracy is 100% (95% CI 99.9% to 100%)" in first


@pytest.mark.parametrize("wrong", [{"kind": "percent"}, {"better": "min"}])
def test_a_wrong_declaration_is_refused_with_the_choices(wrong):
    with pytest.raises(ValueError, match="choose from"):
        Measure("x", **wrong)
