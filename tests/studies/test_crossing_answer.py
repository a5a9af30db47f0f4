"""A crossing study's sentences and main figure agree with its tables, on made-up trials."""

import math

import numpy as np
import pytest

import memlab
from memlab.answers.figures.style import styled
from memlab.answers.overview import overviews
from memlab.report.drawing import pictures
from tests.support import crossing_at, invent, scatter

GRID = "+sweep=nw_cpu study.levels=[0.9] protocol.eval_every=100 protocol.max_updates=4000"
SEARCH = f"{GRID} study=sweet_spot study.level=0.9 size=null study.min_size=1k study.max_size=4k"
NEVER = 10**6


def crossing(val, train=None, noise=0.05):
    """A `curve_for` from each split's time at each size. By default training takes 300 updates."""

    def curve_for(spec):
        times = {"val": val(spec.size), "train": train(spec.size) if train else 300}
        times = {split: time * scatter(spec, noise) for split, time in times.items()}
        outcome, curve = crossing_at(100 * math.ceil(max(times.values()) / 100), 4000)
        steps = {s: [float(u >= time) for u in curve["updates"]] for s, time in times.items()}
        return outcome, curve | steps

    return curve_for


def results_of(words, out, curve_for, **options):
    invent(words, out, curve_for, **options)
    return memlab.load(out)


def main_figure(results):
    with styled():
        return next(figure for name, _, figure in pictures(results) if name == "crossings_by_seed")


def legend_of(figure):
    (legend,) = figure.legends
    return [text.get_text() for text in (legend.get_title(), *legend.get_texts())]


def points(axes, marker):
    lines = (line for line in axes.lines if line.get_marker() == marker)
    return sorted(tuple(xy) for line in lines for xy in line.get_xydata() if np.isfinite(xy).all())


@pytest.fixture(scope="module")
def valley(tmp_path_factory):
    val = {200: NEVER, 500: 2000, 1000: 1000, 2000: 1010, 5000: 2500}
    train = {200: 400, 500: 1200, 1000: 800, 2000: 900, 5000: 2400}
    words = f"{GRID} size=[200,500,1k,2k,5k] seed=[0,1,2,3,4]"
    return results_of(words, tmp_path_factory.mktemp("valley"), crossing(val.get, train.get))


def test_a_valley_is_told_in_three_sentences(valley):
    (spot,), (speedup,) = valley.sweet_spot.itertuples(), valley.train_speedup.itertuples()
    slowdown, sizes, sooner = valley.summary().findings
    assert spot.slowdown_low < 2.5 < spot.slowdown_high
    assert slowdown == (
        "More data slows generalization: to reach validation accuracy 0.9, N = 5,000 takes "
        f"{spot.slowdown:.2f} times as long as N = {spot.sweet_spot:,} "
        f"(95% CI {spot.slowdown_low:.2f} to {spot.slowdown_high:.2f})."
    )
    assert "from N = 1,000 to 2,000" in sizes and sizes.endswith("is at most 500.")
    assert sooner.startswith("From N = 500 to 1,000, more data is fitted sooner")
    assert f"{speedup.ratio:.2f} times" in sooner
    assert sooner.endswith("though N = 200 is fitted soonest of all.")


def test_a_falling_curve_has_no_slowdown_and_no_exception_to_its_speedup(tmp_path):
    def time(size):
        return 3_000_000 / size

    results = results_of(f"{GRID} size=[1k,2k,4k]", tmp_path, crossing(time, time))
    slowdown, _, sooner = results.summary().findings
    assert slowdown.startswith("More data does not slow generalization")
    assert "more data is fitted sooner" in sooner and "though" not in sooner


def test_the_main_figure_shows_the_table_and_repeats_the_answer(valley):
    figure, (spot,) = main_figure(valley), valley.sweet_spot.itertuples()
    (axes,) = figure.axes
    cells = [cell for overview in overviews(valley, valley.measures()) for cell in overview.cells]
    cells = [cell for cell in cells if not cell.bound]
    assert points(axes, "o") == sorted((cell.size, cell.value) for cell in cells)
    corners = {
        tuple(xy) for band in axes.collections for p in band.get_paths() for xy in p.vertices
    }
    assert all({(cell.size, cell.low), (cell.size, cell.high)} <= corners for cell in cells)
    assert points(axes, "^") == [(200, 4000)]
    written = {text.get_text() for text in axes.texts}
    assert {"5", f"{spot.slowdown:.2f} times as long"} <= written
    title, *entries = legend_of(figure)
    assert title == "More data slows generalization"
    assert {"fastest: 1,000 to 2,000", "critical size: at most 500", "95% CI"} <= set(entries)
    (shaded,) = axes.patches
    assert (shaded.get_x(), shaded.get_x() + shaded.get_width()) == (1000, 2000)


@pytest.mark.slow
def test_a_searchs_figure_has_its_critical_limits_and_its_single_runs(tmp_path):
    curve_for = crossing(lambda size: NEVER if size < 1300 else size / 2)
    results = results_of(SEARCH, tmp_path, curve_for)
    figure, (spot,) = main_figure(results), results.sweet_spot.itertuples()
    limits = [spot.critical_size_low, spot.critical_size_high]
    assert [x for x, _ in points(figure.axes[0], "|")] == limits
    text = f"{limits[0]:,} to {limits[1]:,}"
    assert f"critical size: {text}" in legend_of(figure) and text in results.summary().findings[1]
    drawn = {x for marker in "o.^" for x, _ in points(figure.axes[0], marker)}
    assert drawn == set(results.trials["size"])


def test_one_size_gives_its_time_and_whether_it_grokked(tmp_path):
    results = results_of(f"{GRID} size=1k seed=0", tmp_path, crossing(lambda _: 1200, noise=0))
    assert results.summary().findings == [
        "At N = 1,000 it takes 1,200 updates to reach validation accuracy 0.9 "
        "(1 of 1 run got there).",
        "The runs grok at N = 1,000: validation takes 4 times as long as training.",
    ]


def test_runs_that_lose_the_level_again_are_warned_of(tmp_path):
    outcome, curve = crossing_at(300, 300)
    curve |= {"val": [0.0, 1.0, 0.4]}
    results = results_of(f"{GRID} size=1k seed=0", tmp_path, lambda spec: (outcome, curve))
    assert "had fallen to 40% at N = 1,000" in " ".join(results.summary().warnings)


def without_validation(spec):
    outcome, curve = crossing_at(NEVER, 200)
    del curve["val"]
    return outcome, curve


def first_trial_only():
    """A `skip` that lets one trial finish."""
    names = []

    def skip(spec):
        names.append(spec.name)
        return spec.name != names[0]

    return skip


SPARSE = {
    "no run crossed, in two models": (
        "study=crossing size=16 task.length=3 model=mlp,gpt protocol.max_updates=200",
        without_validation,
        "No run reached training accuracy 0.98",
    ),
    "no run crossed, at two sizes": (
        f"{GRID} size=[1k,2k] seed=0",
        crossing(lambda _: NEVER, lambda _: NEVER),
        "No run reached validation accuracy 0.9",
    ),
    "one run": (f"{GRID} size=1k seed=0", crossing(lambda _: 500), "At N = 1,000 it takes"),
    "one run a size": (
        f"{GRID} size=[1k,2k] seed=0",
        crossing(lambda size: size),
        "Whether more data slows generalization is undecided",
    ),
    "only the largest size crossed": (
        f"{GRID} size=[1k,2k] seed=[0,1]",
        crossing(lambda size: NEVER if size < 2000 else 500),
        "At N = 2,000 it takes",
    ),
    "two levels": (
        f"{GRID} size=[1k,2k] seed=0 study.levels=[0.5],[0.9]",
        crossing(lambda _: NEVER),
        "No run reached",
    ),
    "a search in which no run crossed": (SEARCH, crossing(lambda _: NEVER), "No run reached"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", SPARSE)
def test_tables_with_few_rows_or_no_crossing_give_an_answer_and_figures(case, tmp_path):
    words, curve_for, opening = SPARSE[case]
    results = results_of(words, tmp_path, curve_for)
    assert results.summary().findings[0].startswith(opening)
    assert {"crossings_by_seed", "crossings", "learning_curves"} <= set(results.figures())


@pytest.mark.parametrize("words", [f"{GRID} size=[1k,2k]", SEARCH], ids=["grid", "search"])
def test_no_finished_trial_gives_no_result_and_no_figure(words, tmp_path):
    results = results_of(words, tmp_path, crossing(lambda _: 500), skip=lambda spec: True)
    assert results.summary().findings == ["There is no result yet."] and not results.figures()


@pytest.mark.slow
@pytest.mark.parametrize("words", [f"{GRID} size=[1k,2k]", SEARCH], ids=["grid", "search"])
def test_one_finished_trial_gives_a_provisional_answer_and_figures(words, tmp_path):
    results = results_of(words, tmp_path, crossing(lambda _: 500), skip=first_trial_only())
    assert len(results.trials) == 1 and "provisional" in " ".join(results.summary().warnings)
    assert "crossings_by_seed" in results.figures()
