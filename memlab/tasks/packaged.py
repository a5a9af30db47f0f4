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
from memlab.tasks.reading.request import Request

if TYPE_CHECKING:
    from memlab.tasks.corpus import Corpus

Arrays = list[tuple[Any, Any]]  # inputs and labels: for training, and then any for validation


@dataclass(frozen=True, kw_only=True)
class PackagedTask(FileTask):
    """A package's data set, which is read as an .npz of the same arrays would be."""

    path: str | None = not_in_name(default=None)

    @staticmethod
    @abstractmethod
    def arrays() -> Arrays:
        """Returns the inputs and labels to train on, and then any to validate on."""

    def identity(self) -> dict[str, Any]:
        """Returns the values that enter a trial's name, in which `tokens` has no say."""
        return super().identity() | {"tokens": "words"}

    def settings(self) -> dict[str, Any]:
        """Returns the settings that tables show, without those that are about reading a file."""
        of_files = FileTask.__annotations__.keys() - {"held_out", "suffix_bits", "standardize"}
        return {key: value for key, value in super().settings().items() if key not in of_files}

    def what_was_read(self) -> None:
        """Returns None, since none of the user's data is read."""

    @functools.cached_property
    def _corpus(self) -> "Corpus":
        """The package's examples, which all tasks of one process share."""
        if self.path or self.validation_path or self.new_path:
            raise SettingError(f"task={self.name}: has its own data; task=file reads yours")
        return _load(type(self), Request(held_out=self.held_out, standardize=self.standardize))


@functools.lru_cache(maxsize=2)
def _load(task: type[PackagedTask], request: Request) -> "Corpus":
    """Returns the corpus of a packaged task, or says which package to install."""
    from memlab.tasks.reading.loading import load_arrays  # it imports pandas

    try:
        arrays = task.arrays()
    except ModuleNotFoundError as error:
        advice = "`pip install scikit-learn mnist1d`, the `datasets` extra"
        raise SettingError(f"task={task.name}: needs {advice}") from error
    return load_arrays(task.name, arrays, request)


@dataclass(frozen=True, kw_only=True)
class Digits(PackagedTask):
    """scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak), as images of 1 by 8 by 8."""

    name = "digits"

    @staticmethod
    def arrays() -> Arrays:
        """Returns all the images and their digits."""
        from sklearn.datasets import load_digits

        digits = load_digits()
        return [(digits.images[:, None], digits.target)]


@dataclass(frozen=True, kw_only=True)
class MNIST1D(PackagedTask):
    """MNIST-1D (Greydanus and Kobak): 4,000 signals of 1 by 40, and 1,000 more to validate on."""

    name = "mnist1d"

    @staticmethod
    def arrays() -> Arrays:
        """Generates the training and the test signals, with their digits."""
        from mnist1d.data import make_dataset

        # It seeds these two global generators.
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        data = make_dataset()
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        return [(data["x"][:, None], data["y"]), (data["x_test"][:, None], data["y_test"])]
