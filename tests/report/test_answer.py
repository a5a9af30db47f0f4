"""The findings say no more than the tables hold, and name everything that differs."""

import pandas as pd
import pytest

import memlab
from memlab.answers.labels import labels
from memlab.answers.statements import Aside
from memlab.report.answer import summarize
from memlab.report.text import markdown
from memlab.sweep.compose import compose
from tests.support import crossing_at, fitting_up_to, invent, words_of

FAITHFUL = ("", "+sweep=transformer_32k seed=0 model.num_heads=1 model.num_layers=1")
fits_twenty = fitting_up_to(lambda spec: 20)


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        (["+sweep=mlp_10k model.num_layers=1,2"], ["num_layers=1", "num_layers=2"]),
        (["model.num_layers=0,1"], ["num_layers=0", "num_layers=1"]),
        (["+sweep=nw_depth size=1k model.depth=3,4"], ["depth=3", "depth=4"]),
        (["model=mlp,transformer"], ["model=mlp", "model=transformer"]),
        (["protocol.clip=1,null"], ["clip=1", "clip=null"]),
        (
            ["model.num_layers=1", "model.num_layers=4 protocol.lr=0.1"],
            ["num_layers=1, lr=0.01", "num_layers=4, lr=0.1"],
        ),
    ],
)
def test_a_label_has_what_was_set_and_not_what_follows_from_it(commands, expected):
    jobs = [job for command in commands for job in compose(words_of(command)).jobs]
    settings = pd.DataFrame([job.manifest.settings for job in jobs], index=["a", "b"])
    settings = settings.drop(columns="study.levels", errors="ignore")  # a folder has lists as text
    assert labels(settings).tolist() == expected


@pytest.mark.parametrize(
    "overrides",
    [
        *FAITHFUL,
        "study.max_size=8",
        "protocol=converged protocol.lr=1",
        "protocol.lr=1e-6",
        "study.fit_accuracy=0.5",
        "protocol.plateau_patience=null",
        f"{FAITHFUL[1]} model.dropout=0",
    ],
)
@pytest.mark.slow
def test_only_a_measured_threshold_under_the_papers_recipe_is_compared(overrides, tmp_path):
    invent(overrides, tmp_path, fits_twenty)
    findings = " ".join(memlab.load(tmp_path).summary().findings)
    assert ("times the paper's value" in findings) == (overrides in FAITHFUL)


def test_the_headline_admits_to_configurations_without_an_estimate(tmp_path):
    swept = "model.num_layers=1,2"
    invent(swept, tmp_path, fits_twenty, skip=lambda spec: spec.recipe["model"]["num_layers"] == 2)
    summary = memlab.load(tmp_path).summary()
    assert summary.findings[0].startswith("For num_layers=1, under the paper's recipe, the model")
    assert "This is provisional, with 1 run unfinished." in summary.warnings
    assert summary.next_steps[0].text == "Next, to finish the runs:"


@pytest.mark.parametrize(
    ("largest", "expected"),
    [(500, "does not slow"), (2000, "takes 2.00 times as long"), (5000, "if it ever does")],
)
def test_the_headline_says_how_the_largest_size_fares(largest, expected, tmp_path):
    times = {1000: 1000, 2000: largest}
    invent("+sweep=nw_cpu size=[1k,2k]", tmp_path, lambda spec: crossing_at(times[spec.size], 4000))
    assert expected in memlab.load(tmp_path).summary().findings[0]


def test_the_headline_gives_the_accuracy_that_was_reached(tmp_path):
    curve = {"updates": [100], "epochs": [1], "loss": [1.0], "cells": [[0]]}
    curve |= {"train": [1.0], "val": [0.6]}
    invent("+sweep=nw_cpu size=[1k,2k]", tmp_path, lambda spec: ("budget", curve))
    finding = memlab.load(tmp_path).summary().findings[0]
    assert finding.startswith("No run reached") and finding.endswith("at 60% (training 100%).")


@pytest.mark.parametrize(
    ("update", "expected"), [(700, "it takes 700 updates to reach"), (5000, "No run reached")]
)
def test_one_size_gives_its_crossing_and_no_comparison(update, expected, tmp_path):
    invent("+sweep=nw_cpu size=1k", tmp_path, lambda spec: crossing_at(update, 4000))
    summary = memlab.load(tmp_path).summary()
    finding = summary.findings[0]
    assert expected in finding and "More data" not in finding and len(summary.displays) == 1


def test_a_configuration_keeps_the_warnings_of_trials_that_it_shares(tmp_path):
    for levels in ("[0.98]", "[0.5,0.98]"):
        overrides = f"+sweep=nw_cpu size=1k study.levels={levels}"
        invent(overrides, tmp_path, lambda spec: ("diverged", crossing_at(900, 200)[1]))
    results = memlab.load(tmp_path)
    assert len(results.settings) == 2 and len(results.trials) == 5
    for chosen in (None, results.settings.index[:1], results.settings.index[1:]):
        assert (
            (results if chosen is None else results.only(chosen))
            .summary()
            .warnings[0]
            .startswith("5 trials diverged")
        )


def test_a_partial_fit_claims_no_bits(tmp_path):
    invent("study.fit_accuracy=0.5,1", tmp_path, fits_twenty)
    table = memlab.load(tmp_path).threshold_summary.set_index("study.fit_accuracy")
    assert table["bits_per_parameter"].isna().to_dict() == {0.5: True, 1: False}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.slow
def test_a_level_met_before_training_is_called_so(tmp_path):
    rows = [f"{n},{seed},{u},0.51" for n in (10, 20, 30) for seed in range(3) for u in (0, 100)]
    (tmp_path / "log.csv").write_text("\n".join(["size,seed,updates,val", *rows]))
    results = memlab.analyze(tmp_path / "log.csv", tmp_path / "out", levels=[0.5])
    assert "is met before training" in results.summary().findings[0]


def test_an_answer_has_three_sentences_and_the_rest_become_notes(tmp_path):
    invent("seed=0", tmp_path, fits_twenty)
    results = memlab.load(tmp_path)
    summary = summarize(results, [(results, [Aside("d"), "a", Aside("e"), "b", "c"])])
    assert (summary.findings, summary.notes) == (["a", "b", "c"], ["d", "e"])
    assert "### Notes\n\n- d\n- e" in markdown(summary)


@pytest.mark.slow
def test_a_small_phase_diagram_names_its_phases_in_a_few_lines(tmp_path, no_figures, capsys):
    def curve_for(spec):
        outcome, curve = crossing_at(
            2000 if spec.size > 1000 and spec.protocol["weight_decay"] else 9000, 4000
        )
        return outcome, curve | {"train": [1.0] * len(curve["val"])}

    words = "+sweep=nw_cpu seed=0 size=[1k,2k] protocol.weight_decay=0,1"
    invent(words, tmp_path, curve_for)
    memlab.run([*words.split(), "logger=none", f"out={tmp_path}"])
    printed = capsys.readouterr().out
    assert "1 grokked (validation took 3 or more" in printed and "3 only memorized" in printed
    assert len(printed.splitlines()) <= 15


@pytest.mark.slow
def test_a_notebook_shows_the_answer_and_then_the_main_figure(tmp_path):
    invent("seed=[0,1] model.num_layers=1,2", tmp_path, fits_twenty)
    results = memlab.load(tmp_path)
    shown = results._repr_html_()
    assert (
        shown.index(results.summary().findings[0][-40:])
        < shown.index("<img")
        < shown.index("<table")
    )


@pytest.mark.parametrize("typed", ["45%", "12.5%", "1%", "100%"])
def test_a_share_is_shown_as_it_was_typed(tmp_path, typed):
    invent(f"+sweep=grokking seed=0 size={typed}", tmp_path, lambda spec: crossing_at(100, 400))
    assert typed in memlab.load(tmp_path).summary().displays[0].rows[0]
