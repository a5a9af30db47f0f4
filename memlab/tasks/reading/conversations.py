"""Turns lists of messages, as chat data sets have them, into an example for each of the replies."""

import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from memlab.tasks.encoder import Conversation
from memlab.tasks.reading.table import Unreadable, printable

MESSAGE_COLUMNS = ("messages", "conversations", "conversation")
SPEAKERS = {"system": "system", "developer": "developer", "user": "user", "human": "user"}
SPEAKERS |= dict.fromkeys(
    ("assistant", "gpt", "chatgpt", "bing", "bard", "model", "bot"), "assistant"
)
# A template would write these too, so a turn without them is not the one in the file.
UNREAD = ("tool_calls", "function_call", "reasoning_content", "reasoning", "thinking")


class Turn(NamedTuple):
    """One message of a conversation."""

    role: str
    content: str
    trained: bool = True  # OpenAI's `"weight": 0` makes a reply mere context


def is_messages(value: Any) -> bool:
    """Whether a value is a list that begins with a message."""
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return False
    has_text = not value[0].keys().isdisjoint({"content", "value", *UNREAD})
    return has_text and _speaker(value[0]) in SPEAKERS


def replies(system: Any, prompt: Any, completion: Any) -> list[tuple[str, str]]:
    """Returns the input and the target for each reply that one record teaches, if any.

    Args:
        system: The record's system turn, which counts unless the prompt has its own.
        prompt: A list of messages, or the user's bare text.
        completion: A list of messages or the assistant's bare text. If there is one, only its
            replies are learned.

    Raises:
        Unreadable: If a message is more than text.
    """
    given = _turns(prompt, "user")
    wanted = _turns(completion, "assistant")
    if wanted[: len(given)] == given:  # some data sets repeat the prompt in the completion
        wanted = wanted[len(given) :]
    if given and given[0].role != "system":
        given = _turns(system, "system") + given
    return list(_replies_from(given + wanted, len(given) if wanted else 0))


def _replies_from(turns: list[Turn], start: int) -> Iterator[tuple[str, str]]:
    """Yields the input and the target for each reply to a user, from the turn `start` on."""
    for place, turn in enumerate(turns[start:], start):
        before = turns[:place]
        is_taught = turn.role == "assistant" and turn.trained and turn.content.strip()
        if not is_taught or all(earlier.role != "user" for earlier in before):
            continue
        if len(before) == 1:  # a lone question is an input like any other
            yield before[0].content, turn.content
            continue
        lines = [f"{earlier.role.title()}: {earlier.content}\n" for earlier in before]
        conversation = Conversation("".join(lines) + "Assistant:")
        conversation.turns = [(earlier.role, earlier.content) for earlier in before]
        yield conversation, turn.content


def _speaker(message: Any) -> str:
    """Returns who says a message, in the data set's own word."""
    return str(message.get("role") or message.get("from")).strip().lower()


def _turns(cell: Any, role: str) -> list[Turn]:
    """Returns the turns in a cell: its messages, or its bare text as said by `role`."""
    if isinstance(cell, list):
        return [_turn(message) for message in cell]
    return [_turn({"role": role, "content": cell})] if cell else []


def _turn(message: Any) -> Turn:
    """Returns a message as a turn, or refuses one that is more than text."""
    if not is_messages([message]):
        shown = printable(repr(message)[:60])
        raise Unreadable(f"has {shown}, not a message of the system, user or assistant")
    if unread := [key for key in UNREAD if message.get(key)]:
        raise Unreadable(f"has a message with {unread[0]}; memlab reads only content")
    content = message.get("content") or message.get("value") or ""
    parts = content if isinstance(content, list) else [content]
    texts = [_text_of(part) for part in parts]
    if not all(isinstance(text, str) and printable(text) == text for text in texts):
        raise Unreadable(f"has content that is not text: {ascii(content)[:60]}")
    text = unicodedata.normalize("NFC", "".join(texts))
    return Turn(SPEAKERS[_speaker(message)], text, message.get("weight") not in (0, "0", "0.0"))


def _text_of(part: Any) -> Any:
    """Returns the text of one part of a message's content, or None for a part such as an image."""
    if not isinstance(part, dict):
        return part
    if part.get("text") is None and part.get("type") == "text":
        return part.get("value", part.get("content"))
    return part.get("text")
