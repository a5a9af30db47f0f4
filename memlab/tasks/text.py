"""Turns any task's examples into text, and that into the tokens of a pretrained model."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from memlab.errors import SettingError
from memlab.tasks.base import BLOCK, Examples, Shape, Task

SAMPLE = 2048  # examples of a generated task from which the lengths of all are judged
Pair = tuple[list[int], list[int]]  # a prompt's tokens, and its answer's with the end token


@dataclass(frozen=True)
class TextShape(Shape):
    """Tokens are the model's own. One more, `padding`, fills out prompts on their left."""

    positions: int = 0  # that the longest example seen takes in the model, without padding
    answer_tokens: Sequence[int] = ()  # all that the softmax covers; empty if it covers every one

    def __post_init__(self) -> None:
        object.__setattr__(self, "answer_tokens", tuple(self.answer_tokens))

    @property
    def padding(self) -> int:
        return self.target_vocabulary


@dataclass(frozen=True)
class Encoder:
    """A model's tokenizer, and the way in which prompts are put to that model."""

    tokenizer: Any
    vocabulary: int  # the model's outputs, of which the tokenizer may use fewer
    context: int | None  # the most positions that the model takes
    chat: bool
    only_answer_tokens: bool

    def prompt(self, text: str) -> str:
        """The text that the model reads before it answers."""
        if not self.chat:
            return text.rstrip(" ")  # most tokenizers join a space to the word after it
        asked = [{"role": "user", "content": text}]
        return self.tokenizer.apply_chat_template(asked, tokenize=False, add_generation_prompt=True)

    @cached_property
    def end_token(self) -> int:
        """What follows an answer: the end of the text, or in a chat the end of a turn."""
        if self.chat:
            turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "@"}]
            closing = self.tokenizer.apply_chat_template(turns, tokenize=False).rpartition("@")[2]
            for token in self.tokenizer.encode(closing, add_special_tokens=False):
                if token in self.tokenizer.added_tokens_decoder:
                    return int(token)
        if self.tokenizer.eos_token_id is None:
            raise SettingError("model.source: its tokenizer has no token for the end of a text")
        return int(self.tokenizer.eos_token_id)

    def encode(self, texts: Sequence[tuple[str, str]]) -> list[Pair]:
        """The tokens of each input and target, as they are when the two make one text."""
        prompts, answers = [self.prompt(text) for text, _ in texts], []
        for prompt, (_, target) in zip(prompts, texts, strict=True):
            joined = self.chat or prompt[-1:].isspace() or target[:1].isspace()
            answers.append(target if joined else f" {target}")
        wholes = self._tokens([a + b for a, b in zip(prompts, answers, strict=True)])
        pairs = []
        for (text, _), read, whole, answer in zip(
            texts, self._tokens(prompts), wholes, answers, strict=True
        ):
            written = whole[len(read) :]
            if whole[: len(read)] != read:  # a token spans both, which no model could go on from
                written = self.tokenizer.encode(answer, add_special_tokens=False)
            self._check(text, read, written)
            pairs.append((read, [*written, self.end_token]))
        return pairs

    def spell(self, tokens: Sequence[int]) -> str:
        """The text of these tokens, with a bar between them."""
        decode = partial(self.tokenizer.decode, clean_up_tokenization_spaces=False)
        return "│".join(decode([token]) for token in tokens)

    def with_other_digits(self, tokens: set[int]) -> set[int]:
        """These tokens, and all that differ from one of them only in which digits they have."""
        forms = {n: re.sub("[0-9]", "0", piece) for piece, n in self.tokenizer.get_vocab().items()}
        wanted = {forms[token] for token in tokens - {self.end_token}}
        return tokens | {token for token, form in forms.items() if form in wanted}

    def _tokens(self, texts: list[str]) -> list[list[int]]:
        """Each text's tokens, with any that the tokenizer puts before it and none that end it."""
        # A chat template writes the special tokens itself.
        found = self.tokenizer(
            texts, add_special_tokens=not self.chat, return_special_tokens_mask=True, verbose=False
        )
        rows = []
        for row, added in zip(found["input_ids"], found["special_tokens_mask"], strict=True):
            rows.append(row[: len(bytes(added).rstrip(b"\1"))])
        return rows

    def _check(self, text: str, read: list[int], written: list[int]) -> None:
        length, unknown = len(read) + len(written), self.tokenizer.unk_token_id
        if self.context and length > self.context:
            fault = f"has {length:,} tokens, and the model's context holds {self.context:,}"
        elif self.end_token in written:
            fault = "has the model's end token inside its target"
        elif not read or not written or max(read + written) >= self.vocabulary:
            fault = "has text for which the model has no token"
        elif unknown != self.tokenizer.eos_token_id and unknown in read + written:
            fault = "has text that the model's tokenizer reads as unknown"
        else:
            return
        raise SettingError(f"task: the example {text[:40]!r} {fault}")


@dataclass(frozen=True, kw_only=True)
class TextTask(Task):
    """The examples of `task` in a model's own tokens. Its name and settings are that task's."""

    task: Task
    encoder: Encoder
    suffix_bits: int = field(default=0, init=False)

    def identity(self) -> dict[str, Any]:
        return self.task.identity()

    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.task.settings().items() if key != "tokens"}

    def notes(self) -> list[str]:
        return self.task.notes()

    def bits_per_example(self) -> float | None:
        return self.task.bits_per_example()

    def supply(self, wanted: int) -> int:
        return self.task.supply(wanted)

    def total(self) -> int:
        return self.task.total()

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

    def describe(self, tokens: list[int], answer: list[int]) -> tuple[str, str]:
        read = [token for token in tokens if token != self.encoder.vocabulary]
        written = answer[: answer.index(self.encoder.end_token) + 1]
        return self.encoder.spell(read), self.encoder.spell(written)

    @cached_property
    def answer_shape(self) -> TextShape:
        """Found from every example of a file, and from a sample of a generated task."""
        task, encoder = self.task, self.encoder
        size = task.total() if task.name == "file" else task.supply(SAMPLE)
        prompt = answer = positions = 0
        tokens = set[int]()
        for examples in filter(None, (task.draw(0, size), task.validation_set())):
            seen = dict[tuple[int, ...], str]()
            for text, read, written in self._tokenized(examples):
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
            sorted(tokens) if encoder.only_answer_tokens else (),
        )  # fmt: skip

    def _encoded(self, examples: Examples) -> Examples:
        shape, count = self.answer_shape, len(examples.inputs)
        inputs: Any = np.full((count, shape.input_length), shape.padding, np.int32)
        targets: Any = np.full((count, shape.target_length), shape.end_token, np.int32)
        for row, (text, read, written) in enumerate(self._tokenized(examples)):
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
        return replace(examples, inputs=inputs, targets=targets)

    def _tokenized(self, examples: Examples) -> Iterator[tuple[str, list[int], list[int]]]:
        """Each example's input as text, its tokens, and those of its answer."""
        for start in range(0, len(examples.inputs), BLOCK):
            texts = self.task.as_text(examples.select(slice(start, start + BLOCK)))
            for (text, _), pair in zip(texts, self.encoder.encode(texts), strict=True):
                yield text, *pair

    def _how_to_get_more(self) -> str:
        return self.task._how_to_get_more()
