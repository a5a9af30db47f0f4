"""Which comparisons a sweep gets, and what `effects.csv` and `comparisons.csv` then hold."""

import itertools
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import memlab
from memlab.analysis.effects import pair
from memlab.analysis.samples import Sample
from memlab.answers.effect_tables import effects_table, pairs_table
from memlab.answers.effects import find_effects, matched
from memlab.answers.measured import Measured
from memlab.answers.pairs import Pair
from memlab.answers.tables import Tables
from memlab.measure import Measure
from tests.support import crossing_after, invent, scatter

ACCURACY = Measure("val", "accuracy", "higher")
COUNT = Measure("threshold", "count", "higher")
ESTIMATES = [f"{kind}{end}" for kind in ("ratio", "difference") for end in ("", "_low", "_high")]


def compared(axes, runs, measure=COUNT, sizes=(None,), sequential=False, baselines=None):
    """Both tables and each setting's effects, for a grid of cells with `runs(*values, size)`."""
    cells = list(itertools.product(*axes.values()))
    settings = pd.DataFrame(cells, list(map(str, cells)), list(axes))
    configurations = dict.fromkeys(settings.index, SimpleNamespace(is_sequential=sequential))
    results = Tables(Path(), settings, {}, configurations)
    step = 1 / 500 if measure.kind == "accuracy" else 0

    def sample(values):
        return Sample.of(values, False, range(len(values)), step, measure.kind)

    measures = [
        Measured(str(cell), measure, {size: sample(runs(*cell, size)) for size in sizes})
        for cell in cells
    ]
    pairs = []
    for place, (name, (first, *_)) in enumerate(axes.items()):
        for cell in cells:
            if cell[place] != first:
                baseline = (*cell[:place], first, *cell[place + 1 :])
                pairs.append(Pair(name, str(baseline), str(cell), first, cell[place]))
    matches = matched(pairs, measures)
    found = find_effects(results, matches, baselines or {})
    by_setting = {setting.setting: setting for setting in found}
    return effects_table(found), pairs_table(results, matches, in_full=False), by_setting


def noisy(level, seeds=3, deviation=0.05, seed=0):
    """Runs about `level(*values)`, with log-normal noise."""
    rng = np.random.default_rng(seed)
    return lambda *cell: level(*cell[:-1]) * rng.lognormal(0, deviation, seeds)


def tuning_sweep(**options):
    """Weight decay by learning rate. Only a decay of 1 does well at the higher rates."""

    def level(decay, rate):
        return {0: 0.94 - 4 * rate, 0.1: 0.945 - 3 * rate, 1: 0.97, 3: 0.92}[decay]

    axes = {"decay": [0, 0.1, 1, 3], "protocol.lr": [1e-3, 3e-3, 1e-2, 3e-2]}
    return compared(axes, noisy(level, deviation=0.004), ACCURACY, **options)


def test_a_tuned_setting_is_decided_from_three_seeds_at_its_best_rates():
    effects, _, settings = tuning_sweep()
    stated = effects.query("question").set_index("value")
    assert set(stated["setting"]) == {"decay"} and set(stated["baseline"]) == {1}
    assert set(stated["verdict"]) == {"lower"} and settings["decay"].stated[0].evidence.choices == 4
    assert stated.loc[0, "difference"] == pytest.approx(0.936 - 0.97, abs=0.007)


@pytest.mark.parametrize("sequential", [False, True])
def test_a_against_b_mirrors_b_against_a_and_a_ratio_agrees_with_its_difference(sequential):
    effects, single_pairs, _ = tuning_sweep(sequential=sequential)
    rows = effects.query("setting == 'decay' and kind == 'pair'").set_index(["baseline", "value"])
    there, back = rows.loc[0, 1], rows.loc[1, 0]
    assert there["difference_low"] == pytest.approx(-back["difference_high"])
    assert there["ratio_low"] == pytest.approx(1 / back["ratio_high"])
    assert there["p_value"] == pytest.approx(back["p_value"])
    for table in (rows, single_pairs):
        baseline = table["difference"] / (table["ratio"] - 1)
        for end in ("_low", "_high"):
            implied = baseline * (table[f"ratio{end}"] - 1)
            assert np.allclose(implied, table[f"difference{end}"], atol=0.01)
            assert (np.sign(implied) == np.sign(table[f"difference{end}"])).all()


@pytest.mark.parametrize("sizes", [(None,), (100, 200, 400)])
def test_both_tables_give_one_interval_which_is_narrower_than_a_lone_pairs(sizes):
    axes, runs = {"optimizer": list("abcde")}, noisy(lambda name: 100)
    effects, single_pairs, settings = compared(
        axes, runs, sizes=sizes, baselines={"optimizer": "a"}
    )
    overall = single_pairs[single_pairs["size"].isna()]
    assert np.allclose(effects.query("question")[ESTIMATES[:3]], overall[ESTIMATES[:3]])
    assert set(overall["tests"]) == {4}
    if sizes == (None,):
        sides = [row.evidence.placed_results[0] for row in settings["optimizer"].stated]
        alone = [pair(first, second, 4) for (_, first), (_, second) in sides]
        width = np.log(overall["ratio_high"] / overall["ratio_low"]).mean()
        assert width < 0.6 * np.mean([math.log(e.ratio_high / e.ratio_low) for e in alone])


def test_a_seed_that_favours_one_value_at_every_size_counts_once():
    rng = np.random.default_rng(0)
    luck = {name: rng.standard_normal(5) for name in "abcd"}

    def runs(name, size):
        return luck[name] + 0.01 * rng.standard_normal(5)

    axes, measure = {"x": list(luck)}, Measure("score")
    widths = []
    for sizes in [(None,), range(1, 9)]:
        table = compared(axes, runs, measure, sizes)[0].query("question")
        widths.append((table["difference_high"] - table["difference_low"]).mean())
    assert widths[1] == pytest.approx(widths[0], rel=0.05)


def test_two_values_get_the_paired_t_test():
    runs = {"a": [0.1, 0.02, 0], "b": [0.96, 1, 1]}
    effects, _, _ = compared({"x": ["a", "b"]}, lambda name, _: runs[name], ACCURACY)
    assert effects["p_value"].item() == pytest.approx(stats.ttest_rel(*runs.values()).pvalue)


def test_a_steady_rise_is_a_trend_and_a_peak_is_a_turn():
    def level(heads, layers):
        return {1: 100, 2: 300, 3: 150}[layers] * 1.3 ** math.log2(heads)

    _, _, settings = compared({"heads": [1, 2, 8], "layers": [1, 2, 3]}, noisy(level, seeds=5))
    (trend,) = settings["heads"].stated
    assert trend.per == "doubling" and trend.effect.ratio_low < 1.3 < trend.effect.ratio_high
    assert not settings["heads"].turn and not any(d.matters for d in trend.dependences)
    layers = settings["layers"]
    assert (layers.turn.kind, layers.turn.values) == ("peak", (1, 2, 3))
    assert layers.of_the_best and [row.baseline for row in layers.stated] == [2, 2]


def test_an_effect_that_changes_sign_is_an_interaction():
    effects, _, settings = compared(
        {"x": [1, 2], "y": [1, 2]}, noisy(lambda x, y: 200 if x == y else 100, seeds=5)
    )
    (dependence,) = settings["x"].stated[0].dependences
    assert dependence.matters and (dependence.other, dependence.values) == ("y", (1, 2))
    assert effects.query("kind == 'interaction'")["ratio"].between(3.5, 4.5).all()


def test_a_measure_with_no_direction_has_no_best_value_or_rate():
    axes = {"x": list("abc"), "protocol.lr": [0.1, 1]}
    runs = noisy(lambda name, rate: 1 + 9 * rate * (name == "c"))
    setting = compared(axes, runs, Measure("norm", "ratio"))[2]["x"]
    assert not setting.of_the_best and setting.stated[0].evidence.choices == 1
    assert setting.stated[1].effect.ratio == pytest.approx(math.sqrt(19), rel=0.1)


@pytest.mark.slow
def test_equal_values_are_seldom_told_apart():
    wrong = 0
    for seed in range(200):
        runs = noisy(lambda name: 100, seeds=5, deviation=0.3, seed=seed)
        stated = compared({"x": list("abcdef")}, runs)[2]["x"].stated
        wrong += any(row.effect.is_different for row in stated)
    assert wrong <= 15


def test_a_sweeps_folder_has_both_tables_with_their_documented_columns(tmp_path):
    def time(spec):
        return {0: 1000, 0.1: 1000, 1: 500}[spec.protocol["weight_decay"]] * scatter(spec, 0.03)

    words = "+sweep=nw_cpu study.levels=[0.98] protocol.eval_every=20 size=1k seed=[0,1,2]"
    invent(f"{words} protocol.weight_decay=0.1,0,1", tmp_path, crossing_after(time))
    results = memlab.load(tmp_path)
    shared = {"setting", "baseline", "value", "measure", "split", "level", "question", *ESTIMATES}
    shared |= {"p_value", "verdict", "reason"}
    assert shared | {"kind", "per", "other", "other_baseline", "other_value"} <= {*results.effects}
    assert shared | {"size", "tests", "baseline_configuration"} <= {*results.comparisons}
    stated = results.effects.query("question")
    assert set(stated["baseline"]) == {1} and set(stated["verdict"]) == {"higher"}
    assert (stated["ratio_low"] < 2).all() and (stated["ratio_high"] > 2).all()
