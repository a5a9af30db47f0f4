"""Data sets of real numbers that a package ships or makes offline: the `datasets` extra."""

import functools
import random
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from memlab.config.settings import not_in_name
from memlab.errors import SettingError
from memlab.tasks.file import FileTask

if TYPE_CHECKING:
    from memlab.tasks.corpus import Corpus

Arrays = list[tuple[Any, Any]]  # inputs and labels: for training, and then any for validation


@dataclass(frozen=True, kw_only=True)
class PackagedTask(FileTask):
    """Read as an .npz of the same arrays would be."""

    path: str | None = not_in_name(default=None)

    @staticmethod
    @abstractmethod
    def arrays() -> Arrays: ...

    def settings(self) -> dict[str, Any]:
        of_files = FileTask.__annotations__.keys() - {"held_out", "suffix_bits"}
        return {key: value for key, value in super().settings().items() if key not in of_files}

    @functools.cached_property
    def _corpus(self) -> "Corpus":
        if self.path or self.validation_path or self.new_path:
            raise SettingError(f"task={self.name}: has its own data; task=file reads yours")
        return _load(type(self), self.held_out)


@functools.lru_cache(maxsize=2)
def _load(task: type[PackagedTask], held_out: int) -> "Corpus":
    from memlab.tasks.standardized import from_arrays

    try:
        arrays = task.arrays()
    except ModuleNotFoundError as error:
        advice = "`pip install scikit-learn mnist1d`, the `datasets` extra"
        raise SettingError(f"task={task.name}: needs {advice}") from error
    return from_arrays(task.name, arrays, held_out)


@dataclass(frozen=True, kw_only=True)
class Digits(PackagedTask):
    """scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak), as images of 1 by 8 by 8."""

    name = "digits"

    @staticmethod
    def arrays() -> Arrays:
        from sklearn.datasets import load_digits

        digits = load_digits()
        return [(digits.images[:, None], digits.target)]


@dataclass(frozen=True, kw_only=True)
class MNIST1D(PackagedTask):
    """MNIST-1D (Greydanus and Kobak): 4,000 signals of 1 by 40, and 1,000 more to validate on."""

    name = "mnist1d"

    @staticmethod
    def arrays() -> Arrays:
        from mnist1d.data import make_dataset

        states = random.getstate(), np.random.get_state()  # it seeds these generators
        data = make_dataset()
        random.setstate(states[0])
        np.random.set_state(states[1])
        return [(data["x"][:, None], data["y"]), (data["x_test"][:, None], data["y_test"])]
