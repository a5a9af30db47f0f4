"""Comparisons as a user meets them: in a sweep's report, by `compare`, and from logs."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import memlab
from memlab.cli import main
from tests.support import crossing_after, fitting_up_to, invent, scatter

GRID = "+sweep=nw_cpu study.levels=[0.5,0.98] protocol.eval_every=20"
TIMES = {0: 1000, 0.1: 1000, 1: 500}  # by weight decay


def by_weight_decay(spec):
    return TIMES[spec.protocol["weight_decay"]] * scatter(spec, 0.03)


def overall(table):
    return table[table["question"] & table["size"].isna()]


@pytest.fixture
def swept(tmp_path, no_figures):
    words = f"{GRID} size=[1k,2k] protocol.weight_decay=0.1,0,1"
    invent(words, tmp_path, crossing_after(by_weight_decay))
    return tmp_path


def test_a_sweep_compares_each_value_with_the_first(swept):
    results = memlab.load(swept)
    table = overall(results.comparisons).set_index("value")
    assert table["baseline"].tolist() == [0.1, 0.1] and set(table["tests"]) == {2}
    assert table["verdict"].to_dict() == {0: "same", 1: "lower"}
    assert table.loc[1, "ratio_low"] < 0.5 < table.loc[1, "ratio_high"] < 0.6
    assert len(results.comparisons) == 2 * 3 * 2 * 2  # pairs; sizes and all; splits; levels
    text = " ".join(results.summary().findings)
    assert "weight_decay=0.1, weight_decay=1.0 generalizes sooner" in text
    assert f"is {table.loc[1, 'ratio']:.2f} (95% interval" in text and "for 2 pairs" in text


def test_the_forest_plot_has_a_mark_at_each_ratio(swept):
    results = memlab.load(swept)
    axes = results.figures()["comparisons"].axes[0]
    marks = [line.get_xdata()[0] for line in axes.lines if line.get_marker() in "Do"]
    assert sorted(marks) == sorted(results.comparisons.query("question")["ratio"])


def test_compare_picks_the_baseline_and_the_folder_remembers_it(swept, capsys):
    assert main(["compare", str(swept), "by=weight_decay", "baseline=1"]) == 0
    assert "weight_decay=1.0, weight_decay=0.0 generalizes later" in capsys.readouterr().out
    written = pd.read_csv(swept / "comparisons.csv")
    assert set(overall(written)["verdict"]) == {"higher"}
    for command in ("report", "compare"):
        assert main([command, str(swept)]) == 0
        assert pd.read_csv(swept / "comparisons.csv").equals(written)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("by=protocol.lr", "by=protocol.lr: has only one value"),
        ("by=wieght_decay", "no such setting"),
        ("by=weight_decay baseline=2", "choose from 0.0, 0.1, 1.0"),
        ("by=weight_decay by=lr", "give one results folder"),
    ],
)
def test_compare_refuses_and_changes_nothing(words, message, swept, capsys):
    assert main(["compare", str(swept), *words.split()]) == 2
    assert message in capsys.readouterr().err and not (swept / "baselines.json").exists()


def test_configurations_that_differ_twice_are_not_compared(tmp_path):
    for words in ("protocol.weight_decay=0", "protocol.weight_decay=1 protocol.lr=0.1"):
        invent(f"{GRID} size=1k {words}", tmp_path, crossing_after(by_weight_decay))
    assert memlab.load(tmp_path).comparisons.empty


def test_a_grid_of_two_settings_is_compared_along_each(tmp_path):
    words = f"{GRID} size=1k protocol.weight_decay=0,1 protocol.lr=0.01,0.1"
    invent(words, tmp_path, crossing_after(by_weight_decay))
    table = overall(memlab.load(tmp_path).comparisons)
    assert table.groupby("setting")["verdict"].agg(list).to_dict() == {
        "protocol.lr": ["same", "same"],
        "protocol.weight_decay": ["lower", "lower"],
    }


def test_a_side_that_never_crosses_is_later_by_at_least_the_budget(tmp_path):
    def time(spec):
        return 1000 * scatter(spec, 0.03) if spec.protocol["weight_decay"] else math.inf

    invent(f"{GRID} size=1k protocol.weight_decay=1,0", tmp_path, crossing_after(time))
    (row,) = overall(memlab.load(tmp_path).comparisons).itertuples()
    assert row.verdict == "higher" and math.isnan(row.ratio)
    assert 3.5 < row.ratio_low < 4 and row.ratio_high == math.inf


def test_a_sentence_names_the_size_that_goes_the_other_way(tmp_path):
    def time(spec):
        factor = {1000: 1.5, 2000: 0.25}[spec.size] if spec.protocol["weight_decay"] else 1
        return 2000 * factor * scatter(spec, 0.03)

    invent(f"{GRID} size=[1k,2k] protocol.weight_decay=0,1", tmp_path, crossing_after(time))
    sentence = memlab.load(tmp_path).summary().findings[-1]
    assert "generalizes sooner" in sentence and sentence.endswith("above 1 at N = 1,000.")


def test_thresholds_get_the_paired_t_interval(tmp_path):
    limits = {1: [400, 520, 450, 610, 480], 2: [210, 240, 260, 280, 200]}
    fits = fitting_up_to(lambda spec: limits[spec.recipe["model"]["num_layers"]][spec.seed])
    invent("+sweep=mlp_10k model.num_layers=1,2", tmp_path, fits)
    results = memlab.load(tmp_path)
    (row,) = results.comparisons.itertuples()
    expected = stats.ttest_rel(np.log(limits[2]), np.log(limits[1])).confidence_interval()
    assert (row.measure, row.verdict) == ("threshold", "lower")
    assert (row.ratio_low, row.ratio_high) == pytest.approx(np.exp(expected), rel=0.005)
    assert "num_layers=2 stores less" in results.summary().findings[-1]


def test_two_kinds_of_model_are_compared_by_n50(tmp_path):
    fits = fitting_up_to(lambda spec: 300 if spec.recipe["model"]["name"] == "mlp" else 100)
    words = "study=capacity protocol.lr=0.1 model=mlp,narrow_transformer model.budget=6k"
    invent(words, tmp_path, fits)
    (row,) = memlab.load(tmp_path).comparisons.itertuples()
    assert (row.setting, row.baseline, row.measure, row.verdict) == ("model", "mlp", "n50", "lower")
    assert row.ratio_low < 1 / 3 < row.ratio_high


def write_log(path, times):
    rows = [
        {"optimizer": name, "size": 100, "seed": seed, "updates": u, "val": int(u >= time)}
        for name, own in times.items()
        for seed, time in enumerate(own)
        for u in range(10, 1010, 10)
    ]
    pd.DataFrame(rows).to_csv(path, index=False)


def test_groups_of_logs_are_compared(tmp_path, no_figures, capsys):
    log, out = tmp_path / "log.csv", tmp_path / "out"
    write_log(log, {"adam": [600, 640, 700], "=muon": [300, 330, 340]})
    words = ["analyze", str(log), "columns.group=optimizer", "levels=[0.9]", f"out={out}"]
    assert main([*words, "baseline=adam"]) == 0
    assert "group=adam, group==muon generalizes sooner" in capsys.readouterr().out
    (row,) = overall(pd.read_csv(out / "comparisons.csv")).itertuples()
    assert (row.baseline, row.value) == ("adam", "'=muon")
    assert row.ratio == pytest.approx(stats.gmean([300 / 600, 330 / 640, 340 / 700]))
    assert main([*words, "baseline=sgd"]) == 2
    assert "baseline=sgd: no such group" in capsys.readouterr().err


def test_undecided_logs_get_advice_in_words(tmp_path):
    write_log(tmp_path / "log.csv", {"adam": [600, 400, 700], "muon": [400, 530, 540]})
    results = memlab.analyze(tmp_path / "log.csv", columns={"group": "optimizer"}, levels=[0.9])
    assert overall(results.comparisons)["reason"].tolist() == ["seeds"]
    step = results.summary().next_steps[-1]
    assert step.command is None and step.text.startswith("To decide the comparisons, try ")


@pytest.mark.parametrize(
    "commands",
    [
        ("model=mlp model.budget=10k", "model=transformer model.budget=128k"),
        ("model=mlp protocol.lr=0.1", "model=transformer protocol.lr=0.001"),
        ("+sweep=mlp_10k model.num_layers=1", "+sweep=transformer_ff4 model.num_layers=1"),
    ],
)
def test_a_setting_that_was_chosen_does_not_pass_for_a_groups_default(commands, tmp_path):
    for words in commands:
        invent(f"{words} seed=0", tmp_path, fitting_up_to(lambda spec: 5))
    table = memlab.load(tmp_path).comparisons
    assert table.empty or "model" not in set(table["setting"])


def test_the_defaults_that_a_group_brings_along_are_named(tmp_path):
    invent("model=mlp,transformer", tmp_path, fitting_up_to(lambda spec: 5))
    (warning,) = (w for w in memlab.load(tmp_path).summary().warnings if "also differ" in w)
    assert "protocol.lr" in warning and "model.hidden_size" in warning


def test_a_larger_budget_replaces_the_pair_and_adds_none(tmp_path):
    for budget in (400, 1800):
        words = f"{GRID} size=1k protocol.weight_decay=0,1 protocol.max_updates={budget}"
        invent(words, tmp_path, crossing_after(by_weight_decay))
    results = memlab.load(tmp_path)
    (row,) = overall(results.comparisons).to_dict("records")
    assert (row["verdict"], row["tests"], row["protocol.max_updates"]) == ("lower", 1, 1800)
    assert not results.summary().next_steps


def test_a_ratio_at_one_common_size_says_so(tmp_path):
    for words in ("protocol.weight_decay=0 size=1k,5k", "protocol.weight_decay=1 size=5k,10k"):
        invent(f"{GRID} {words}", tmp_path, crossing_after(by_weight_decay))
    assert "at N = 5,000 is 0.4" in memlab.load(tmp_path).summary().findings[-1]


def test_a_setting_that_only_one_side_has_stands_with_that_side(tmp_path):
    words = "protocol.optimizer={_target_:torch.optim.SGD,momentum:0.9},null"
    invent(f"{GRID} size=1k {words}", tmp_path, crossing_after(by_weight_decay))
    sentence = memlab.load(tmp_path).summary().findings[-1]
    assert "optimizer=SGD (momentum=0.9)" in sentence and not sentence.startswith("For")
