"""A user's task that draws an example twice has its bits counted once."""

from dataclasses import dataclass

import numpy as np
import pytest

from memlab.errors import SettingError
from memlab.tasks.base import Examples, Shape, Task


@dataclass(frozen=True, kw_only=True)
class WithReplacement(Task):
    name = "with_replacement"
    answer_shape = Shape(4, 1, 1000)

    tokens: int

    def supply(self, wanted):
        return wanted

    def draw(self, seed, size):
        inputs = np.random.default_rng(seed).integers(self.tokens, size=(size, 4)).astype(np.int16)
        return Examples(inputs, inputs.sum(1, keepdims=True, dtype=np.int16) % 2)

    def describe(self, tokens, answer):
        return str(tokens), str(answer)

    def bits_per_example(self):
        return 1.0


def test_repeats_are_skipped_until_the_task_runs_out():
    task = WithReplacement(suffix_bits=0, tokens=3)
    distinct = list(dict.fromkeys(map(tuple, task.draw(5, 5000).inputs.tolist())))
    for size in 1, 30, 3**4:
        assert list(map(tuple, task.training_set(5, size).inputs.tolist())) == distinct[:size]
    with pytest.raises(SettingError, match=r"size=82: the task drew only 81 distinct"):
        task.training_set(5, 82)
