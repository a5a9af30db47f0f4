"""Comparisons as a user meets them: in a sweep's report, by `compare`, and from logs."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import memlab
from memlab.cli import main
from tests.support import crossing_after, fitting_up_to, invent, next_command, scatter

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
    best = results.effects.query("question and kind == 'pair'").set_index("value")
    assert best["baseline"].tolist() == [1, 1] and set(best["verdict"]) == {"higher"}
    close = best.sort_values("ratio").iloc[0]
    assert (
        f"weight_decay=1 is best, and next is weight_decay={close.name:g}, with "
        f"{close.ratio:.2f} times the updates to validation accuracy 0.98 "
        f"(95% CI {close.ratio_low:.2f} to {close.ratio_high:.2f})."
    ) in results.summary().findings


def thresholds(words, out, limit, deviation=0.05):
    """Results in which the threshold is `limit(layers, heads)`, with noise."""

    def noisy(spec):
        shape = [spec.recipe["model"][key] for key in ("num_layers", "num_heads")]
        return limit(*shape) * np.random.default_rng([spec.seed, *shape]).lognormal(0, deviation)

    invent(f"+sweep=transformer_64k {words}", out, fitting_up_to(noisy))
    return memlab.load(out)


@pytest.mark.slow
def test_a_steady_rise_is_a_trend_and_a_peak_is_a_best_value(tmp_path):
    def limit(layers, heads):
        return {1: 100, 2: 300, 3: 150}[layers] * 1.3 ** math.log2(heads)

    results = thresholds("model.num_heads=1,2,8", tmp_path, limit)
    stated = results.effects.query("question")
    (trend,) = stated.query("setting == 'model.num_heads'").itertuples()
    assert (trend.kind, trend.per) == ("trend", "doubling")
    assert 1.25 < trend.ratio_low < 1.3 < trend.ratio_high < 1.35
    assert "trend" not in set(stated.query("setting == 'model.num_layers'")["kind"])
    headline, layers, heads = results.summary().findings
    assert "num_layers=2, num_heads=8" in headline
    assert layers.startswith("num_layers=2 is best, and next is num_layers=3, with 0.")
    assert heads.startswith(
        "A larger num_heads is better than a smaller one: "
        f"on average, each doubling gives {trend.ratio:.2f} "
    )
    assert "depends on" not in str(results.summary().notes) and not results.summary().next_steps


def test_values_that_count_by_one_get_a_trend_for_each_unit(tmp_path):
    results = thresholds("model.num_heads=1", tmp_path, lambda layers, _: 400 / 2**layers)
    assert results.effects.query("question")["per"].tolist() == ["unit"]
    assert (
        results.summary()
        .findings[1]
        .startswith(
            "A larger num_layers is worse than a smaller one: on average, adding 1 gives 0.49 times"
        )
    )


def test_an_effect_that_turns_with_another_setting_says_so_once(tmp_path):
    words = "model.num_heads=1,2 model.num_layers=1,2"
    results = thresholds(words, tmp_path, lambda layers, heads: 200 if layers == heads else 100)
    rows = results.effects.query("kind == 'interaction'")
    assert set(rows["verdict"]) == {"higher"} and rows["ratio"].between(3.5, 4.5).all()
    answer = " ".join(results.summary().findings)
    assert answer.count("depends on") == 1 and "about the same" not in answer


@pytest.mark.parametrize(("gains", "is_in_answer"), [((1.1, 8), True), ((4, 8), False)])
@pytest.mark.slow
def test_an_interaction_that_outweighs_its_effect_is_in_the_answer(gains, is_in_answer, tmp_path):
    def threshold(layers, heads):
        return 100 * gains[heads - 1] ** (layers - 1)

    summary = thresholds("model.num_layers=1,2 model.num_heads=1,2", tmp_path, threshold).summary()
    assert ("depends on" in " ".join(summary.findings)) == is_in_answer
    assert ("depends on" in " ".join(summary.notes)) != is_in_answer


@pytest.mark.parametrize(
    ("words", "warned"),
    [("model.num_layers=1,2 model.hidden_size=8", True), ("model.hidden_size=8,16", False)],
)
def test_architectures_of_unequal_size_are_warned_of(words, warned, tmp_path):
    def parameters(spec):
        return spec.recipe["model"]["num_layers"] * spec.recipe["model"]["hidden_size"]

    invent(words, tmp_path, fitting_up_to(lambda spec: 5), parameters=parameters)
    warnings = " ".join(memlab.load(tmp_path).summary().warnings)
    assert ("one has 2.00 times another's parameters" in warnings) == warned


def by_optimizer_and_rate(spec):
    best = 0.1 if spec.protocol.get("optimizer") else 0.001
    slower = 1 + abs(math.log10(spec.protocol["lr"] / best))
    return (600 if best == 0.1 else 400) * slower * scatter(spec, 0.03)


@pytest.mark.slow
def test_two_optimizers_by_two_rates_lead_to_best_against_best(tmp_path):
    words = f"{GRID} size=1k protocol.optimizer=null,{{_target_:torch.optim.SGD}}"
    invent(f"{words} protocol.lr=0.001,0.1", tmp_path, crossing_after(by_optimizer_and_rate))
    results = memlab.load(tmp_path)
    best, compared, _ = results.summary().findings
    assert "is lr=0.001, AdamW, at 40" in best and "beats every other" in best
    assert compared.startswith("SGD is worse than AdamW: 1.")
    assert compared.endswith(", each at its best learning rate.")
    assert results.effects.query("question")["ratio"].item() == pytest.approx(1.5, rel=0.03)

    command = f"{words} protocol.lr_search=[0.001,0.1]"
    made = invent(command, tmp_path / "best", crossing_after(by_optimizer_and_rate))
    results = memlab.load(tmp_path / "best")
    assert results.summary().findings[0].startswith("SGD is worse than AdamW: 1.")
    assert results.effects.query("question")["ratio"].item() == pytest.approx(1.5, rel=0.03)
    assert len(results.lr_search) == 8 and len(made) == 8 + len(results.trials)
    assert results.lr_search["seed"].min() > 2**32 - 1
    assert sum("a better one may lie beyond" in text for text in results.summary().warnings) == 2
    assert "protocol.lr_search=[0.0003,0.001,0.1,0.3]" in next_command(results)


@pytest.mark.slow
def test_compare_picks_the_baseline_and_the_folder_remembers_it(swept, capsys):
    assert main(["compare", str(swept), "by=weight_decay", "baseline=1"]) == 0
    assert (
        "weight_decay=1 is better than weight_decay=0 and weight_decay=0.1"
        in capsys.readouterr().out
    )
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
        ("by=weight_decay baseline=2", "choose from 0, 0.1, 1"),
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
    findings = memlab.load(tmp_path).summary().findings
    (dependence,) = (text for text in findings if "weight_decay" in text and "depends" in text)
    assert "is better than" not in str(findings)
    assert re.search(r"on N: 0\.2\d times at N = 2,000, and 1\.\d+ times at N = 1,000", dependence)


def test_the_ratio_of_thresholds_is_that_of_the_tables_means(tmp_path):
    limits = {1: [400, 520, 450, 610, 480], 2: [210, 240, 260, 280, 200]}
    fits = fitting_up_to(lambda spec: limits[spec.recipe["model"]["num_layers"]][spec.seed])
    invent("+sweep=mlp_10k model.num_layers=1,2", tmp_path, fits)
    results = memlab.load(tmp_path)
    (row,) = results.comparisons.itertuples()
    assert (row.measure, row.verdict) == ("threshold", "lower")
    assert row.ratio == pytest.approx(np.mean(limits[2]) / np.mean(limits[1]))
    assert "num_layers=2 is worse than num_layers=1" in results.summary().findings[1]


def test_erratic_cells_do_not_hide_a_difference_between_steady_ones(tmp_path):
    limits = [
        [269, 275, 284, 288, 270],
        [552, 544, 544, 538, 544],
        [480, 512, 456, 480, 438],
        [288, 192, 175, 168, 256],
        [98, 78, 1, 96, 85],
        [1, 1, 1, 1, 1],
    ]
    fits = fitting_up_to(lambda spec: limits[spec.recipe["model"]["num_layers"]][spec.seed])
    invent("+sweep=mlp_10k", tmp_path, fits)
    summary = memlab.load(tmp_path).summary()
    assert summary.findings[1].startswith(
        "num_layers=1 is best, and next is num_layers=2, with 0.87"
    )
    assert not summary.next_steps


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
    assert "=muon is better than adam" in capsys.readouterr().out
    (row,) = overall(pd.read_csv(out / "comparisons.csv")).itertuples()
    assert (row.baseline, row.value) == ("adam", "'=muon")
    assert row.ratio == pytest.approx(stats.hmean([300, 330, 340]) / stats.hmean([600, 640, 700]))
    assert main([*words, "baseline=sgd"]) == 2
    assert "baseline=sgd: no such group" in capsys.readouterr().err


def test_undecided_logs_get_advice_in_words(tmp_path):
    write_log(tmp_path / "log.csv", {"adam": [600, 400, 700], "muon": [400, 530, 540]})
    results = memlab.analyze(tmp_path / "log.csv", columns={"group": "optimizer"}, levels=[0.9])
    assert overall(results.comparisons)["reason"].tolist() == ["seeds"]
    step = results.summary().next_steps[-1]
    assert step.command is None and "more runs are needed" in step.text


def test_groups_that_are_numbers_get_a_trend(tmp_path):
    times = {str(width): np.array([760, 800, 860]) / width**0.5 for width in (16, 1, 4)}
    write_log(tmp_path / "log.csv", times)
    results = memlab.analyze(tmp_path / "log.csv", columns={"group": "optimizer"}, levels=[0.9])
    (row,) = results.effects.query("question").itertuples()
    assert (row.kind, row.per, row.verdict) == ("trend", "doubling", "lower")
    assert row.ratio == pytest.approx(0.5**0.5, rel=0.02)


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
    assert "protocol.lr" in warning


def test_a_larger_budget_replaces_the_pair_and_adds_none(tmp_path):
    for budget in (400, 1800):
        words = f"{GRID} size=1k protocol.weight_decay=0,1 protocol.max_updates={budget}"
        invent(words, tmp_path, crossing_after(by_weight_decay))
    results = memlab.load(tmp_path)
    (row,) = overall(results.comparisons).to_dict("records")
    assert (row["verdict"], row["tests"], row["protocol.max_updates"]) == ("lower", 1, 1800)
    assert not results.summary().next_steps


@pytest.mark.parametrize(
    "commands", [("1800", "1800,1200"), ("1200", "1200,1800"), ("1200,1500", "1200,1800")]
)
def test_budgets_that_one_command_sweeps_are_compared_though_one_was_run_before(commands, tmp_path):
    for budgets in commands:
        words = f"{GRID} size=1k seed=[0,1] protocol.max_updates={budgets}"
        invent(words, tmp_path, crossing_after(by_weight_decay))
    rows = overall(memlab.load(tmp_path).comparisons)
    assert {1200, 1800} in [{row.baseline, row.value} for row in rows.itertuples()]


def test_a_ratio_keeps_to_the_sizes_that_both_sides_have(tmp_path):
    for words in ("protocol.weight_decay=0 size=1k,5k", "protocol.weight_decay=1 size=5k,10k"):
        invent(
            f"{GRID} {words}", tmp_path, crossing_after(lambda s: by_weight_decay(s) * s.size / 5e3)
        )
    ratio = memlab.load(tmp_path).effects.query("question")["ratio"].item()
    assert ratio == pytest.approx(0.5, rel=0.05)


def test_a_model_that_fits_every_size_tried_is_ranked_by_that_bound(tmp_path):
    limits = {1: 50, 2: 200, 4: 10**6}
    fits = fitting_up_to(lambda spec: limits[spec.recipe["model"]["num_layers"]])
    words = "study=capacity study.max_size=2k protocol.lr=0.1 model=mlp model.num_layers=1,2,4"
    invent(words, tmp_path, fits)
    (ranking,) = [text for text in memlab.load(tmp_path).summary().findings if " best" in text]
    assert ranking.startswith("num_layers=4 is best, and next is num_layers=2, with at most ")


def test_the_best_rate_that_was_tried_is_not_taken_for_the_end_of_the_list(tmp_path):
    def warnings(rates):
        fits = fitting_up_to(lambda spec: 10**6 if spec.protocol["lr"] == 0.1 else 20)
        words = f"study=threshold study.max_size=64 protocol.lr=null protocol.lr_search={rates}"
        invent(f"model=mlp seed=0 {words}", tmp_path / str(len(rates)), fits)
        results = memlab.load(tmp_path / str(len(rates)))
        assert results.lr_search["protocol.lr"].max() == 0.1
        return [text for text in results.summary().warnings if "best learning rate" in text]

    assert not warnings("[1e-4,1e-3,1e-2,0.1,1]")
    assert "the highest of protocol.lr_search, 0.1" in warnings("[1e-3,1e-2,0.1]")[0]
