"""Results that a limit of the settings shaped say so."""

import pytest

import memlab
from tests.support import crossing_at, invent

DOUBLED = "protocol=converged protocol.lr=0.1"


def fits_up_to(limit_for):
    def curve_for(spec):
        fitted = spec.size <= limit_for(spec)
        curve = {"updates": [1], "epochs": [1], "loss": [0.1], "train": [float(fitted)]}
        return "fitted" if fitted else "budget", curve

    return curve_for


def said(out):
    summary = memlab.load(out).summary()
    return " ".join(summary.findings + summary.warnings)


@pytest.mark.parametrize(
    ("settings", "doubled", "warning"),
    [
        ("study.max_size=100", 190, "twice the budget stopped at study.max_size"),
        ("study.max_size=150", 190, "1.58 times as many or more"),
        ("study.max_size=100", 96, ""),
        ("study.resolution=16", 110, "twice the budget stopped at study.resolution"),
    ],
)
def test_a_doubled_search_passes_for_converged_only_if_it_could_have_gained(
    settings, doubled, warning, tmp_path
):
    limits = {10_000: 96 if "resolution" in settings else 95, 20_000: doubled}
    invent(
        f"{DOUBLED} {settings}", tmp_path, fits_up_to(lambda s: limits[s.protocol["max_updates"]])
    )
    (row,) = memlab.load(tmp_path).thresholds.itertuples()
    assert ("budget" in row.set_by) == bool(warning) and warning in row.warning
    assert ("reached study.max_size" in said(tmp_path)) == (doubled == 190)


def test_a_coarse_search_gives_a_lower_bound(tmp_path):
    invent("study.first_size=100 study.resolution=1e6", tmp_path, fits_up_to(lambda _: 50))
    (row,) = memlab.load(tmp_path).thresholds.itertuples()
    assert "anywhere from 0 to 99" in row.warning
    text = said(tmp_path)
    assert (
        "at least 0 examples" in text and "study.resolution" in text and "paper's value" not in text
    )


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [
        ("model.depth=1,2,3,4", "N50 grows as the parameters to the power 0.50"),
        ("model.depth=1 model.hidden_size=32,64,128", "the parameters to the power 0.50"),
        ("model.depth=1 model.num_layers=1,2,3", "no scaling law, which takes three models"),
        ("model.depth=1,2,3 study.max_size=60", "no scaling law: it takes three"),
    ],
)
def test_a_sweep_over_model_sizes_gives_a_law_or_the_reason(sweep, expected, tmp_path):
    def parameters(spec):
        return spec.recipe["model"]["num_layers"] * spec.recipe["model"]["hidden_size"] ** 2

    overrides = f"model=gpt study=capacity {DOUBLED} protocol.double_budget=false {sweep}"
    curve_for = fits_up_to(lambda spec: 4 * parameters(spec) ** 0.5)
    invent(f"{overrides} study.trials=14", tmp_path, curve_for, parameters=parameters)
    assert expected in said(tmp_path)


def test_a_law_that_does_not_fit_is_not_stated(tmp_path):
    words = f"study=capacity {DOUBLED} protocol.double_budget=false model.hidden_size=8,16,32,64"
    limits = {8: 50, 16: 400, 32: 500, 64: 600}

    def width(spec):
        return spec.recipe["model"]["hidden_size"]

    invent(words, tmp_path, fits_up_to(lambda spec: limits[width(spec)]), parameters=width)
    assert "No power law fits" in said(tmp_path) and "grows as" not in said(tmp_path)


@pytest.mark.parametrize(("every", "warned"), [(5000, 2), (1000, 1), (100, 0)])
def test_evaluations_too_rare_to_date_a_crossing_are_warned_of(every, warned, tmp_path):
    step = min(every, 4000)
    overrides = f"+sweep=nw_cpu size=[1k,2k] protocol.eval_every={every}"
    invent(overrides, tmp_path, lambda spec: crossing_at(max(step, 500), 4000, step))
    text = said(tmp_path)
    assert ("dated at its end" in text) + ("only an upper limit" in text) == warned
