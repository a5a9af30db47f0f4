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
    """Tokens are the model's own. One more, `padding`, fills out prompts on their left."""

    positions: int = 0  # that the longest example seen takes in the model, without padding
    answer_tokens: Sequence[int] = ()  # all that the softmax covers; empty if it covers every one
    other_end_tokens: Sequence[int] = ()  # any of which ends an answer as well as `end_token`

    def __post_init__(self) -> None:
        object.__setattr__(self, "answer_tokens", tuple(self.answer_tokens))
        object.__setattr__(self, "other_end_tokens", tuple(self.other_end_tokens))

    @property
    def padding(self) -> int:
        return self.target_vocabulary


@dataclass(frozen=True, kw_only=True)
class TextTask(Task):
    """The examples of `task` in a model's own tokens. Its settings are that task's."""

    task: Task
    encoder: Encoder
    suffix_bits: int = field(default=0, init=False)

    def identity(self) -> dict[str, Any]:
        return self.task.identity() | self._answer_form

    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.task.settings().items() if key != "tokens"}

    def notes(self) -> list[str]:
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
        return self.task.bits_per_example() or self._estimated_entropy

    @cached_property
    def _estimated_entropy(self) -> float:
        """Without it, learning what answers look like would count as storing them."""
        examples = self.task.training_set(0, self.task.supply(SAMPLE))
        answers = [answer.strip() for _, answer in self.task.as_text(examples)]
        lengths = np.array([len(answer) + 1 for answer in answers])
        some = max(2, int((lengths.cumsum() <= SAMPLED_CHARACTERS).sum()))
        scale = float(lengths.mean() / lengths[:some].mean())
        return round(answer_entropy(answers[:some]) * scale, 3)

    def supply(self, wanted: int) -> int:
        return self.task.supply(wanted)

    def total(self) -> int:
        return self.task.total()

    def other_answers(self) -> dict[tuple[str, str], list[str]]:
        return self.task.other_answers()

    def encode_answers(self, text: str, answers: list[str]) -> Tokens:
        return np.hstack(self._padded([(text, answer) for answer in answers]))

    def check_length(self) -> None:
        """The only limit is the model's context, against which each example is checked."""

    def check(self) -> None:
        if bits := self.task.suffix_bits:
            raise SettingError(f"task.suffix_bits={bits}: a pretrained model takes no suffix")
        self.task.check()
        self._check_room(self.validation_size, "task.held_out", None)

    @property
    def validation_size(self) -> int:
        return self.task.validation_size

    def draw(self, seed: int, size: int) -> Examples:
        return self._encoded(self.task.draw(seed, size))

    def training_set(self, seed: int, size: int) -> Examples:
        self.check_size(size, "size")
        return self._encoded(self.task.training_set(seed, size))

    def fresh_set(self, seed: int, size: int, wanted: int) -> Examples | None:
        examples = self.task.fresh_set(seed, size, wanted)
        return examples and self._encoded(examples)

    def validation_set(self) -> Examples | None:
        examples = self.task.validation_set()
        return examples and self._encoded(examples)

    def new_set(self) -> Examples | None:
        examples = self.task.new_set()
        return examples and self._encoded(examples)

    def as_columns(self, seed: int, size: int) -> dict[str, Any]:
        return self.task.as_columns(seed, size)

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        read = [token for token in tokens if token != self.encoder.vocabulary]
        written = answer[: answer.index(self.encoder.end_token) + (not self.encoder.passages)]
        return self.encoder.spell(read), self.encoder.spell(written)

    @cached_property
    def answer_shape(self) -> TextShape:
        task, encoder, size = self.task, self.encoder, self._surveyed_size
        others = [(text, a) for (text, _), some in self.other_answers().items() for a in some]
        prompt = answer = positions = 0
        tokens, seen = set[int](), dict[tuple[int, ...], str]()
        for text, read, written in self._tokenized(self._surveyed + others):
            if (other := seen.setdefault(tuple(read), text)) != text:
                raise SettingError(
                    f"task: the model's tokenizer reads the inputs {other[:40]!r} and "
                    f"{text[:40]!r} alike; keep one of them"
                )
            prompt, answer = max(prompt, len(read)), max(answer, len(written))
            positions = max(positions, len(read) + len(written) - 1)
            tokens.update(written)
        if task.supply(size + 1) > size:  # there are more examples, and some may be longer
            prompt, answer = prompt + prompt // 2 + 4, answer + answer // 2 + 4
            tokens = encoder.with_other_digits(tokens) if encoder.only_answer_tokens else tokens
        width = encoder.vocabulary
        return TextShape(
            prompt, answer, width + 1, width, width + 1, encoder.end_token, positions,
            sorted(tokens) if encoder.only_answer_tokens else (), encoder.other_end_tokens,
            scores_end=not encoder.passages,
        )  # fmt: skip

    @property
    def _surveyed_size(self) -> int:
        return self.task.total() if self.task.name == "file" else self.task.supply(SAMPLE)

    @cached_property
    def _surveyed(self) -> Texts:
        """As text, every example of a file, or a sample of a generated task."""
        sets = (
            self.task.draw(0, self._surveyed_size),
            self.task.validation_set(),
            self.task.new_set(),
        )
        return [pair for examples in filter(None, sets) for pair in self._texts(examples)]

    @cached_property
    def _answer_form(self) -> dict[str, Any]:
        """For a trial's name: what a chat adds to the turns, and the tokens that end a target."""
        encoder = self.encoder
        if not encoder.chat:
            return {}
        if any(isinstance(text, Conversation) for text, _ in self._surveyed):
            ends = [encoder.end_token, *encoder.other_end_tokens]
            return {"answer_form": [digest(encoder.template), *ends]}
        if encoder.is_bare(self._surveyed):
            return {}
        answer = encoder.answer("?", encoder.prompt("?"), MARK)
        return {"answer_form": [answer, encoder.end_token, *encoder.other_end_tokens]}

    def _encoded(self, examples: Examples) -> Examples:
        inputs, targets = self._padded(self._texts(examples))
        return replace(examples, inputs=inputs, targets=targets)

    def _padded(self, texts: Texts) -> tuple[Tokens, Tokens]:
        shape, count = self.answer_shape, len(texts)
        inputs: Any = np.full((count, shape.input_length), shape.padding, np.int32)
        targets: Any = np.full((count, shape.target_length), shape.end_token, np.int32)
        for row, (text, read, written) in enumerate(self._tokenized(texts)):
            if len(read) > shape.input_length or len(written) > shape.target_length:
                raise SettingError(
                    f"task: the example {text[:40]!r} is far longer than the task's first ones; "
                    "put the examples in a file, and use task=file"
                )
            inputs[row, -len(read) :], targets[row, : len(written)] = read, written
        if shape.answer_tokens and not np.isin(targets, shape.answer_tokens).all():
            raise SettingError(
                "model.answers=task: this task's later targets use tokens that its first ones do "
                "not; use model.answers=all"
            )
        return inputs, targets

    def _texts(self, examples: Examples) -> Texts:
        starts = range(0, len(examples.inputs), BLOCK)
        blocks = (examples.select(slice(start, start + BLOCK)) for start in starts)
        return [pair for block in blocks for pair in self.task.as_text(block)]

    def _tokenized(self, texts: Texts) -> Iterator[tuple[str, list[int], list[int]]]:
        """Each example's input as text, its tokens, and those of its answer."""
        for start in range(0, len(texts), BLOCK):
            block = texts[start : start + BLOCK]
            for (text, _), pair in zip(block, self.encoder.encode(block), strict=True):
                yield text, *pair

    def _how_to_get_more(self) -> str:
        return self.task._how_to_get_more()
