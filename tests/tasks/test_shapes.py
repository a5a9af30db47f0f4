"""Variable lengths, targets with a shape of their own, label noise, and limits on size."""

import itertools
import tracemalloc
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats

from memlab.config.settings import CONF
from memlab.errors import SettingError
from memlab.tasks import base, randomness
from memlab.tasks.base import Task
from memlab.tasks.modular import Modular
from memlab.training.components import make_component
from tests.support import job_for

EXAMPLES = Path(__file__).parents[2] / "examples"
RULE = "task._target_=my_task.without_repeats task.min_length=1 task.length=5 task.target_length=5"
LABELS = "task.length=2 task.vocabulary=32 task.target_length=1 task.target_vocabulary=16"


@pytest.fixture(autouse=True)
def among_the_examples(monkeypatch):
    monkeypatch.chdir(EXAMPLES)


def task_for(overrides):
    """As a command would make it, but without the time that Hydra takes."""
    given = dict(word.removeprefix("task.").split("=") for word in overrides.split())
    name = given.pop("task", "custom" if "_target_" in given else "random_mapping")
    values = yaml.safe_load((CONF / "task" / f"{name}.yaml").read_text())
    values |= {key: yaml.safe_load(value) for key, value in given.items()}
    task = make_component(Task, "task", {"task": values})
    task.check()
    return task


@pytest.mark.parametrize(
    ("overrides", "name", "second_example"),
    [
        (
            "task.length=3 task.vocabulary=5 task.suffix_bits=2",
            "f18a8d18a944f49fd575",
            ("1 0 3", "2 1 2 1 0"),
        ),
        (
            "task=addition task.digits=2 task.split=target task.held_out=50",
            "750d8b7eee909836cf28",
            ("6 51", "57"),
        ),
        ("task=modular", "f09e4942162555edb3a6", ("52 34", "86")),
    ],
)
def test_stored_trials_keep_their_names_and_data(overrides, name, second_example):
    job = job_for(overrides)
    assert job.any_spec(8).name == name
    assert job.task.as_text(job.task.training_set(1, 2))[1] == second_example
    shape = job.task.shape
    assert shape.vocabulary == shape.input_vocabulary == shape.target_vocabulary


def test_a_rule_may_take_and_give_any_length():
    task = task_for(f"{RULE} task.held_out=300")
    shape, examples, held = task.shape, task.training_set(0, 2000), task.validation_set()
    assert (shape.input_length, shape.target_length, shape.end_token) == (5, 6, 10)
    assert np.array_equal(task.training_set(0, 700).inputs, examples.inputs[:700])
    for tokens, target in zip(examples.inputs.tolist(), examples.targets.tolist(), strict=True):
        given = [token for token in tokens if token != 10]
        answer = sorted(set(given))
        assert tokens == [10] * (5 - len(given)) + given
        assert target == answer + [10] * (6 - len(answer))
    trained, tested = ({q for q, _ in task.as_text(some)} for some in (examples, held))
    assert len(trained) == 2000 and len(tested) == 300 and not trained & tested
    lengths = Counter(len(question.split()) for question in trained)
    assert lengths[1] >= 7 and lengths[2] >= 75  # the held-out set leaves most short ones
    assert stats.binomtest(lengths[4], lengths[4] + lengths[5]).pvalue > 0.001


@pytest.mark.parametrize("split", ["input", "target"])
def test_the_total_of_a_variable_length_rule_can_be_drawn(split):
    task = task_for(f"{RULE} task.length=3 task.vocabulary=7 task.held_out=5 task.split={split}")
    drawn = {question for question, _ in task.as_text(task.training_set(0, task.total()))}
    assert len(drawn) == task.total() <= 7 + 7**2 + 7**3 - 5
    assert split == "target" or task.total() == 7 + 7**2 + 7**3 - 5


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (f"{RULE} task.target_length=null", "unless task.target_length gives the longest"),
        (f"{RULE} task.target_length=2", "longer than task.target_length=2"),
        (f"{RULE} task.target_vocabulary=4", "below task.target_vocabulary=4"),
        (f"{RULE} task.min_length=6", "^task.min_length=6"),
        (f"{RULE} task.suffix_bits=1", "^task.suffix_bits=1"),
        (f"{RULE} task.length=2", "^task.held_out=1000: this task can hold out at most"),
        (LABELS, "at most 16 .*task.distinct_targets=false"),
        ("task.noise=0.1", "^task.noise=0.1"),
    ],
)
def test_a_shape_that_cannot_work_is_refused(overrides, message):
    with pytest.raises(SettingError, match=message):
        task_for(overrides).check_size(17, "size")


def test_random_labels_may_repeat_and_have_their_own_shape():
    task = task_for(f"{LABELS} task.distinct_targets=false")
    examples, shape = task.training_set(0, task.total()), task.shape
    assert (shape.target_length, shape.target_vocabulary, shape.input_vocabulary) == (1, 16, 32)
    assert set(map(tuple, examples.inputs.tolist())) == set(itertools.product(range(32), repeat=2))
    assert stats.chisquare(np.bincount(examples.targets.ravel(), minlength=16)).pvalue > 0.001
    assert np.array_equal(task.training_set(0, 77).targets, examples.targets[:77])
    assert task.bits_per_example() == 4 and not task.notes()
    distinct = replace(task, distinct_targets=True)
    assert sorted(distinct.training_set(0, distinct.total()).targets.ravel()) == list(range(16))
    assert "Sizes end at 16" in distinct.notes()[0]


def test_spelling_out_a_default_shape_changes_no_name():
    spelled = task_for("task.target_length=10 task.target_vocabulary=10")
    assert spelled.identity() == task_for("").identity() and spelled.shape == task_for("").shape


@pytest.mark.parametrize(
    "overrides",
    [
        "task=modular task.modulus=47 task.held_out=500 task.suffix_bits=2",
        "task=edit_distance task.length=3 task.encoding=char task.split=target task.held_out=50",
        "task=file task.path=gcd.tsv task.tokens=chars task.held_out=500",
        f"{RULE} task.held_out=50",
    ],
)
def test_noise_spoils_the_same_share_and_examples_at_every_size(overrides, monkeypatch):
    monkeypatch.setattr(randomness, "POOL", 128)  # so that several pools are used
    clean = task_for(overrides)
    task = replace(clean, noise=0.2)
    right, whole = clean.training_set(4, 1500), task.training_set(4, 1500)
    changed = (right.targets != whole.targets).any(1)
    assert np.array_equal(right.inputs, whole.inputs) and task.identity() != clean.identity()
    assert np.array_equal(changed, whole.subsets["noisy"])
    assert np.array_equal(~changed, whole.subsets["clean"])
    for size in (1, 10, 705):
        part = task.training_set(4, size)
        assert np.array_equal(part.targets, whole.targets[:size])
        assert part.subsets["noisy"].sum() == round(0.2 * size)
    held = task.validation_set()
    assert np.array_equal(held.targets, clean.validation_set().targets)
    if "split=target" in overrides:
        assert not {t for _, t in task.as_text(held)} & {t for _, t in task.as_text(whole)}
    header, *rows = base.listing(task, 4, 1500)
    assert header[-1] == "noisy" and [row[-1] == "true" for row in rows[:1500]] == changed.tolist()


def test_a_wrong_target_is_any_other_with_equal_chance():
    task = task_for("task=modular task.modulus=47 task.held_out=9 task.noise=1")
    examples = task.training_set(0, 2200)
    errors = np.bincount((examples.targets[:, 0] - examples.inputs.sum(1)) % 47)
    assert errors[0] == 0 and stats.chisquare(errors[1:]).pvalue > 0.001


def test_a_subclass_keeps_a_noise_setting_of_its_own():
    @dataclass(frozen=True, kw_only=True)
    class Own(Modular):
        noise: float

    task = Own(modulus=7, operation="add", held_out=1, split="input", suffix_bits=0, noise=0.5)
    examples = task.training_set(0, 48)
    assert np.array_equal(examples.targets[:, 0], examples.inputs.sum(1) % 7)


def test_totals_are_exact():
    assert task_for("task=addition").total() == 10**20 - 1000
    assert task_for("task=modular").total() == 97**2 - 1000
    with pytest.raises(SettingError, match=r"^size: .*give a number"):
        replace(task_for("task=addition"), split="target").total()


def test_sets_that_memory_cannot_hold_are_refused_by_name(monkeypatch):
    long, usual = task_for("task.length=100"), task_for("")
    table = task_for("task=needleman_wunsch task.length=48")
    monkeypatch.setattr(base, "memory_limit", lambda: 6 * 10**9)
    usual.check_size(10**7, "size")
    long.check_size(10**7, "study.max_size", drawn=False)
    assert long.sets_in_memory(2_500_000) == 1 and long.sets_in_memory(1000) > 1000
    with pytest.raises(SettingError, match=r"^size=10000000: .* may use 6\.0 GB; at most"):
        long.training_set(0, 10**7)
    with pytest.raises(SettingError, match=r"^task\.held_out=1000000: "):
        replace(table, held_out=10**6, split="target").check()
    monkeypatch.setattr(base, "memory_limit", lambda: 10**12)
    long.check_size(10**7, "size")
    with pytest.raises(SettingError, match=r"^size=10000001: the limit .* 10,000,000"):
        long.check_size(10**7 + 1, "size")


@pytest.mark.parametrize(
    "overrides",
    [
        "task.length=200 task.target_length=1 task.distinct_targets=false",
        "task.length=6",
        "task=addition",
    ],
)
def test_drawing_stays_within_its_estimate(overrides):
    task, size = task_for(overrides), 2**17  # just past a block, where the most is wasted
    tracemalloc.start()
    examples = task.training_set(0, size)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < base.peak_bytes(size, examples.inputs.shape[1] + examples.targets.shape[1])
