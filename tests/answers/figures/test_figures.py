"""The figures show what the tables say, and can be read at the width of a paper's column."""

import itertools
import math
from collections import Counter
from dataclasses import replace

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from matplotlib.markers import CARETLEFT, CARETRIGHT
from matplotlib.text import Text
from scipy.spatial.distance import pdist

import memlab
from memlab.answers.figures.effects import effect_figures
from memlab.answers.figures.settings import against_settings
from memlab.answers.figures.style import finish, mark, panels, round_numbers, styled, wrap
from memlab.studies.crossing.figures import PHASE_COLOURS
from tests.support import CROSSING, crossing_at, fitting_up_to, invent, scatter

NEVER = 10**6
CAPACITY = "study=capacity protocol.lr=0.1 protocol.double_budget=false study.trials=16"


def assert_legible(figure):
    """At 3.25 inches, all text is 8 points or more, lies within the figure, and covers no other."""
    with styled():
        renderer = FigureCanvasAgg(figure).get_renderer()
        figure.draw(renderer)
    assert max(Counter(axes.get_position().y0 for axes in figure.axes).values()) <= 2
    assert figure.get_figheight() / figure.get_figwidth() * 3.25 <= 11
    texts = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]
    assert min(text.get_fontsize() for text in texts) * 3.25 / figure.get_figwidth() >= 8
    boxes = [(text.get_text(), text.get_window_extent(renderer).padded(-1)) for text in texts]
    for text, box in boxes:
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), text
    for (one, box), (other, its_box) in itertools.combinations(boxes, 2):
        assert not box.overlaps(its_box), (one, other)
    for legend in figure.legends:
        assert all(legend.get_window_extent(renderer).y0 > axes.bbox.y1 for axes in figure.axes)


def drawn(folder):
    """A folder's figures, each of which has to be legible."""
    figures = memlab.load(folder).figures()
    for figure in figures.values():
        assert_legible(figure)
    return figures


def legend(figure):
    return [text.get_text().replace("\n", " ") for text in figure.legends[0].get_texts()]


def points(axes, marker):
    lines = (line for line in axes.lines if line.get_marker() == marker)
    return sorted(tuple(xy) for line in lines for xy in line.get_xydata() if np.isfinite(xy).all())


def two_crossings(train, val, last=4000):
    outcome, curve = crossing_at(max(train, val), last)
    times = {"train": train, "val": val}
    return outcome, curve | {s: [float(u >= t) for u in curve["updates"]] for s, t in times.items()}


@pytest.mark.slow
def test_a_sweep_over_two_axes_opens_with_its_phase_diagram(tmp_path):
    def curve_for(spec):
        times = {
            (171, 0): (NEVER, NEVER),
            (171, 1): (200, NEVER),
            (1538, 0): (200, 600 if spec.seed else 500),
            (1538, 1): (200, 500),
        }
        return two_crossings(*times[spec.size, spec.protocol["weight_decay"]])

    invent("+sweep=grokking size=[10%,90%] protocol.weight_decay=0,1", tmp_path, curve_for)
    table = memlab.load(tmp_path).phases.sort_values(["size", "protocol.weight_decay"])
    assert table["phase"].tolist() == ["neither", "memorized", "grokked", "generalized"]
    assert table["grokked"].tolist() == [0, 0, 2, 0] and set(table["runs"]) == {3}
    name, figure = next(iter(drawn(tmp_path).items()))
    (axes,) = figure.axes
    (mesh,) = axes.collections
    colours = [to_hex(colour) for colour in mesh.get_facecolor()[[0, 2, 1, 3]]]
    assert name == "phases" and colours == [PHASE_COLOURS[phase] for phase in table["phase"]]
    written = [text.get_text() for text in sorted(axes.texts, key=Text.get_position)]
    assert written == ["neither", "memorized", "grokked\n2/3", "generalized"]
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["171 (10%)", "1,538 (90%)"]


@pytest.mark.slow
def test_no_size_is_called_fastest_where_none_generalizes(tmp_path):
    invent("+sweep=grokking size=[500,900]", tmp_path, lambda spec: two_crossings(100, NEVER))
    figure = drawn(tmp_path)["crossings_by_seed"]
    assert not [text for text in legend(figure) if "fastest" in text or "critical" in text]
    assert "runs that never got there" in legend(figure)


@pytest.mark.slow
def test_with_one_size_each_configuration_gets_a_row(tmp_path):
    times = {0: NEVER, 1: 900}
    sweep = "+sweep=grokking size=700 protocol.weight_decay=0,1"
    invent(sweep, tmp_path, lambda spec: two_crossings(200, times[spec.protocol["weight_decay"]]))
    (axes,) = drawn(tmp_path)["crossings_by_seed"].axes
    names = [tick.get_text() for tick in axes.get_yticklabels()]
    medians = [(round(x), names[round(y)]) for x, y in points(axes, "o")]
    assert sorted(medians) == [(200, names[0]), (200, names[1]), (900, "weight_decay=1")]
    assert [names[round(y)] for _, y in points(axes, ">")] == ["weight_decay=0"]


@pytest.mark.parametrize(
    ("sweep", "main"),
    [
        ("model=transformer model.num_layers=1,2 model.num_heads=1,2,4", "threshold_vs_heads"),
        ("model=mlp model.num_layers=1,2,3", "threshold_vs_depth"),
        ("model=mlp protocol.schedule=linear,cosine", "thresholds"),
    ],
)
@pytest.mark.slow
def test_the_first_figure_of_thresholds_is_about_what_was_varied(sweep, main, tmp_path):
    def limit(spec):
        model = spec.recipe["model"]
        return 10 * model["num_layers"] + model.get("num_heads", 0) + 3 * spec.seed + 5

    invent(f"{sweep} seed=[0,1]", tmp_path, fitting_up_to(limit))
    figures, results = drawn(tmp_path), memlab.load(tmp_path)
    means = [xy[main != "thresholds"] for xy in points(figures[main].axes[0], "o")]
    first = next(name for name in figures if name != "by_settings")
    assert (first, sorted(means)) == (main, sorted(results.threshold_summary["mean"]))
    ratios = [x for x, _ in points(figures["comparisons"].axes[0], "o")]
    assert ratios == sorted(results.effects.query("question")["ratio"])


@pytest.mark.slow
def test_a_power_law_that_does_not_fit_is_marked_and_has_no_exponent(tmp_path):
    def limit(spec):
        width, layers = (spec.recipe["model"][key] for key in ("hidden_size", "num_layers"))
        return 3 * width * (4 if (layers, width) == (2, 30) else 1) * scatter(spec, 0.05)

    sweep = f"{CAPACITY} model.num_layers=1,2 model.hidden_size=10,30,100"
    width = lambda spec: spec.recipe["model"]["hidden_size"]  # noqa: E731
    invent(sweep, tmp_path, fitting_up_to(limit), parameters=width)
    figure = drawn(tmp_path)["scaling"]
    fits, fails = legend(figure)
    assert fits.startswith("num_layers=1: exponent ")
    assert fails.startswith("num_layers=2: no power law fits") and "exponent" not in fails
    lines = [
        line.get_linestyle() for line in figure.axes[0].lines if line.get_linestyle() != "None"
    ]
    assert lines == ["-", ":"]


def test_the_forest_plot_has_each_question_and_an_arrow_for_an_open_limit(tmp_path):
    invent("model.num_layers=1,2 seed=0", tmp_path, fitting_up_to(lambda spec: 9))
    common = {"setting": "model.num_layers", "measure": "threshold", "title": "examples"}
    columns = "kind per baseline value ratio ratio_low ratio_high verdict question".split()  # noqa: SIM905
    rows = [
        ("trend", "unit", 1, 3, 1.3, 1.1, 1.5, "higher", True),
        ("pair", None, 1, 2, math.nan, 4.5, math.inf, "higher", True),
        ("pair", None, 1, 3, 0.9, 0.4, 2.0, "undecided", True),
        ("pair", None, 1, 4, 7.0, 6.0, 8.0, "higher", False),
        ("interaction", None, 1, 3, 5.0, 4.0, 6.0, "higher", True),
    ]
    effects = pd.DataFrame(rows, columns=columns).assign(**common, difference=math.nan)
    with styled():
        ((name, _, figure),) = effect_figures(
            replace(memlab.load(tmp_path), measured={"effects": effects})
        )
    assert_legible(figure)
    (axes,) = figure.axes
    assert name == "comparisons" and points(axes, "o") == [(0.9, 2), (1.3, 0)]
    assert points(axes, CARETRIGHT) == [(axes.get_xlim()[1], 1)] and not points(axes, CARETLEFT)
    assert axes.get_yticklabels()[1].get_text() == "num_layers: 2 vs 1"


@pytest.mark.slow
def test_a_real_run_with_a_suffix_and_metrics_is_legible(tmp_path):
    words = f"{CROSSING} size=20,40 task.suffix_bits=2 metrics=[val_loss,weight_norm] workers=1"
    memlab.run([*words.split(), "logger=none", f"out={tmp_path}"])
    assert {"suffix", "gap", "metrics"} < set(drawn(tmp_path))


@pytest.mark.slow
def test_noise_and_groups_are_drawn_apart(tmp_path):
    parts = {"train_clean": [1, 1], "train_noisy": [0, 1], "val__odd $x$": [0.25, 0.5]}
    outcome, curve = crossing_at(200, 200)
    invent("+sweep=grokking size=700 seed=0", tmp_path, lambda spec: (outcome, curve | parts))
    figures = drawn(tmp_path)
    heights = {
        n: [list(x.get_ydata()) for x in figures[n].axes[0].lines] for n in ("noise", "groups")
    }
    assert heights == {"noise": [[1, 1], [0, 1], [0, 1]], "groups": [[0.25, 0.5]]}
    assert legend(figures["groups"]) == ["_odd $x$, validation"]


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 8))]
)
@pytest.mark.slow
def test_any_names_and_ranges_are_legible(seed):
    random = np.random.default_rng(seed)

    def words(most):
        letters = random.choice(list("Wmilaer_=, é0"), random.integers(1, most))
        return "x" + "".join(letters)

    with styled():
        titles = [words(50) for _ in range(random.choice([1, 2, 5, 12]))]
        figure, all_axes = panels(titles, words(80), words(40), same_y=seed % 2)
        for axes in all_axes:
            x, y = 10 ** random.uniform(-3, 8, (2, 1)) * 10 ** random.exponential(1, (2, 3))
            axes.plot(x, y)
            axes.set(xscale=random.choice(["log", "linear"]), yscale="log")
        finish(figure, {words(60): mark() for _ in range(4)})
    assert_legible(figure)
    assert all(len(axes.get_xticks()) and len(axes.get_yticks()) for axes in all_axes)


def test_wrapping_says_when_it_cuts():
    assert wrap("num_layers=2, lr=0.1, schedule=cosine", 22, lines=1) == "num_layers=2, lr=0.1…"


@pytest.mark.slow
def test_bits_are_drawn_against_the_data_and_the_exposures(tmp_path):
    def curve_for(spec):
        loss = math.log(10) * (1 - spec.protocol["max_epochs"] / 4000) * scatter(spec, 0.01)
        return "budget", {"updates": [1], "epochs": [1], "loss": [loss], "train": [0.0]}

    words = "size=[200,800] seed=[0,1] protocol.lr=0.1 protocol.max_epochs=200,1000"
    invent(f"study=bits {words}", tmp_path, curve_for)
    figures, results = drawn(tmp_path), memlab.load(tmp_path)
    rows = results.bits_by_size
    loads, bits = np.transpose(points(figures["bits_by_size"].axes[0], "o"))
    assert sorted(bits) == sorted(rows["bits_per_parameter"])
    assert loads == pytest.approx(sorted(rows["entropy"] / 1000), rel=0.05)  # lines are set apart
    peaks = results.bits[["protocol.max_epochs", "peak_bits_per_parameter"]].itertuples(index=False)
    assert points(figures["bits_by_epochs"].axes[0], "o") == sorted(peaks)


def test_a_thresholds_bar_is_the_interval_in_its_sentence(tmp_path):
    invent("model=mlp seed=[0,1,2]", tmp_path, fitting_up_to(lambda spec: 40 + 3 * spec.seed))
    (axes,) = drawn(tmp_path)["threshold_vs_depth"].axes
    ((_, low), (_, high)), *_ = axes.collections[0].get_segments()
    assert f"95% CI {low:.0f} to {high:.0f}" in str(memlab.load(tmp_path).summary().findings)


def cells_of(**axes):
    """Every combination, with the values 0.10, 0.11 and so on."""
    cells = pd.DataFrame(itertools.product(*axes.values()), columns=list(axes))
    value = (10 + cells.index) / 100
    return cells.assign(value=value, low=value - 0.05, high=value + 0.02, bound=False)


def ticks(axes):
    return {tick.get_text(): tick.get_position()[0] for tick in axes.get_xticklabels()}


def test_one_setting_is_a_line_with_a_place_for_zero_and_null():
    cells = cells_of(decay=[0, 0.01, 0.1, 1, None])
    cells.loc[1, "bound"], cells.loc[2, ["value", "low", "high"]] = True, math.nan
    before = dict(mpl.rcParams)
    figure = against_settings(cells, ["decay"], "Loss")
    assert dict(mpl.rcParams) == before and not plt.get_fignums()
    assert_legible(figure)
    (axes,), at = figure.axes, ticks(figure.axes[0])
    assert axes.get_xscale() == "log"
    assert axes.get_xlim()[0] < at["0"] < 0.01 and 1 < at["null"] < axes.get_xlim()[1]
    assert np.allclose(points(axes, "o"), [(at["0"], 0.1), (1, 0.13), (at["null"], 0.14)])
    assert np.allclose(points(axes, "^"), [(0.01, 0.11)])
    assert np.allclose(points(axes, "X"), [(0.1, axes.get_ylim()[0])])
    assert axes.collections[0].get_segments()[0][:, 1] == pytest.approx([0.05, 0.12])
    assert legend(figure) == ["95% CI", "at least this", "no result"]


def test_text_values_get_a_row_each_and_stay_text():
    figure = against_settings(cells_of(file=["z", "$a_$", "_b"]), ["file"], "Loss")
    assert_legible(figure)
    names = [tick.get_text() for tick in figure.axes[0].get_yticklabels()]
    assert names == ["file=z", "file=$a_$", "file=_b"]
    assert points(figure.axes[0], "o") == [(0.1, 0), (0.11, 1), (0.12, 2)]


def test_four_rates_by_three_decays_are_a_heat_map():
    cells = cells_of(lr=[0.001, 0.003, 0.01, 0.03], decay=[0, 0.1, 1])
    cells.loc[1, "value"], cells.loc[3, "bound"] = math.nan, True
    cells["best"] = cells.index == 10
    figure = against_settings(cells, ["lr", "decay"], "Accuracy", share=True)
    assert_legible(figure)
    axes, scale = figure.axes
    (frame,) = axes.patches
    assert frame.get_xy() == (3, 1) and legend(figure) == ["best"]
    assert scale.get_xlim() == pytest.approx((0.1, 0.21))
    written = [text.get_text() for text in sorted(axes.texts, key=Text.get_position)]
    assert written[:4] == ["10%\n5% to 12%", "none", "12%\n7% to 14%", "≥13%\n8% to 15%"]
    assert len(written) == 12 and list(ticks(axes)) == ["0.001", "0.003", "0.01", "0.03"]


def test_a_heat_map_without_any_result_says_so_in_every_cell():
    cells = cells_of(a=range(4), b=range(4)).assign(value=math.nan)
    axes, _ = against_settings(cells, ["a", "b"], "Loss").axes
    assert [text.get_text() for text in axes.texts] == ["none"] * 16


@pytest.mark.parametrize(
    "axes",
    [
        {"noise": [0, 0.15], "width": [8, 16, 32, 48, 64, 128, 256]},
        {"size": [1000, 1001, 1002, 5000]},
        {"clip": [None], "bias": [True, False]},
        *(
            pytest.param(axes, marks=pytest.mark.slow)
            for axes in (
                {"model": ["a long name of a model", "mlp", "gpt"], "a": [1, 2], "b": [1, 2]},
                {"a": [1, 2], "b": [-1, 1], "c": ["x", "y"], "d": range(7)},
                {"a": range(4), "b": range(4), "c": range(3)},
                {"a": range(13), "b": range(14)},
            )
        ),
    ],
)
def test_no_cell_is_dropped_or_hidden_even_if_all_are_equal(axes):
    cells = cells_of(**axes).assign(value=0.125, low=math.nan, high=math.nan)
    figure = against_settings(cells, list(axes), "Loss")
    assert_legible(figure)
    places = [
        panel.transData.transform(xy) * 72 / figure.dpi
        for panel in figure.axes
        for xy in [*points(panel, "o"), *(text.get_position() for text in panel.texts)]
    ]
    assert len(places) == len(cells) and pdist(places).min() > 2.5  # points; a marker has 3.5


def test_a_single_place_is_its_own_tick():
    assert round_numbers(0.0025, 0.0025, False, 4) == [0.0025]
