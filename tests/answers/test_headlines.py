"""Every headline sentence agrees with its table, on made-up results of any shape."""

import math
import re
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import memlab
from tests.support import crossing_after, fitting_up_to, invent, scatter

SIZES = (1000, 2000, 4000, 8000)
times = st.sampled_from([500, 600, 1000, 2000, 3900, math.inf])
noises = st.sampled_from([0, 0.05, 0.4])
seeds = st.sampled_from(["0", "[0,1]", "[0,1,2,3,4]"])


def results_of(words, curve_for):
    with tempfile.TemporaryDirectory() as out:
        invent(words, Path(out), curve_for)
        results = memlab.load(out)
        return results, results.summary().findings


def numbers_in(pattern, sentence):
    found = re.search(pattern.replace("#", r"(\d[\d,]*(?:\.\d+)?)"), sentence)
    return [float(text.replace(",", "")) for text in found.groups()] if found else None


def check_slowdown(results, findings):
    (spot,), sentence = results.sweet_spot.itertuples(), findings[0]
    assert sentence.startswith("More data slows") == (spot.slowdown_low > 1)
    assert sentence.startswith("More data does not slow") == (spot.verdict == "none")
    if slowdown := numbers_in("takes # times as long as N = #", sentence):
        assert slowdown == pytest.approx([spot.slowdown, spot.sweet_spot], abs=0.006)
    if limits := numbers_in("CI # to #", sentence):
        assert limits == pytest.approx([spot.slowdown_low, spot.slowdown_high], abs=0.006, rel=0.05)
    if fastest := numbers_in("somewhere from N = # to #", " ".join(findings)):
        assert fastest[0] <= spot.sweet_spot <= fastest[1]
    assert len(findings) <= 3
    return spot


@pytest.mark.slow
@settings(max_examples=15)
@given(st.tuples(*[times] * len(SIZES)), noises, seeds)
def test_a_grids_verdict(curve, noise, seed):
    curve_for = crossing_after(lambda spec: curve[SIZES.index(spec.size)] * scatter(spec, noise))
    words = f"+sweep=nw_cpu study.levels=[0.9] size=[1k,2k,4k,8k] seed={seed}"
    results, findings = results_of(words, curve_for)
    spot = check_slowdown(results, findings)
    medians = results.crossing_summary.query("split == 'val'").set_index("size")["median"]
    assert findings[0].startswith(("No run", "At no size")) == medians.isna().all()
    assert medians.isna().all() or medians[spot.sweet_spot] == medians.min()
    if "critical" in (text := " ".join(findings)):
        assert numbers_in("generalize, is at most #", text) == [spot.critical_size]


@pytest.mark.slow
@settings(max_examples=12)
@given(st.tuples(*[times] * len(SIZES)), noises)
def test_a_searchs_verdict(curve, noise):
    def time(spec):
        return curve[sum(spec.size > size for size in SIZES)] * scatter(spec, noise)

    words = "+sweep=sweet_spot_nw_cpu study.levels=[0.98] study.min_size=1k study.max_size=8k"
    results, findings = results_of(f"{words} study.max_trials=25", crossing_after(time))
    assert check_slowdown(results, findings).trials == len(results.trials)


@pytest.mark.slow
@settings(max_examples=10)
@given(times, times, noises, seeds)
def test_a_comparisons_verdict(first, second, noise, seed):
    def time(spec):
        return (second if spec.protocol["weight_decay"] else first) * scatter(spec, noise)

    words = f"+sweep=nw_cpu study.levels=[0.9] size=1k seed={seed} protocol.weight_decay=0,1"
    results, findings = results_of(words, crossing_after(time))
    (row,) = results.comparisons.query("question and size.isna()").itertuples()
    if results.crossings["censored"].all():
        assert row.verdict == "undecided" and findings[0].startswith("No run reached")
        return
    claims = {"higher": "worse", "lower": "better", "same": "the same", "undecided": "undecided"}
    assert [v for v, claim in claims.items() if claim in findings[-1]] == [row.verdict]
    ratio = numbers_in(r": # times", findings[-1])
    assert ratio == (None if pd.isna(row.ratio) else pytest.approx([row.ratio], abs=0.006))
    if limits := numbers_in("CI # to #", findings[-1]):
        assert limits == pytest.approx([row.ratio_low, row.ratio_high], abs=0.006, rel=0.05)
    means = results.crossings.query("split == 'val'").groupby("protocol.weight_decay")["updates"]
    if row.verdict in ("higher", "lower"):
        assert (means.mean()[1] > means.mean()[0]) == (row.verdict == "higher")


@settings(max_examples=10)
@given(st.lists(st.integers(0, 80), min_size=3, max_size=3))
@pytest.mark.slow
def test_the_mean_threshold(limits):
    fits = fitting_up_to(lambda spec: limits[spec.seed])
    _, findings = results_of("seed=[0,1,2] study.max_size=64", fits)
    mean = sum(min(limit, 64) for limit in limits) / 3
    assert numbers_in("# examples", findings[0]) == pytest.approx([mean], abs=0.5)
    assert ("at least" in findings[0]) == (max(limits) >= 64)


@settings(max_examples=3)
@given(st.integers(20, 2000), noises)
def test_n50(limit, noise):
    fits = fitting_up_to(lambda spec: limit * scatter(spec, noise))
    results, findings = results_of("study=capacity protocol.lr=0.1", fits)
    said = numbers_in(r"is # examples \(95% CI # to #", findings[0])
    table = results.capacity[["n50", "n50_low", "n50_high"]]
    assert said == pytest.approx(table.iloc[0].tolist(), abs=0.5)
