"""Turns a prompt and its answer into the tokens that a served model would read and write."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple, Self

from memlab.errors import SettingError

Pair = tuple[list[int], list[int]]  # a prompt's tokens, and its answer's with the end token
TODAY = datetime(2024, 7, 26)  # for any template that asks; Llama 3's own choice without a clock
DATE_CODES = (*"aAbBcdDeFHIjmMpSTxXyYzZ", "-d", "-m")  # of strftime
MARK = "@"  # stands for an answer, to see what a template puts after one


def shared_length(rows: Sequence[Sequence[int]]) -> int:
    """Returns how many first tokens all the rows have in common."""
    columns = zip(*rows, strict=False)
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))


class Conversation(str):
    """An input of several turns. As text, it is what a model without a chat template reads."""

    turns: list[tuple[str, str]]  # each role, and what it says

    @classmethod
    def of(cls, turns: Sequence[tuple[str, str]]) -> Self:
        """Makes a conversation from each turn's role and text. The last turn is the user's."""
        lines = [f"{role.title()}: {content}\n" for role, content in turns]
        conversation = cls("".join(lines) + "Assistant:")
        conversation.turns = list(turns)
        return conversation


class Ending(NamedTuple):
    """What follows each answer."""

    text: str  # before the end token, such as a space
    token: int


@dataclass(frozen=True)
class Encoder:
    """A model's tokenizer, and the way in which prompts are put to that model."""

    tokenizer: Any
    vocabulary: int  # the model's outputs, of which the tokenizer may use fewer
    context: int | None  # the most positions that the model takes
    chat: bool
    only_answer_tokens: bool
    stop_tokens: tuple[int, ...]  # at which the model's `generate` stops
    passages: bool = False  # whether a target is the rest of its input's text

    @cached_property
    def template(self) -> str:
        """The model's chat template, in which it is always `TODAY`."""
        template = self.tokenizer.get_chat_template()
        if "strftime_now" not in template:
            return template
        # A macro takes the place of the library's function of this name.
        filled = "".join(
            f"|replace('%{code}', {TODAY.strftime(f'%{code}')!r})" for code in DATE_CODES
        )
        return "{% macro strftime_now(format) %}{{ format" + filled + " }}{% endmacro %}" + template

    def prompt(self, text: str) -> str:
        """Returns the text that the model reads before it answers this input."""
        if not self.chat:
            return text.rstrip(" ")  # most tokenizers join a space to the word after it
        return self._conversation(text, add_generation_prompt=True)

    def answer(self, text: str, prompt: str, target: str) -> str:
        """Returns all that the model writes between the `prompt` for `text` and its end token."""
        if not self.chat:
            joined = self.passages or prompt[-1:].isspace() or target[:1].isspace()
            return target if joined else f" {target}"
        whole = self._conversation(text, target).removesuffix(self._closing)
        written = whole[len(prompt) :]
        if whole.startswith(prompt) and target.strip() in written:
            return written + self._ending.text
        if isinstance(text, Conversation):
            # A template may rewrite earlier turns once there is a reply, as Mistral's drops the
            # system turn. The reply still has the form that it has after a lone question.
            question = text.turns[-1][1]
            return self.answer(question, self.prompt(question), target)
        # A prompt may open something, such as a thought, that a finished conversation leaves out.
        return target + self._ending.text

    def rewrites_turns(self, text: str, target: str) -> bool:
        """Returns whether the template shows earlier turns otherwise once there is a reply."""
        return not self._conversation(text, target).startswith(self.prompt(text))

    @property
    def end_token(self) -> int:
        """The token that the model is taught to write after an answer."""
        return self._ending.token

    @cached_property
    def other_end_tokens(self) -> tuple[int, ...]:
        """The other tokens with which the model may end its turn in a chat."""
        if not self.chat or self.only_answer_tokens:
            return ()
        return tuple(sorted(set(self.stop_tokens) - {self.end_token}))

    @property
    def end_tokens(self) -> set[int]:
        """All the tokens that end an answer."""
        return {self.end_token, *self.other_end_tokens}

    @cached_property
    def start_tokens(self) -> list[int]:
        """The token that the tokenizer puts before every text; empty if there is none."""
        first = self.tokenizer.encode(MARK)[0]
        return [first] if first == self.tokenizer.bos_token_id else []

    def is_bare(self, texts: Sequence[tuple[str, str]]) -> bool:
        """Returns whether each chat reply is just its target, then the template's first mark."""
        added = self.tokenizer.added_tokens_decoder
        marks = (token for token in self.plain_tokens(self._closing) if token in added)
        if self.other_end_tokens or self.end_token != next(marks, self.tokenizer.eos_token_id):
            return False
        return all(self.answer(text, self.prompt(text), target) == target for text, target in texts)

    def encode(self, texts: Sequence[tuple[str, str]]) -> list[Pair]:
        """Returns the tokens of each input and target, as they are when the two make one text."""
        prompts = [self.prompt(text) for text, _ in texts]
        answers = [
            self.answer(text, prompt, target)
            for prompt, (text, target) in zip(prompts, texts, strict=True)
        ]
        wholes = self._tokens([a + b for a, b in zip(prompts, answers, strict=True)])
        pairs = []
        for (text, _), read, whole, answer in zip(
            texts, self._tokens(prompts), wholes, answers, strict=True
        ):
            if self.passages:  # a token that spans the cut is left for the model to write
                read = whole[: max(shared_length([read, whole]), 1)]
            written = whole[len(read) :]
            if whole[: len(read)] != read:  # a token spans both, which no model could go on from
                written = self.plain_tokens(answer)
            self._check(text, read, written)
            pairs.append((read, [*written, self.end_token]))
        return pairs

    def prompt_tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns the tokens that the model reads before it answers each of these inputs."""
        return self._tokens([self.prompt(text) for text in texts])

    def plain_tokens(self, text: str) -> list[int]:
        """Returns a text's tokens, with no template and no special token added."""
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def first_token(self, text: str) -> int:
        """Returns the token that a text starts with when it follows other text."""
        before, whole = self.plain_tokens("1"), self.plain_tokens(f"1{text}")
        return whole[min(shared_length([before, whole]), len(whole) - 1)]

    def ordinary_tokens(self) -> list[int]:
        """Returns the tokens that stand for text: none that is special, added or spare."""
        special = {*self.tokenizer.added_tokens_decoder, *self.tokenizer.all_special_ids}
        known = range(min(len(self.tokenizer), self.vocabulary))
        return [token for token in known if token not in special]

    def room_after(self, prompt: Sequence[int], wanted: int) -> int:
        """Returns how many of the `wanted` tokens fit in the model's context after a prompt."""
        return min(wanted, self.context - len(prompt)) if self.context else wanted

    def decode(self, tokens: Sequence[int]) -> str:
        """Returns the text of these tokens, with its spacing as it is."""
        return self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)

    def decode_after(self, prompt: list[int], tokens: list[int]) -> str:
        """Returns the text that tokens add to a prompt. Alone, they might lose a first space."""
        return self.decode(prompt + tokens)[len(self.decode(prompt)) :]

    def decode_answer(self, tokens: Sequence[int]) -> str:
        """Returns the text of these tokens, less any end token."""
        return self.decode([token for token in tokens if token not in self.end_tokens])

    def spell(self, tokens: Sequence[int]) -> str:
        """Returns the text of these tokens, with a bar between them."""
        return "│".join(self.decode([token]) for token in tokens)

    def with_other_digits(self, tokens: set[int]) -> set[int]:
        """Returns these tokens, and all that differ from one of them only in their digits."""
        forms = {n: re.sub("[0-9]", "0", piece) for piece, n in self.tokenizer.get_vocab().items()}
        wanted = {forms[token] for token in tokens - {self.end_token}}
        return tokens | {token for token, form in forms.items() if form in wanted}

    @cached_property
    def _ending(self) -> Ending:
        """The end of a text; or in a chat, what the template writes until `generate` would stop."""
        end_of_text = self.tokenizer.eos_token_id
        stops = self.stop_tokens or (end_of_text,)
        # Some templates close a turn only by opening the next one.
        conversations = [("?", MARK), ("?", MARK, "?")] if self.chat else []
        for turns in conversations:
            tokens = self.plain_tokens(MARK + self._conversation(*turns).rpartition(MARK)[2])
            for place, token in enumerate(tokens):
                if token in stops:
                    return Ending(self.decode(tokens[:place]).partition(MARK)[2], token)
        if end_of_text is None or (self.chat and end_of_text not in stops):
            end_of_text = stops[0]
        if end_of_text is None:
            raise SettingError("model.source: its tokenizer has no token for the end of a text")
        return Ending("", end_of_text)

    @cached_property
    def _closing(self) -> str:
        """What the template writes after the last answer of a conversation."""
        _, answer, closing = self._conversation("?", MARK).rpartition(MARK)
        if not answer:
            raise SettingError(
                "model.source: its chat template leaves out the assistant's answer; "
                "model.chat=false gives it plain text"
            )
        return closing

    def _conversation(self, *texts: str, **options: bool) -> str:
        """Puts turns in the chat template. The first is the user's, or a `Conversation`."""
        roles = "user", "assistant"
        turns = [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]
        if isinstance(texts[0], Conversation):
            turns[:1] = [{"role": role, "content": said} for role, said in texts[0].turns]
        try:
            return self.tokenizer.apply_chat_template(
                turns, chat_template=self.template, tokenize=False, **options
            )
        except Exception as error:  # a template is a program, and may raise anything
            raise SettingError(
                f"model.source: its chat template failed ({' '.join(str(error).split())}); "
                "model.chat=false gives it plain text"
            ) from error

    def _tokens(self, texts: list[str]) -> list[list[int]]:
        """Returns each text's tokens, with any special one at its start, and none at its end."""
        # A chat template writes the special tokens itself.
        encoded = self.tokenizer(
            texts, add_special_tokens=not self.chat, return_special_tokens_mask=True, verbose=False
        )
        rows = []
        for row, added in zip(encoded["input_ids"], encoded["special_tokens_mask"], strict=True):
            length = len(row)
            while length and added[length - 1]:
                length -= 1
            rows.append(row[:length])
        return rows

    def _check(self, text: str, read: list[int], written: list[int]) -> None:
        """Raises SettingError if the model could not learn the example with the input `text`."""
        length = len(read) + len(written)
        unknown = self.tokenizer.unk_token_id
        if self.context and length > self.context:
            fault = f"has {length:,} tokens, and the model's context holds {self.context:,}"
        elif not self.end_tokens.isdisjoint(written):
            fault = "has the model's end token inside its target"
        elif not read or not written or max(read + written) >= self.vocabulary:
            fault = "has text for which the model has no token"
        elif unknown != self.tokenizer.eos_token_id and unknown in read + written:
            fault = "has text that the model's tokenizer reads as unknown"
        else:
            return
        raise SettingError(f"task: the example {text[:40]!r} {fault}")
