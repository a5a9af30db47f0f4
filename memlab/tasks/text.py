"""Turns any task's examples into text, and that into the tokens of a pretrained model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from memlab.analysis.entropy import answer_entropy
from memlab.errors import SettingError
from memlab.store.trial import digest
from memlab.tasks.base import BLOCK, Examples, Shape, Task
from memlab.tasks.encoder import MARK, Conversation, Encoder
from memlab.tasks.randomness import Tokens

SAMPLE = 2048  # examples of a generated task from which the lengths of all are judged
SAMPLED_CHARACTERS = 200_000  # of the answers from which their entropy is judged
Texts = list[tuple[str, str]]  # inputs and their targets


@dataclass(frozen=True)
class TextShape(Shape):
    """The shape of examples in a model's own tokens. One more token pads prompts on their left."""

    positions: int = 0  # that the longest example seen takes in the model, without padding
    answer_tokens: Sequence[int] = ()  # all that the softmax covers; empty if it covers every one
    other_end_tokens: Sequence[int] = ()  # any of which ends an answer as well as `end_token`

    def __post_init__(self) -> None:
        object.__setattr__(self, "answer_tokens", tuple(self.answer_tokens))
        object.__setattr__(self, "other_end_tokens", tuple(self.other_end_tokens))

    @property
    def padding(self) -> int:
        """The token that fills out prompts, which the model never reads."""
        return self.target_vocabulary


@dataclass(frozen=True, kw_only=True)
class TextTask(Task):
    """The examples of `task` in a model's own tokens. Its settings are that task's.

    Training examples are drawn as if the user had given no validation data, so that what is only
    measured changes neither their order nor the tokens that an answer may have.
    """

    task: Task
    encoder: Encoder
    suffix_bits: int = field(default=0, init=False)

    # What it is

    def identity(self) -> dict[str, Any]:
        """Returns the wrapped task's identity, with how its examples are put to the model."""
        values = self.task.identity() | self._answer_form
        if self._training is not self.task:
            values["training_content"] = self._training.identity()["content"]
        return values

    def settings(self) -> dict[str, Any]:
        """Returns the wrapped task's settings, less its own kind of tokens."""
        return {key: value for key, value in self.task.settings().items() if key != "tokens"}

    def notes(self) -> list[str]:
        """Returns the wrapped task's notes, and one if a space was moved off the prompts."""
        if self.encoder.chat or not any(text.endswith(" ") for text, _ in self._surveyed):
            return self.task.notes()
        moved = (
            "The space at the end of an input was moved to its answer, where the model's tokens "
            "have it. Strip it from prompts that you give the trained model."
        )
        return [*self.task.notes(), moved]

    def what_was_read(self) -> str | None:
        """Returns the wrapped task's line on what was read."""
        return self.task.what_was_read()

    def bits_per_example(self) -> float | None:
        """Returns the information in one answer: as the task states it, or else estimated."""
        return self.task.bits_per_example() or self._estimated_entropy

    @cached_property
    def _estimated_entropy(self) -> float:
        """The bits in an answer. Without it, learning their looks would count as storing them."""
        texts = self.training_texts(0, self.supply(SAMPLE))
        answers = [answer.strip() for _, answer in texts]
        lengths = np.array([len(answer) + 1 for answer in answers])
        sampled = max(2, int((lengths.cumsum() <= SAMPLED_CHARACTERS).sum()))
        scale = float(lengths.mean() / lengths[:sampled].mean())
        return round(answer_entropy(answers[:sampled]) * scale, 3)

    def supply(self, wanted: int) -> int:
        """Returns how many of the `wanted` training examples there are."""
        return self._training.supply(wanted)

    def total(self) -> int:
        """Returns how many training examples there are."""
        return self._training.total()

    @property
    def validation_size(self) -> int:
        """How many validation examples there are."""
        return self.task.validation_size

    def check_length(self) -> None:
        """Refuses nothing here: each example is checked against the model's context instead."""

    def check(self) -> None:
        """Raises SettingError at settings that the wrapped task or the model cannot use."""
        if bits := self.task.suffix_bits:
            raise SettingError(f"task.suffix_bits={bits}: a pretrained model takes no suffix")
        self.task.check()
        self._check_room(self.validation_size, "task.held_out", None)

    # Its examples, as text

    def training_texts(self, seed: int, size: int) -> Texts:
        """Returns the inputs and targets of `training_set`, in its order."""
        return _as_text(self._training, self._training.training_set(seed, size))

    def validation_texts(self) -> Texts:
        """Returns the inputs and targets of `validation_set`, in its order."""
        return _as_text(self.task, self.task.validation_set())

    def taught_texts(self, seed: int, size: int, further: int) -> Texts:
        """Returns `training_texts`, and those of the `further` examples that are learned next."""
        if further and (new := self._training.new_set()):
            return self.training_texts(seed, size) + _as_text(self._training, new)
        return self.training_texts(seed, size + further)

    def other_answers(self) -> dict[tuple[str, str], list[str]]:
        """Returns the other answers that count as right, for each example that has them."""
        return self.task.other_answers()

    def as_columns(self, seed: int, size: int) -> dict[str, Any]:
        """Returns a training set's text, groups and places, as the wrapped task has them."""
        return self._training.as_columns(seed, size)

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        """Returns an input and its answer as the model reads them, with bars between tokens."""
        read = [token for token in tokens if token != self.encoder.vocabulary]
        length = answer.index(self.encoder.end_token)
        if not self.encoder.passages:
            length += 1  # the end token is scored too
        return self.encoder.spell(read), self.encoder.spell(answer[:length])

    # Its examples, as tokens

    def draw(self, seed: int, size: int) -> Examples:
        """Returns the wrapped task's draw, in the model's tokens."""
        return self._to_train_on(self._training.draw(seed, size))

    def training_set(self, seed: int, size: int) -> Examples:
        """Returns the wrapped task's training set, in the model's tokens."""
        self.check_size(size, "size")
        return self._to_train_on(self._training.training_set(seed, size))

    def new_set(self) -> Examples | None:
        """Returns any examples that are to be learned after the training set."""
        examples = self._training.new_set()
        return examples and self._to_train_on(examples)

    def validation_set(self) -> Examples | None:
        """Returns any validation examples, in the model's tokens."""
        examples = self.task.validation_set()
        return examples and self._encoded(self.task, examples)

    def fresh_set(self, seed: int, size: int, wanted: int) -> Examples | None:
        """Returns up to `wanted` examples that are not trained on, and that the model may write."""
        if self._training is self.task:
            examples = self.task.fresh_set(seed, size, wanted)
            return examples and self._to_train_on(examples)
        choices = [self._training.fresh_set(seed, size, wanted), self.task.validation_set()]
        trained = {text for text, _ in self.training_texts(seed, size)}
        usable = []
        for task, examples in zip((self._training, self.task), choices, strict=True):
            if examples:
                is_unseen = [text not in trained for text, _ in _as_text(task, examples)]
                encoded = self._encoded(task, examples)
                rows = np.flatnonzero(self._may_be_written(encoded) & is_unseen)[:wanted]
                if len(rows):
                    usable.append(encoded.select(rows))
        return max(usable, key=lambda examples: len(examples.inputs), default=None)

    def encode_answers(self, text: str, answers: list[str]) -> Tokens:
        """Returns a row of input and answer tokens for each of the answers to one input."""
        return np.hstack(self._padded([(text, answer) for answer in answers]))

    @cached_property
    def answer_shape(self) -> TextShape:
        """The lengths of the longest prompt and answer, and the tokens that answers may have."""
        encoder = self.encoder
        prompt_length = answer_length = positions = 0
        inputs: dict[tuple[int, ...], str] = {}
        for text, read, written in self._tokenized(self._surveyed + _other_answers(self.task)):
            if (other := inputs.setdefault(tuple(read), text)) != text:
                raise SettingError(
                    f"task: the model's tokenizer reads the inputs {other[:40]!r} and "
                    f"{text[:40]!r} alike; keep one of them"
                )
            prompt_length = max(prompt_length, len(read))
            answer_length = max(answer_length, len(written))
            positions = max(positions, len(read) + len(written) - 1)
        if self._has_unsurveyed:  # some of those may be longer
            prompt_length += prompt_length // 2 + 4
            answer_length += answer_length // 2 + 4
        return TextShape(
            input_length=prompt_length,
            target_length=answer_length,
            vocabulary=encoder.vocabulary + 1,
            target_vocabulary=encoder.vocabulary,
            input_vocabulary=encoder.vocabulary + 1,
            end_token=encoder.end_token,
            scores_end=not encoder.passages,
            positions=positions,
            answer_tokens=self._answer_tokens() if encoder.only_answer_tokens else (),
            other_end_tokens=encoder.other_end_tokens,
        )

    def _answer_tokens(self) -> list[int]:
        """Returns, in order, the tokens that the answers use, or that later ones probably will."""
        texts = self._survey(self._training) + _other_answers(self._training)
        tokens = {token for _, _, written in self._tokenized(texts) for token in written}
        return sorted(self.encoder.with_other_digits(tokens) if self._has_unsurveyed else tokens)

    @cached_property
    def _training(self) -> Task:
        """The task that training examples are drawn from."""
        return self.task.without_validation()

    @property
    def _surveyed_size(self) -> int:
        """How many training examples are looked at beforehand: all of a file, or else a sample."""
        return self.total() if self.task.name == "file" else self.supply(SAMPLE)

    @property
    def _has_unsurveyed(self) -> bool:
        """Whether the task can supply more training examples than were looked at."""
        return self.supply(self._surveyed_size + 1) > self._surveyed_size

    def _survey(self, task: Task) -> Texts:
        """Returns the text of every example of a file, or of a sample of a generated task."""
        sets = task.draw(0, task.supply(self._surveyed_size)), task.validation_set(), task.new_set()
        return [pair for examples in sets for pair in _as_text(task, examples)]

    @cached_property
    def _surveyed(self) -> Texts:
        """The survey of the whole task, with its validation data."""
        return self._survey(self.task)

    @cached_property
    def _answer_form(self) -> dict[str, Any]:
        """For a trial's name: what a chat adds to the turns, and the tokens that end a target."""
        encoder = self.encoder
        if not encoder.chat:
            return {}
        ends = [encoder.end_token, *encoder.other_end_tokens]
        reply = encoder.answer("?", encoder.prompt("?"), MARK)
        conversations = [pair for pair in self._surveyed if isinstance(pair[0], Conversation)]
        if conversations:
            form = [digest(encoder.template), *ends]
            if reply != MARK and any(encoder.rewrites_turns(*pair) for pair in conversations):
                form.append(reply)
            return {"answer_form": form}
        return {} if encoder.is_bare(self._surveyed) else {"answer_form": [reply, *ends]}

    def _to_train_on(self, examples: Examples) -> Examples:
        """Encodes training examples, and refuses any that the model may not write."""
        encoded = self._encoded(self._training, examples)
        if not self._may_be_written(encoded).all():
            raise SettingError(
                "model.answers=task: this task's later targets use tokens that its first ones do "
                "not; use model.answers=all"
            )
        return encoded

    def _may_be_written(self, encoded: Examples) -> Any:
        """Returns a flag for each example: whether the softmax covers all of its answer."""
        if allowed := self.answer_shape.answer_tokens:
            return np.isin(encoded.targets, allowed).all(1)
        return np.ones(len(encoded.targets), bool)

    def _encoded(self, task: Task, examples: Examples) -> Examples:
        """Returns some examples of `task` in the model's tokens."""
        inputs, targets = self._padded(_as_text(task, examples))
        return replace(examples, inputs=inputs, targets=targets)

    def _padded(self, texts: Texts) -> tuple[Tokens, Tokens]:
        """Returns the tokens of the prompts, padded on the left, and of the answers."""
        shape = self.answer_shape
        inputs: Any = np.full((len(texts), shape.input_length), shape.padding, np.int32)
        targets: Any = np.full((len(texts), shape.target_length), shape.end_token, np.int32)
        for row, (text, read, written) in enumerate(self._tokenized(texts)):
            if len(read) > shape.input_length or len(written) > shape.target_length:
                raise SettingError(
                    f"task: the example {text[:40]!r} is far longer than the task's first ones; "
                    "put the examples in a file, and use task=file"
                )
            inputs[row, -len(read) :] = read
            targets[row, : len(written)] = written
        return inputs, targets

    def _tokenized(self, texts: Texts) -> Iterator[tuple[str, list[int], list[int]]]:
        """Yields each example's input as text, its tokens, and those of its answer."""
        for start in range(0, len(texts), BLOCK):
            block = texts[start : start + BLOCK]
            for (text, _), pair in zip(block, self.encoder.encode(block), strict=True):
                yield text, *pair

    def _how_to_get_more(self) -> str:
        """Returns the wrapped task's advice on how to get more examples."""
        return self.task._how_to_get_more()


def _as_text(task: Task, examples: Examples | None) -> Texts:
    """Returns the inputs and targets of some examples of `task`; none for None."""
    if examples is None:
        return []
    starts = range(0, len(examples.inputs), BLOCK)
    blocks = (examples.select(slice(start, start + BLOCK)) for start in starts)
    return [pair for block in blocks for pair in task.as_text(block)]


def _other_answers(task: Task) -> Texts:
    """Returns each input that has further right answers, once with each of them."""
    others = task.other_answers().items()
    return [(text, answer) for (text, _), answers in others for answer in answers]
