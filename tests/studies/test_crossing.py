import numpy as np
import pytest

from memlab.store.trial import crossings
from memlab.studies.crossing.recorder import cell_accuracy
from tests.support import CROSSING, job_for, train


def test_a_crossing_is_the_first_evaluation_at_or_above_the_level_or_else_censored():
    curve = {
        "updates": [10, 20, 30, 35],
        "epochs": [1, 2, 3, 3.5],
        "train": [0.1, 0.5, 0.4, 0.9],
        "val": [0.0, 0.6, 0.1, 0.1],
    }
    assert [tuple(row.values()) for row in crossings(curve, [0.5, 0.9])] == [
        ("train", 0.5, 20, 2, False),
        ("train", 0.9, 35, 3.5, False),
        ("val", 0.5, 20, 2, False),
        ("val", 0.9, 35, 3.5, True),
    ]


def test_stopping_early_leaves_the_curve_so_far_unchanged(tmp_path):
    overrides = f"{CROSSING} size=150 protocol.max_updates=200 study.levels=[0.1,0.3]"
    (early,) = train(overrides, tmp_path)
    (whole,) = train(f"{overrides} study.stop_when_crossed=false", tmp_path)
    points = len(early.curve["updates"])
    assert (early.outcome, whole.outcome) == ("crossed", "budget") and points < 20
    assert early.curve == {name: values[:points] for name, values in whole.curve.items()}
    assert early.last("updates") == max(row["updates"] for row in crossings(whole.curve, [0.3]))


def test_the_suffix_is_scored_apart_from_the_answer_on_a_fixed_sample(tmp_path):
    overrides = (
        f"{CROSSING} size=200 task.suffix_bits=4 protocol.max_updates=200 study.train_sample=97"
    )
    (trial,) = train(overrides, tmp_path)
    assert trial.last("train") > 0.3 and trial.last("suffix") < 0.2 and trial.outcome == "budget"
    assert all(value * 97 == pytest.approx(round(value * 97)) for value in trial.curve["train"])
    cells = np.reshape(trial.last("cells"), (3, 3))
    assert (cells[0] == 1).all() and (cells[:, 0] == 1).all() and cells.min() >= trial.last("val")


def test_the_share_of_seen_targets_is_reported(tmp_path):
    overrides = f"{CROSSING} size=6 protocol.max_updates=1"
    task = job_for(overrides).task
    trained = task.training_set(0, 6).targets.tolist()
    expected = np.mean([target in trained for target in task.validation_set().targets.tolist()])
    assert 0 < train(overrides, tmp_path)[0].seen_target_share == expected < 1
    assert train(f"{overrides} task.length=3 task.split=target", tmp_path)[0].seen_target_share == 0


def test_a_cell_is_right_only_when_all_of_its_characters_are():
    right = np.array([[1, 0, 1, 1], [0, 0, 1, 0]], bool)
    assert cell_accuracy(right, np.array([[0, 0, 1, 2], [0, 1, 2, 2]])) == [0, 0.5, 0.5]
