"""Phase diagrams, subsets, display names and merged warnings."""

import shutil
from pathlib import Path

import pytest
from matplotlib.colors import to_rgb

import memlab
from memlab.answers.labels import labels
from memlab.cli import main
from memlab.studies.crossing.phase_figure import LOOKS
from tests.support import crossing_at, invent

NEVER = 10**6
FORMAT_1 = Path(__file__).parents[1] / "store" / "format_1"


def two_crossings(train, val, last=4000):
    outcome, curve = crossing_at(max(train, val), last)
    times = {"train": train, "val": val}
    return outcome, curve | {s: [float(u >= t) for u in curve["updates"]] for s, t in times.items()}


def fails(spec):
    return "plateau", {"updates": [1], "epochs": [1], "loss": [0.1], "train": [0.0]}


def test_a_sweep_over_two_axes_gets_a_phase_diagram(tmp_path):
    def curve_for(spec):
        times = {
            (171, 0): (NEVER, NEVER),
            (171, 1): (200, NEVER),
            (1538, 0): (200, 600 if spec.seed else 500),
            (1538, 1): (200, 500),
        }
        return two_crossings(*times[spec.size, spec.protocol["weight_decay"]])

    invent("+sweep=grokking size=[10%,90%] protocol.weight_decay=0,1", tmp_path, curve_for)
    results = memlab.load(tmp_path)
    table = results.phases.sort_values(["size", "protocol.weight_decay"])
    assert table["phase"].tolist() == ["neither", "memorized", "grokked", "generalized"]
    assert table["grokked"].tolist() == [0, 0, 2, 0] and set(table["runs"]) == {3}
    (axes,) = next(results.pictures())[2].axes
    drawn = {patch.get_xy(): patch.get_facecolor()[:3] for patch in axes.patches}
    assert [drawn[at] for at in sorted(drawn)] == [to_rgb(LOOKS[p][0]) for p in table["phase"]]
    assert [text.get_text() for text in axes.texts] == ["2/3"]
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["171\n(10%)", "1,538\n(90%)"]


def test_one_axis_gets_none(tmp_path):
    invent("+sweep=grokking", tmp_path, lambda spec: two_crossings(100, 200))
    assert memlab.load(tmp_path).phases.empty


def test_noise_and_groups_are_drawn_apart(tmp_path):
    parts = {"train_clean": [1, 1], "train_noisy": [0, 1], "val__odd $x$": [0.25, 0.5]}
    outcome, curve = crossing_at(200, 200)
    invent("+sweep=grokking size=700 seed=0", tmp_path, lambda spec: (outcome, curve | parts))
    figures = memlab.load(tmp_path).figures()
    heights = {
        n: [list(x.get_ydata()) for x in figures[n].axes[0].lines] for n in ("noise", "groups")
    }
    assert heights == {"noise": [[1, 1], [0, 1], [0, 1]], "groups": [[0.25, 0.5]]}
    assert figures["groups"].legends[0].get_texts()[0].get_text() == "_odd $x$, val"


def test_display_names_are_kept_and_retrain_nothing(tmp_path, capsys, no_figures):
    sweep = "protocol.schedule=linear,cosine"
    invent(sweep, tmp_path, fails)
    trials = memlab.load(tmp_path).trials
    names = ["names.schedule=Décroissance (η)", "names.cosine=<cos>, smooth"]
    assert main([sweep, *names, f"out={tmp_path}"]) == main(["report", str(tmp_path)]) == 0
    assert capsys.readouterr().out.count("at Décroissance (η)=<cos>, smooth") == 2
    assert "&lt;cos&gt;" in (tmp_path / "report.html").read_text()
    assert memlab.load(tmp_path).trials.equals(trials)


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        (["protocol.optimizer._target_=torch.optim.AdamW,torch.optim.SGD"], {"AdamW", "SGD"}),
        (["", "protocol.optimizer._target_=torch.optim.SGD"], {"AdamW", "SGD"}),
        (["model.hidden_size=48,49"], {"hidden_size=48", "hidden_size=49"}),
    ],
)
def test_default_names_are_short(commands, expected, tmp_path):
    for command in commands:
        invent(command, tmp_path, fails)
    assert set(labels(memlab.load(tmp_path).settings)) == expected


def test_a_setting_that_old_jobs_lack_does_not_tell_them_from_new_ones(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "copy")
    invent("seed=5", folder, fails)
    assert not [text for text in labels(memlab.load(folder).settings) if "noise" in text]


@pytest.mark.slow
def test_like_warnings_are_one_line(tmp_path):
    invent("+sweep=mlp_vs_transformer protocol=memorization study.trials=6", tmp_path, fails)
    sweep = "+sweep=grokking size=700 protocol.lr=1,2,3,4,5,6"
    invent(sweep, tmp_path, lambda spec: two_crossings(100, 100))
    warnings = [w for w in memlab.load(tmp_path).summary().warnings if "also differ" not in w]
    capacity, crossing = sorted(warnings, reverse=True)
    assert capacity.startswith("The recipe may set 6 of the 6 values of N50: in 6, the plateau")
    assert crossing.startswith("For lr=1.0; lr=2.0; lr=3.0; lr=4.0; 2 more, the median run")
