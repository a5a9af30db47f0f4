"""Declares what a measured number is, so that nothing has to guess that from its name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

Kind = Literal["accuracy", "loss", "count", "time", "ratio", "number"]
Direction = Literal["higher", "lower"]
SPLIT_TITLES = {"train": "training", "val": "validation"}


@dataclass(frozen=True)
class Measure:
    """The declaration of something that is measured. It is stored with each trial that records it.

    Tables, comparisons and figures are all made from these declarations.

    Attributes:
        name: Its column in the tables.
        kind: How it is averaged, compared and written. An `accuracy` lies between 0 and 1, and is
            compared by its difference. A `loss`, a `count`, a `time` in updates and a `ratio` are
            never negative, and are compared by their ratio. Any other `number` is compared by its
            ratio if it is always positive, and otherwise by its difference.
        better: Whether `higher` or `lower` values are better. With None, no winner is named.
        title: What sentences and axes call it, such as "validation accuracy"; by default `name`.
        examples: How many examples were scored, which limits how well an accuracy is known.
        split: For an accuracy, the set that was scored: `train` or `val`.
        group: For an accuracy on only a part of that set, the part's name.
    """

    name: str
    kind: Kind = "number"
    better: Direction | None = None
    title: str = ""
    examples: int | None = None
    split: str | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise ValueError(f"kind={self.kind!r}: choose from {', '.join(get_args(Kind))}")
        if self.better not in (*get_args(Direction), None):
            raise ValueError(f"better={self.better!r}: choose from 'higher', 'lower' and None")
        if not self.title:
            object.__setattr__(self, "title", self.name)

    def merit(self, value: float) -> float:
        """Returns a value with the sign that makes more of it better, for sorting."""
        return -value if self.better == "lower" else value


@dataclass(frozen=True)
class AtLeast:
    """A right-censored value: the run ended first, so the true one is larger than this."""

    value: float


Scores = Mapping[Measure, float | AtLeast | None]  # one trial's value of each of some measures


def accuracy(split: str, examples: int | None, group: str | None = None) -> Measure:
    """Declares the exact-match accuracy on so many examples of a split, or of a group in it."""
    name, title = split, f"{SPLIT_TITLES.get(split, split)} accuracy"
    if group:
        name, title = f"{name}_{group}", f"{title} on {group}"
    return Measure(name, "accuracy", "higher", title, examples, split, group)


def training_loss(examples: int | None) -> Measure:
    """Declares the mean loss, in nats a token, on so many training examples."""
    return Measure("loss", "loss", "lower", "training loss", examples)


def validation_loss(examples: int | None) -> Measure:
    """Declares the mean loss, in nats a token, on so many validation examples."""
    return Measure("val_loss", "loss", "lower", "validation loss", examples)
