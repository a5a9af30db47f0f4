"""Lists of messages, as chat data sets have them, into an example for each of the answers."""

import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from memlab.tasks.encoder import Conversation
from memlab.tasks.rows import Unreadable, Where, printable

COLUMNS = ("messages", "conversations", "conversation")
WHO = {"system": "system", "input": "user", "target": "assistant"}  # says a column's bare text
ROLES = {"system": "system", "developer": "developer", "user": "user", "human": "user"}
ROLES |= dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "model", "bot"), "assistant")
# A template would write these too, so a turn without them is not the one in the file.
UNREAD = ("tool_calls", "function_call", "reasoning_content", "reasoning", "thinking")


class Turn(NamedTuple):
    role: str
    content: str
    trained: bool = True  # OpenAI's `"weight": 0` makes an answer mere context


def is_messages(value: Any) -> bool:
    """Whether a value is a list that begins with a message."""
    first = value[0] if isinstance(value, list) and value else None
    has_text = isinstance(first, dict) and not first.keys().isdisjoint(
        {"content", "value", *UNREAD}
    )
    return has_text and _speaker(first) in ROLES


def by_answer(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each answer, from one for each conversation.

    The turns are in `system`, `input` and `target`. If there is a target, only it has answers.
    """
    rows, pairs = [], []
    for row, (where, *cells) in enumerate(table[[*WHO]].itertuples(name=None)):
        system, given, wanted = (
            [_turn(message, where) for message in _messages(cell, role)]
            for cell, role in zip(cells, WHO.values(), strict=True)
        )
        if wanted[: len(given)] == given:  # some data sets repeat the prompt in the completion
            wanted = wanted[len(given) :]
        if given and given[0].role != "system":
            given = system + given
        if not (found := list(_answers(given + wanted, len(given) if wanted else 0))):
            raise Unreadable("has no answer: no turn of the assistant follows the user's", where)
        rows += [row] * len(found)
        pairs += found
    return with_pairs(table.iloc[rows].assign(place=rows), pairs)


def with_pairs(table: pd.DataFrame, pairs: list[tuple[str, str]]) -> pd.DataFrame:
    """A table with these inputs and targets."""
    # As objects, or pandas would make a plain string of each `Conversation`.
    texts = pd.DataFrame(pairs, table.index, ["input", "target"], dtype=object)
    return table.assign(input=texts["input"], target=texts["target"])


def _answers(turns: list[Turn], start: int) -> Iterator[tuple[str, str]]:
    """The input and the target for each of the assistant's replies, from turn `start` on."""
    for place, turn in enumerate(turns[start:], start):
        before = turns[:place]
        if turn.role != "assistant" or not turn.trained or all(t.role != "user" for t in before):
            continue
        if len(before) == 1:  # a lone question is an input like any other
            yield before[0].content, turn.content
            continue
        lines = [f"{earlier.role.title()}: {earlier.content}\n" for earlier in before]
        conversation = Conversation("".join(lines) + "Assistant:")
        conversation.turns = [(earlier.role, earlier.content) for earlier in before]
        yield conversation, turn.content


def _speaker(message: Any) -> str:
    return str(message.get("role") or message.get("from")).strip().lower()


def _messages(cell: Any, role: str) -> list[Any]:
    return cell if isinstance(cell, list) else [{"role": role, "content": cell}] if cell else []


def _turn(message: Any, where: Where) -> Turn:
    if not is_messages([message]):
        shown = printable(repr(message)[:60])
        raise Unreadable(f"has {shown}, not a message of the system, user or assistant", where)
    for key in filter(message.get, UNREAD):
        raise Unreadable(f"has a message with {key}; memlab reads only content", where)
    content = message.get("content") or message.get("value") or ""
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if not all(isinstance(text, str) and printable(text) == text for text in texts):
        raise Unreadable(f"has content that is not text: {ascii(content)[:60]}", where)
    text = unicodedata.normalize("NFC", "".join(map(str, texts)))
    return Turn(ROLES[_speaker(message)], text, message.get("weight") not in (0, "0", "0.0"))
