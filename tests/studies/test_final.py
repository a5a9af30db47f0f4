"""The final study, and what any study's answer says of a measure against the swept settings."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F

import memlab
from memlab.cli import main
from memlab.errors import SettingError
from memlab.report.text import latex
from tests.support import (
    GPT,
    count_updates,
    crossing_after,
    fitting_up_to,
    invent,
    job_for,
    next_command,
    scatter,
    train,
)

pytestmark = pytest.mark.usefixtures("no_figures")
MADE_UP = "study=final task=modular task.modulus=47 task.held_out=1000 seed=[0,1,2,3,4]"
ONE_RATE = f"{MADE_UP} size=500 protocol.lr=0.01"
REAL = (
    f"{GPT} model.num_layers=1 study=final task=modular task.modulus=7 task.held_out=15 size=30 "
    "protocol.lr=0.02 protocol.batch_size=16 protocol.max_updates=40 protocol.eval_every=20"
)


def ending_at(value, before=(0.0,)):
    """A `curve_for` whose validation accuracy passes through `before`, and ends near `value`."""

    def curve_for(spec):
        noise = np.random.default_rng([spec.seed, int(spec.name[:8], 16)]).normal(0, 0.005)
        val = [*before, round(min(value(spec) + noise, 1), 3)]
        steps = [100 * n for n in range(len(val))]
        curve = {"updates": steps, "epochs": steps, "loss": [1.0] * len(val), "val": val}
        return "budget", curve | {"train": [1.0] * len(val)}

    return curve_for


def answer(words, out, curve_for):
    invent(words, out, curve_for)
    results = memlab.load(out)
    return results, " ".join(results.summary().findings)


def decay(spec):
    return spec.protocol["weight_decay"]


def width(spec):
    return spec.recipe["model"]["hidden_size"]


def test_the_values_are_those_of_the_first_and_the_saved_model(tmp_path, monkeypatch):
    words = f"{REAL} study.measure=val_loss study.train_sample=5 save_weights=true"
    (trial,) = train(words, tmp_path)
    results, task = memlab.load(tmp_path), job_for(words).task
    model = results.model(trial.spec.name)

    def scored(examples):
        inputs, targets = (torch.tensor(a).long() for a in (examples.inputs, examples.targets))
        logits = model(inputs, targets).detach()
        right = (logits.argmax(2) == targets).all(1).float().mean()
        return float(F.cross_entropy(logits.mT, targets)), float(right)

    (row,) = results.final.itertuples()
    assert row.value == pytest.approx(scored(task.validation_set())[0], rel=1e-4)
    assert row.before == pytest.approx(math.log(task.shape.target_vocabulary), rel=0.05)
    assert trial.last("train") == pytest.approx(scored(task.training_set(0, 30))[1])
    assert results.summary().findings[0].startswith("After 40 updates, validation loss is ")
    counts = count_updates(monkeypatch)
    train(words.replace("val_loss", "train"), tmp_path)
    assert not counts and set(memlab.load(tmp_path).final["measure"]) == {"train", "val_loss"}


def test_each_example_has_its_text_group_and_place_in_its_file(tmp_path):
    rows = [(f"q{n}", f"a{n % 3}", ["even", "odd"][n % 2]) for n in [*range(12), 3]]
    file = pd.DataFrame(rows, columns=["input", "target", "group"])
    file.to_csv(tmp_path / "data.csv", index=False)
    words = f"study=final task=file task.path={tmp_path / 'data.csv'} size=8 protocol.lr=0.1"
    (trial,) = train(f"{words} protocol.max_updates=5 study.measure=train_odd", tmp_path / "out")
    results = memlab.load(tmp_path / "out")
    each = results.examples(trial.spec.name)
    assert each[[*file]].to_numpy().tolist() == file.iloc[each["place"]].to_numpy().tolist()
    assert results.final["value"].item() == each.query("group == 'odd'")["recalled"].mean()


def test_an_unknown_measure_is_refused_with_those_that_exist():
    with pytest.raises(SettingError, match="choose from loss, train, val, val_loss, weight_norm"):
        job_for(f"{REAL} study.measure=accuracy")


def test_a_preset_keeps_its_recipe_under_this_study():
    crossing, final = (job_for(f"+sweep=grokking size=700 {s}") for s in ("", "study=final"))
    assert final.protocol == crossing.protocol and final.study.measure == "val"


def test_accuracies_are_compared_by_their_difference(tmp_path):
    words = f"{ONE_RATE} protocol.weight_decay=0,1"
    results, text = answer(words, tmp_path, ending_at(lambda spec: 0.4 + 0.3 * decay(spec)))
    (row,) = results.effects.itertuples()
    assert row.difference_low < 0.3 < row.difference_high and row.verdict == "higher"
    assert text.startswith("weight_decay=1 is better than weight_decay=0: +30 points in validation")


def test_a_dip_is_named_with_its_place_and_is_no_trend(tmp_path):
    held_out = {8: 0.46, 16: 0.55, 48: 0.45, 128: 0.54, 256: 0.6}
    curve_for = ending_at(lambda s: held_out[width(s)])
    _, text = answer(f"{ONE_RATE} model.hidden_size=8,16,48,128,256", tmp_path, curve_for)
    assert "doubling" not in text and text.startswith(
        "There is a dip in validation accuracy: 45% at hidden_size=48, "
        "against 55% at hidden_size=16 and 60% at hidden_size=256."
    )


def test_a_trend_has_to_describe_every_step(tmp_path):
    words = f"{ONE_RATE} model.hidden_size=8,16,32"
    for name, steps in ("even", (0.2, 0.4, 0.6)), ("uneven", (0.2, 0.5, 0.6)):
        value = dict(zip((8, 16, 32), steps, strict=True))
        _, text = answer(words, tmp_path / name, ending_at(lambda s, v=value: v[width(s)]))
        assert ("+20 points" in text and "each doubling" in text) == (name == "even")


def test_a_ceiling_and_a_fall_are_said(tmp_path):
    words = f"{ONE_RATE} protocol.weight_decay=0,1"
    results, text = answer(words, tmp_path / "top", ending_at(lambda spec: 2))
    assert text.startswith("Every setting comes within 0.5% of the") and not results.needs()
    _, text = answer(ONE_RATE, tmp_path / "fell", ending_at(lambda spec: 0.43, (0, 0.9, 0.7)))
    assert "It was better at update 100, at 90%, and ended at 43%." in text


def test_a_crossing_that_did_not_last_says_so(tmp_path):
    words = "+sweep=grokking size=700 study.stop_when_crossed=false"

    def falling(spec):
        curve = {"updates": [2, 50, 100], "epochs": [1, 2, 3], "loss": [1, 1, 1]}
        return "budget", curve | {"train": [1, 1, 1], "val": [1, 0.6, 0.43], "cells": [[1]] * 3}

    summary = answer(words, tmp_path, falling)[0].summary()
    assert "43%" in " ".join(summary.findings + summary.warnings)


def test_each_side_is_compared_at_its_own_best_rate(tmp_path):
    """On average over the rates, the weight decay would win."""
    table = {0: {0.01: 0.5, 0.1: 0.9, 0.3: 0.1}, 1: {0.01: 0.6, 0.1: 0.7, 0.3: 0.7}}
    words = f"{MADE_UP} size=500 protocol.lr=0.01,0.1,0.3 protocol.weight_decay=0,1"
    results, text = answer(words, tmp_path, ending_at(lambda s: table[decay(s)][s.protocol["lr"]]))
    (row,) = results.effects.query("question").itertuples()
    assert row.difference == pytest.approx(-0.2, abs=0.01) and row.verdict == "lower"
    assert text.startswith("The best in validation accuracy is lr=0.1, weight_decay=0, at 90")
    shown = results.summary().displays[0]
    assert shown.headings == ["lr", "weight_decay=0", "weight_decay=1"]
    assert shown.rows[2][0] == "0.3"
    assert [round(float(cell.partition("%")[0])) for cell in shown.rows[2][1:]] == [10, 70]
    assert shown.best == {(1, 1)}
    table, effects = latex(results.summary()).split("\n\n")[1:]
    assert r"\label{tab:validation-accuracy}" in table and r"\textbf{90" in table
    assert "not the choice of validation examples" in table
    assert "Means over 5 seeds" in table and "at its best learning rate" in effects


def test_seeds_are_added_until_a_size_is_decided(tmp_path):
    words = f"{MADE_UP} seed=0 size=[200,400] protocol.lr=0.01"
    results, _ = answer(words, tmp_path, curve_for := ending_at(lambda spec: spec.size / 1000))
    results, text = answer(next_command(results), tmp_path, curve_for)
    assert "N = 400 is better than N = 200: +20 points" in text and not results.needs()


def test_compare_takes_any_measure_at_a_time_that_every_run_reached(tmp_path, capsys):
    times = crossing_after(lambda spec: (1000 - 500 * decay(spec)) * scatter(spec, 0.01))
    invent("+sweep=grokking size=700 protocol.weight_decay=0,1", tmp_path, times)
    soonest = memlab.load(tmp_path).trials["updates"].min()
    assert main(["compare", str(tmp_path), "measure=val"]) == 0
    assert f"After {soonest} updates, validation accuracy" in capsys.readouterr().out
    assert set(pd.read_csv(tmp_path / "compare_val" / "final.csv")["updates"]) == {soonest}
    assert main(["compare", str(tmp_path), "measure=acc"]) == 2
    assert "choose from loss, train, val" in capsys.readouterr().err


def test_compare_takes_another_trainers_logs(tmp_path, capsys):
    rows = [
        (name, 100, seed, step, base + step / 1000 + seed / 500)
        for name, base, last in (("adam", 0.5, 300), ("sgd", 0.2, 200))
        for seed in range(5)
        for step in range(100, last + 1, 100)
    ]
    pd.DataFrame(rows, columns=["opt", "size", "seed", "updates", "val"]).to_csv(tmp_path / "l.csv")
    memlab.analyze(tmp_path / "l.csv", tmp_path / "out", columns={"group": "opt"})
    assert main(["compare", str(tmp_path / "out"), "measure=val"]) == 0
    assert "sgd is worse than adam: -30 points in validation accuracy" in capsys.readouterr().out


def test_a_page_with_several_studies_says_what_each_part_is_about(tmp_path):
    invent("model=transformer", tmp_path, fitting_up_to(lambda spec: 9))
    _, text = answer(ONE_RATE, tmp_path, ending_at(lambda spec: 0.5))
    assert "The threshold study of transformer on random_mapping: " in text
    assert "The final study of mlp on modular: After 100 updates" in text
