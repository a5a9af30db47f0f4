import itertools
import operator

import pytest

from memlab.errors import SettingError
from memlab.tasks.modular import Modular
from tests.support import job_for

RULE = {"held_out": 1, "split": "input", "suffix_bits": 0}
OPERATIONS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("modulus", [2, 12, 97, 30_000])
def test_answers_match_python(modulus, operation):
    task = Modular(modulus=modulus, operation=operation, **RULE)
    examples = task.training_set(0, task.supply(500))
    for (a, b), (c,), text in zip(
        examples.inputs.tolist(), examples.targets.tolist(), task.as_text(examples), strict=True
    ):
        assert c == OPERATIONS[operation](a, b) % modulus
        assert text == (f"{a} {b}", str(c))


def test_the_largest_training_set_and_the_held_out_set_are_the_whole_table():
    task = job_for("task=modular task.modulus=13 task.held_out=69").task
    assert task.supply(1000) == 100
    pairs = task.training_set(0, 100).inputs.tolist() + task.validation_set().inputs.tolist()
    assert sorted(map(tuple, pairs)) == list(itertools.product(range(13), repeat=2))


def test_the_target_split_is_refused():
    with pytest.raises(SettingError, match=r"task\.split=target: .*task\.split=input"):
        job_for("task=modular task.split=target")
