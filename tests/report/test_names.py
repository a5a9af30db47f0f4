"""Display names and merged warnings."""

import shutil
from pathlib import Path

import pytest

import memlab
from memlab.answers.labels import labels
from memlab.cli import main
from tests.support import crossing_at, invent

FORMAT_1 = Path(__file__).parents[1] / "store" / "format_1"


def two_crossings(train, val, last=4000):
    outcome, curve = crossing_at(max(train, val), last)
    times = {"train": train, "val": val}
    return outcome, curve | {s: [float(u >= t) for u in curve["updates"]] for s, t in times.items()}


def fails(spec):
    return "plateau", {"updates": [1], "epochs": [1], "loss": [0.1], "train": [0.0]}


@pytest.mark.slow
def test_display_names_are_kept_and_retrain_nothing(tmp_path, capsys, no_figures):
    sweep = "protocol=memorization protocol.schedule=linear,cosine"
    invent(sweep, tmp_path, fails)
    trials = memlab.load(tmp_path).trials
    names = ["names.schedule=Décroissance (η)", "names.cosine=<cos>, smooth"]
    assert main([*sweep.split(), *names, f"out={tmp_path}"]) == main(["report", str(tmp_path)]) == 0
    assert capsys.readouterr().out.count("Décroissance (η)=<cos>, smooth against") == 2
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
    sweep = "+sweep=grokking size=700 protocol.lr=1,2,3,4,5,6"
    invent(sweep, tmp_path, lambda spec: two_crossings(100, 100))
    (crossing,) = memlab.load(tmp_path).summary().warnings
    assert crossing.startswith("For lr=1, lr=2, lr=3, lr=4 and 2 more, the median run")
