"""What every task provides, how large its data may be, and the variations that any task allows.

Those are noisy or random labels, a random suffix, and examples drawn more often than others.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray

from memlab.config.settings import Between, Component, Size, added_later, memory_limit, not_in_name
from memlab.errors import SettingError, counted
from memlab.tasks.randomness import POOL, Tokens, evenly_spaced, fingerprints, stream, wrong_targets

NOISE_SUBSETS = ("clean", "noisy")
REPEAT_SAMPLE = 4096  # examples of a user's task that are looked at for repeats
MOST_DRAWS = 20  # for each distinct example; enough to find every one of a million
MAX_TOKENS = 2_000_000_000  # in one training or held-out set
MAX_LENGTH = 4096  # input and target together
MAX_VOCABULARY = 30_000  # tokens are 16-bit
COUNTABLE = 2**24  # examples that may be listed one by one to count them
Vocabulary = Annotated[int, Between(2, MAX_VOCABULARY)]
LIBRARY_BYTES = 1_200_000_000  # PyTorch, Lightning and a small model
STORED_BYTES_PER_TOKEN = 2
PEAK_BYTES_PER_TOKEN = 8  # drawing a set holds a few copies of its tokens at once
SCORED_BYTES_PER_TOKEN = 32  # scoring holds each token's result and its cell
PEAK_BYTES_PER_EXAMPLE = 64  # hashes and their order
BLOCK = 1024  # examples turned into text at a time


@dataclass(frozen=True)
class Shape:
    """All that a model needs to know about a task.

    Every token is below `vocabulary`. Inputs and targets may each use only the first part of it.
    Where targets vary in length, each ends with `end_token`, which is repeated to pad it.
    Where inputs are real numbers, a model gets them as float32 [example, *input_shape].
    """

    input_length: int
    target_length: int
    vocabulary: int
    target_vocabulary: int = 0  # left out: the whole vocabulary
    input_vocabulary: int = 0
    end_token: int | None = None
    scores_end: bool = field(default=True, kw_only=True)  # a passage counts without its end
    input_shape: tuple[int, ...] = field(default=(), kw_only=True)  # () for tokens

    def __post_init__(self) -> None:
        object.__setattr__(self, "input_shape", tuple(self.input_shape))  # JSON gives a list
        for name in ("target_vocabulary", "input_vocabulary"):
            object.__setattr__(self, name, getattr(self, name) or self.vocabulary)

    @property
    def features(self) -> int:
        """The numbers in one input, with tokens written as one-hot vectors."""
        return math.prod(self.input_shape or (self.input_length, self.input_vocabulary))

    def scored(self, targets: Any) -> Any:
        """Flags the target tokens that count, which are all but the padding.

        It takes an array or a tensor of targets, and returns the same kind.
        """
        is_end = targets == (-1 if self.end_token is None else self.end_token)
        ends_so_far = is_end.cumsum(-1)
        if self.scores_end:  # the first end token counts, and those after it pad
            return ends_so_far <= is_end
        return ends_so_far == 0


@dataclass(frozen=True, eq=False)
class Vectors:
    """All of a task's real inputs. An example's one input token is the number of its row here.

    So examples are drawn, batched and stored as tokens are, and all trials share one table.
    """

    values: NDArray[np.float32]  # [row, *input_shape]
    tensors: dict[Any, Any] = field(default_factory=dict)  # the same, by device

    def text(self, row: int) -> str:
        """Returns the numbers of one input, with spaces between them."""
        return " ".join(f"{value:.5g}" for value in self.values[row].ravel().tolist())


@dataclass(frozen=True)
class Examples:
    """Inputs and targets as tokens, with a row for each example."""

    inputs: NDArray[Any]  # 16 bits, or 32 where there are many tokens
    targets: Tokens  # the answer, then the suffix if there is one
    # Named parts whose accuracy is reported apart, each as a flag for every example.
    subsets: dict[str, NDArray[np.bool_]] = field(default_factory=dict)
    counts: NDArray[np.float64] | None = None  # how often each is drawn, relative to the others
    repeated: NDArray[np.bool_] | None = None  # the small set that fills a share of every batch
    repeated_share: float = 0
    places: NDArray[np.int64] | None = None  # among the rows of their file, from 0

    def select(self, which: slice | NDArray[Any]) -> "Examples":
        """Returns the examples that a slice, flags or positions pick."""
        subsets = {name: flags[which] for name, flags in self.subsets.items()}
        arrays: Any = {
            name: value[which]
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }
        return replace(self, subsets=subsets, **arrays)

    @property
    def groups(self) -> list[str]:
        """Each example's group, or "" if it is in none."""
        names = np.full(len(self.inputs), "", object)
        for name in self.subsets.keys() - NOISE_SUBSETS:
            names[self.subsets[name]] = name
        return list(names)


@dataclass(frozen=True, kw_only=True)
class Task(Component, ABC):
    """A source of examples. A subclass gives `answer_shape`, `supply`, `draw` and `describe`."""

    suffix_bits: Annotated[int, Between(0, 64)]
    noise: Annotated[float, Between(0, 1)] = added_later(0.0)
    random_labels: bool = added_later(False)
    zipf: Annotated[float, Between(0, 10)] = added_later(0.0)
    repeated_size: Size | None = added_later(None)
    repeated_share: Annotated[float, Between(0, 0.999)] = added_later(0.0)

    @property
    @abstractmethod
    def answer_shape(self) -> Shape:
        """The shape of an example, without the suffix."""

    @abstractmethod
    def supply(self, wanted: int) -> int:
        """Returns the size of the largest training set that exists, up to `wanted`."""

    @abstractmethod
    def draw(self, seed: int, size: int) -> Examples:
        """Returns `size` distinct examples for a seed, without noise or a suffix.

        For one seed, a smaller size gives the first examples of a larger one.
        """

    @abstractmethod
    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        """Returns an input and its answer as text."""

    def identity(self) -> dict[str, Any]:
        """Returns the values that enter a trial's name."""
        values = super().identity()
        if self._may_repeat:
            values["distinct"] = True
        return values

    @property
    def vectors(self) -> Vectors | None:
        """The inputs, if they are real numbers."""
        return None

    def validation_set(self) -> Examples | None:
        """Returns the examples to validate on, the same for every seed, or None."""
        return None

    def without_validation(self) -> Self:
        """Returns the task as it would be without any validation file; itself if it has none."""
        return self

    def new_set(self) -> Examples | None:
        """Returns the examples to learn after the training set, if the task names its own."""
        return None

    @property
    def validation_size(self) -> int:
        """How many examples there are to validate on."""
        examples = self.validation_set()
        return len(examples.inputs) if examples else 0

    def other_answers(self) -> dict[tuple[str, str], list[str]]:
        """Returns the other answers that count as right, for each input and target with any."""
        return {}

    def encode_answers(self, text: str, answers: list[str]) -> Tokens:
        """Returns a row of input and answer tokens for each answer that a model could write."""
        raise NotImplementedError

    @cached_property
    def other_answer_tokens(self) -> dict[int, Tokens]:
        """`other_answers` as rows of tokens, by the fingerprint of their example's own row."""
        by_example = {}
        for (text, target), others in self.other_answers().items():
            rows = self.encode_answers(text, [target, *others])
            by_example[int(fingerprints(rows[:1])[0])] = rows[1:]
        return by_example

    def total(self) -> int:
        """Returns how many training examples the task has, of which `size=30%` is a share."""
        if (examples := self.supply(COUNTABLE)) == COUNTABLE:
            raise SettingError("size: this task has too many examples to count; give a number")
        return examples

    def what_was_read(self) -> str | None:
        """Returns one line on the user's data: its rows, target and inputs, and what was left out.

        A task that generates its examples returns None.
        """
        return None

    def notes(self) -> list[str]:
        """Returns sentences about the data that a reader of the results should see."""
        return []

    def cells(self, answers: Tokens) -> NDArray[np.int64]:
        """Returns, for each answer token, the position under which its accuracy is reported."""
        return np.broadcast_to(np.arange(answers.shape[1]), answers.shape)

    def bits_per_example(self) -> float | None:
        """Returns the bits of information in one target, or None unless targets are random."""
        labels = self._labels_to_redraw
        return None if labels is None else math.log2(len(labels)) + self.suffix_bits

    @property
    def shape(self) -> Shape:
        """The shape of an example as a model meets it, with any suffix."""
        plain = self.answer_shape
        if not self.suffix_bits:
            return plain
        if plain.end_token is not None:
            raise SettingError(
                f"task.suffix_bits={self.suffix_bits}: needs targets that all have one length"
            )
        written = plain.target_vocabulary + 2
        vocabulary = max(plain.vocabulary, written)
        read = plain.input_vocabulary if plain.input_vocabulary < plain.vocabulary else vocabulary
        length = plain.target_length + self.suffix_bits
        return Shape(
            plain.input_length, length, vocabulary, written, read, input_shape=plain.input_shape
        )

    @property
    def size_limit(self) -> int:
        """The most examples that a set may have: `MAX_TOKENS` over the tokens in one example."""
        return MAX_TOKENS // self._example_length

    def check_length(self) -> None:
        """Refuses examples that are too long."""
        if self._example_length > MAX_LENGTH:
            shape = self.answer_shape
            has_target_length = getattr(self, "target_length", None) is not None
            is_target = has_target_length and shape.target_length > shape.input_length
            raise SettingError(
                f"task.{'target_length' if is_target else 'length'}: an example has "
                f"{self._example_length:,} tokens; the limit is {MAX_LENGTH:,}"
            )

    def check(self) -> None:
        """Refuses a held-out set that is too large, or settings that clash."""
        key = "validation_path" if getattr(self, "validation_path", None) else "held_out"
        self._check_room(self.validation_size, f"task.{key}", spare_bytes(), scored=True)
        if self._uses("noise"):
            self._wrong_targets(self.draw(0, self.supply(1)).targets, 0)
        if self._uses("repeated_share") and not self.repeated_size:
            raise SettingError(
                f"task.repeated_share={self.repeated_share:g}: also say how many examples are "
                "repeated, as in task.repeated_size=1k"
            )
        uneven = [f"task.{key}" for key in ("zipf", "repeated_share") if self._uses(key)]
        if uneven and self.draw(0, self.supply(1)).counts is not None:
            uneven.append("the data's counts (task.columns.count=null ignores them)")
        if len(uneven) > 1:
            raise SettingError(
                f"{uneven[0]} and {uneven[1]} both say how often an example is drawn; give one"
            )

    def check_size(self, size: int, key: str, drawn: bool = True) -> None:
        """Refuses a size that the task lacks, or that memory cannot hold if it will be `drawn`."""
        self._check_room(size, key, self._training_bytes if drawn else None)
        if (largest := self.supply(size)) < size:
            raise SettingError(
                f"{key}={size}: this task has at most {largest:,} training examples"
                + self._how_to_get_more()
            )

    def sets_in_memory(self, size: int) -> int:
        """Returns how many training sets of this size fit in memory, the last while it is drawn."""
        left = self._training_bytes - peak_bytes(size, self._example_length)
        return 1 + max(0, left) // (size * self._example_length * STORED_BYTES_PER_TOKEN)

    def training_set(self, seed: int, size: int) -> Examples:
        """Returns a seed's training set of this size, with any noise, suffix and counts."""
        self.check_size(size, "size")
        examples = self._with_noise(self._draw_distinct(seed, size), seed)
        examples = self._with_random_labels(examples, stream(seed, "random labels"))
        return self._with_counts(self._with_suffix(examples, stream(seed, "suffix")), seed)

    def fresh_set(self, seed: int, size: int, wanted: int) -> Examples | None:
        """Returns up to `wanted` examples like a training set's, but not in it; or None.

        They are the ones that a larger set would add, or else the held-out ones if those are more.
        """
        choices = []
        with suppress(SettingError):  # a user's task may have fewer distinct ones than it says
            larger = self.training_set(seed, self.supply(size + wanted))
            choices.append(larger.select(slice(size, None)))
        has_enough = bool(choices) and len(choices[0].inputs) == wanted
        held = None if has_enough else self.validation_set()
        if held:
            trained = fingerprints(self.training_set(seed, size).inputs)
            unseen = np.flatnonzero(~np.isin(fingerprints(held.inputs), trained))
            rng = stream(seed, "fresh labels")
            choices.append(self._with_random_labels(held.select(unseen[:wanted]), rng))
        filled = [examples for examples in choices if len(examples.inputs)]
        return max(filled, key=lambda examples: len(examples.inputs), default=None)

    def set_after(self, old: Examples, seed: int, size: int | None) -> Examples:
        """Returns the examples to learn after the `old` ones, in a forgetting study.

        They come from `new_set`, or else are those that would follow in a larger training set.
        Without a `size` that is the whole of the former, or as many as there are old ones.
        """
        first = len(old.inputs)
        if given := self.new_set():
            most = len(given.inputs)
        else:
            size = size or first
            most = self.supply(first + size) - first
        if size and size > most:
            source = "task.new_path has" if given else f"after size={first}, this task has"
            raise SettingError(f"study.new_size={size}: {source} only {most:,} new examples")
        if given:
            return given.select(stream(seed, "new").permutation(most)[:size])
        new = self.training_set(seed, first + most).select(slice(first, None))
        if shared := np.isin(fingerprints(new.inputs), fingerprints(old.inputs)).sum():
            raise SettingError(
                f"task: it gives the new set {counted(shared, 'input')} of the old one, and "
                "another target for an input is an edit, not forgetting"
            )
        return new

    def as_text(self, examples: Examples) -> list[tuple[str, str]]:
        """Returns each example's input and target as text, with the bits of any suffix."""
        plain = self.answer_shape
        rows = []
        for tokens, target in zip(examples.inputs.tolist(), examples.targets.tolist(), strict=True):
            question, answer = self.describe(tokens, target[: plain.target_length])
            bits = [str(token - plain.target_vocabulary) for token in target[plain.target_length :]]
            rows.append((question, " ".join([answer, *bits])))
        return rows

    def as_columns(self, seed: int, size: int) -> dict[str, Any]:
        """Returns a training set's `input`, `target` and `group` as columns of text.

        Examples from the user's data also have their `place`: their row there, from 0.
        """
        examples = self.training_set(seed, size)
        inputs, targets = map(list, zip(*self.as_text(examples), strict=True))
        columns: dict[str, Any] = {"input": inputs, "target": targets, "group": examples.groups}
        return columns if examples.places is None else columns | {"place": examples.places}

    def _draw_distinct(self, seed: int, size: int) -> Examples:
        """Draws `size` distinct examples, skipping repeats, whose bits would be counted twice."""
        if not self._may_repeat:
            return self.draw(seed, size)
        drawn = size
        most = min(self.size_limit, MOST_DRAWS * size + REPEAT_SAMPLE)
        while True:
            examples = self.draw(seed, drawn)
            firsts = _first_occurrences(examples)
            if len(firsts) >= size:
                return examples.select(firsts[:size])
            more = self.supply(min(2 * drawn, most))
            if more <= drawn:
                raise SettingError(
                    f"size={size}: the task drew only {len(firsts):,} distinct examples in "
                    f"{drawn:,}, and a repeat holds no new bits; its supply() must give no more "
                    "than the number of distinct examples"
                )
            drawn = more

    @property
    def _may_repeat(self) -> bool:
        """Whether repeats must be looked for: the task counts bits, and has a user's `draw`."""
        is_built_in = type(self).draw.__module__.startswith("memlab.")
        return not is_built_in and self.bits_per_example() is not None

    def _with_noise(self, examples: Examples, seed: int) -> Examples:
        """Gives a share of the examples wrong targets, and marks them, if `noise` is set."""
        if not self._uses("noise"):
            return examples
        # The examples are in random order, so these are a random subset.
        noisy, _ = evenly_spaced(self.noise, 0, len(examples.inputs))
        targets = examples.targets.copy()
        targets[noisy] = self._wrong_targets(targets[noisy], seed)
        subsets = examples.subsets | dict(zip(NOISE_SUBSETS, (~noisy, noisy), strict=True))
        return replace(examples, targets=targets, subsets=subsets)

    def _wrong_targets(self, right: Tokens, seed: int) -> Tokens:
        """Returns another of the task's targets for each right one."""
        lenders = self.supply(POOL)
        return wrong_targets(right, seed, lambda other: self.draw(other, lenders).targets)

    def _with_random_labels(self, examples: Examples, rng: np.random.Generator) -> Examples:
        """Draws every target anew among the task's, if `random_labels` is set."""
        if (labels := self._labels_to_redraw) is None:
            return examples
        targets = examples.targets.copy()
        targets[:, : labels.shape[1]] = labels[rng.integers(len(labels), size=len(targets))]
        return replace(examples, targets=targets)

    @cached_property
    def _labels_to_redraw(self) -> Tokens | None:
        """The different targets that `random_labels` draws from; None if they stay as they are.

        Targets that are random already do stay, and so keep their entropy.
        """
        if not self._uses("random_labels"):
            return None
        plain = copy.copy(self)  # `replace` would build it anew, and read any file again
        object.__setattr__(plain, "random_labels", False)
        if plain.bits_per_example():
            return None
        if len(labels := np.unique(self.draw(0, self.supply(POOL)).targets, axis=0)) < 2:
            raise SettingError("task.random_labels: the targets are all alike, so none can differ")
        return labels

    def _with_suffix(self, examples: Examples, rng: np.random.Generator) -> Examples:
        """Appends `suffix_bits` random bits to each target."""
        if not self.suffix_bits:
            return examples
        bits = rng.random((len(examples.inputs), self.suffix_bits), np.float32) < 0.5
        suffix = bits.astype(np.int16) + np.int16(self.answer_shape.target_vocabulary)
        return replace(examples, targets=np.hstack([examples.targets, suffix]))

    def _with_counts(self, examples: Examples, seed: int) -> Examples:
        """Makes some examples more frequent than others, if the settings ask for that."""
        size = len(examples.inputs)
        few = self.repeated_size or 0
        share = self.repeated_share
        if not (self._uses("zipf") or (self._uses("repeated_share") and few < size)):
            return examples
        # Shuffled, or a study that scores the first examples would see only the frequent ones.
        rank = stream(seed, "ranks").permutation(size) + 1
        if self._uses("zipf"):
            return replace(examples, counts=np.power(rank, -self.zipf, dtype=np.float64))
        counts = np.where(rank <= few, share / few, (1 - share) / (size - few))
        return replace(examples, counts=counts, repeated=rank <= few, repeated_share=share)

    def _uses(self, key: str) -> bool:
        """Whether this class should apply a setting: it is on, and no subclass has redefined it."""
        return bool(getattr(self, key)) and "omitted_at" in self.__dataclass_fields__[key].metadata

    @property
    def _example_length(self) -> int:
        """The tokens in an input and a target together."""
        return self.shape.input_length + self.shape.target_length

    @property
    def _training_bytes(self) -> int:
        """The memory that is left for training sets, beside the validation set."""
        held_out = self.validation_size * self._example_length * STORED_BYTES_PER_TOKEN
        return spare_bytes() - 2 * held_out  # as an array and as a tensor

    def _check_room(self, count: int, key: str, room: int | None, scored: bool = False) -> None:
        """Refuses `count` examples if they are over the limit, or need more than `room` bytes.

        `key` is the setting to blame. Examples that are `scored` all at once need more memory.
        """
        per_example = peak_bytes(1, self._example_length, scored)
        if (
            room is not None
            and count * per_example > room
            and room // per_example < self.size_limit
        ):
            needed = shortage(count * per_example + spare_bytes() - room)
            raise SettingError(
                f"{key}={count}: that many examples of {self._example_length:,} tokens need "
                f"{needed}; at most {max(0, room // per_example):,} fit"
            )
        if count > self.size_limit:
            raise SettingError(
                f"{key}={count}: the limit for examples this long is {self.size_limit:,}"
            )

    def _how_to_get_more(self) -> str:
        """Returns the end of a refusal of too large a size, naming a setting that would help."""
        return ""


@dataclass(frozen=True, kw_only=True)
class StatedEntropy(Task):
    """A task on the user's data or rule, for which `entropy` states the bits in one target."""

    # It changes the reported bits and no training, so it is not in a trial's name.
    entropy: Annotated[float, Between(1e-9, 1e6)] | None = not_in_name(default=None)

    def bits_per_example(self) -> float | None:
        """Returns the stated bits in one target with those of the suffix, if any were stated."""
        return self.entropy + self.suffix_bits if self.entropy else super().bits_per_example()

    def check(self) -> None:
        """Also refuses an entropy that such targets cannot have, or that noise changes."""
        super().check()
        if self.entropy is None:
            return
        if self.noise or self.random_labels:
            key = "noise" if self.noise else "random_labels"
            raise SettingError(f"task.entropy: task.{key} changes the targets' entropy; give one")
        most = self.answer_shape.target_length * math.log2(self.answer_shape.target_vocabulary)
        if self.entropy > most + 0.05:  # it may have been rounded up
            raise SettingError(
                f"task.entropy={self.entropy:g}: give the bits in one target, "
                f"which here are at most {most:.2f}"
            )


def _first_occurrences(examples: Examples) -> NDArray[np.int64]:
    """Returns the positions of the examples that do not repeat an earlier one."""
    hashes = fingerprints(np.hstack([examples.inputs, examples.targets]))
    return np.sort(np.unique(hashes, return_index=True)[1])


def spare_bytes() -> int:
    """Returns the memory that is left for data, beside the libraries and a small model."""
    limit = memory_limit()
    return limit - min(LIBRARY_BYTES, limit // 2)


def peak_bytes(examples: int, length: int, scored: bool = False) -> int:
    """Returns the peak memory of drawing or scoring so many examples of this length."""
    per_token = SCORED_BYTES_PER_TOKEN if scored else PEAK_BYTES_PER_TOKEN
    return examples * (per_token * length + PEAK_BYTES_PER_EXAMPLE)


def shortage(needed: int) -> str:
    """Says how much memory `needed` bytes of data would take in all, and how much there is."""
    memory = memory_limit()
    total = needed + memory - spare_bytes()
    return f"about {total / 1e9:,.1f} GB of memory, and this process may use {memory / 1e9:,.1f} GB"


def listing(task: Task, seed: int, size: int) -> Iterator[tuple[str, ...]]:
    """Yields what `examples` prints: a header, then the training, held-out and new sets."""
    training = task.training_set(seed, size)
    sets = {"train": training, "val": task.validation_set(), "new": task.new_set()}
    subsets = {name for data in sets.values() if data for name in data.subsets}
    groups = subsets - {*NOISE_SUBSETS}
    shown = {"group": groups, "noisy": "noisy" in subsets, "count": training.counts is not None}
    extra = [name for name, wanted in shown.items() if wanted]
    yield "split", "input", "target", *extra
    for split, data in sets.items():
        if not data:
            continue
        for start in range(0, len(data.inputs), BLOCK):
            part = data.select(slice(start, start + BLOCK))
            group = part.groups
            noisy = part.subsets.get("noisy", np.zeros(len(group), bool))
            counts = [""] * len(group) if part.counts is None else [f"{c:g}" for c in part.counts]
            wrong = ["true" if flag else "false" for flag in noisy]
            cells = {"group": group, "noisy": wrong, "count": counts}
            for row, (question, answer) in enumerate(task.as_text(part)):
                question = task.vectors.text(part.inputs[row, 0]) if task.vectors else question
                yield split, question, answer, *(cells[column][row] for column in extra)
