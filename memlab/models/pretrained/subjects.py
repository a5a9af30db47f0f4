"""Splits each prompt into a template and its subject, by comparing it with the other prompts.

In "The capital of Gorfiia is", the *opening* is "The capital of", the *subject* " Gorfiia" and the
*ending* " is". With another subject, the template asks about something like the user's fact.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from memlab.tasks.encoder import Conversation
from memlab.tasks.randomness import stream

# A word or one other character, with the space before it. Chinese and Japanese mark no words.
LETTER = r"[^\W\u2e80-\ua4cf]"
PIECE = re.compile(rf"\s*(?:{LETTER}+|\S)")
MARK = re.compile(r"[^\w '-]")  # punctuation, symbols and line breaks
COMMON = 0.1  # a word is the template's if so many of the prompts that agree up to it have it
FIRST_WORDS = 3  # at most, of a prompt that shares nothing with the others
TRIES_FOR_EACH = 8  # a subject that is made up may be a taught one, or a repeat
NEARLY_ALL = 0.9
LONGEST_NAME = 5  # words; a longer subject is the body of a question, and not a name


class Split(NamedTuple):
    """A prompt in three parts, which join up to give it. Only the subject is never empty."""

    opening: str
    subject: str
    ending: str
    is_shared: bool  # whether other prompts have this template, so that it is more than a guess

    @property
    def prompt(self) -> str:
        """The three parts as one text."""
        return self.opening + self.subject + self.ending


def split_prompts(prompts: Iterable[str]) -> list[Split]:
    """Finds the template of each distinct prompt. The result does not depend on their order.

    The opening is the run of first words that many prompts share, and the ending the run of last
    words. Where a few subjects have several facts each, the subjects are shared too. So both ends
    are tried first, and the split is kept that has fewer names in its templates, and then fewer
    templates.
    """
    distinct = sorted({prompt.rstrip() for prompt in prompts} - {""})
    rows = [tuple(PIECE.findall(prompt)) for prompt in distinct]
    openings_first = [_split(row, start, end) for row, start, end in _shared_ends(rows)]
    backwards = _shared_ends([row[::-1] for row in rows])
    endings_first = [_split(row[::-1], start, end) for row, end, start in backwards]
    return min(openings_first, endings_first, key=_names_and_templates)


def _shared_ends(rows: Sequence[tuple[str, ...]]) -> Iterator[tuple[tuple[str, ...], int, int]]:
    """Yields each row, how many first words it shares, and how many last words with those rows."""
    by_start = defaultdict(list)
    for row, length in zip(rows, _shared_starts(rows), strict=True):
        by_start[row[:length]].append(row[length:])
    for start, rests in by_start.items():
        end_lengths = _shared_starts([rest[::-1] for rest in rests])
        for rest, end_length in zip(rests, end_lengths, strict=True):
            yield start + rest, len(start), end_length


def _split(pieces: tuple[str, ...], opening_length: int, ending_length: int) -> Split:
    """Splits a prompt at the words that it shares. If it shares none, the subject is a guess."""
    start, end = opening_length, len(pieces) - ending_length
    is_shared = bool(opening_length or ending_length)
    if not is_shared and len(pieces) > 2:
        start, end = _guessed_subject(pieces)
    return Split(
        "".join(pieces[:start]), "".join(pieces[start:end]), "".join(pieces[end:]), is_shared
    )


def _guessed_subject(pieces: tuple[str, ...]) -> tuple[int, int]:
    """Returns where a prompt's first name starts and ends, or else the words in its middle."""
    start = next((place for place in range(1, len(pieces)) if _is_name(pieces[place])), None)
    if start is None:
        return min(len(pieces) // 2, FIRST_WORDS), len(pieces) - 1
    end = start + len(list(itertools.takewhile(_is_name, pieces[start:])))
    return (0 if start == 1 and end == 2 else start), end  # the first of two names opens the prompt


def _is_name(piece: str) -> bool:
    """Says whether a word that does not open its prompt is part of a name."""
    return piece.lstrip()[:1].isupper()


def _names_and_templates(splits: Sequence[Split]) -> tuple[int, int]:
    """Counts the distinct names that these splits leave in their templates, and the templates."""
    templates = {(split.opening, split.ending) for split in splits}
    names = {
        piece
        for opening, ending in templates
        for piece in PIECE.findall(opening)[1:] + PIECE.findall(ending)
        if _is_name(piece)
    }
    return len(names), len(templates)


def _shared_starts(rows: Sequence[tuple[str, ...]]) -> list[int]:
    """Counts, for each row, the first words that many rows share. The last word never counts."""
    lengths = [0] * len(rows)
    groups = [list(range(len(rows)))]  # of rows that agree in their first `depth` words
    depth = 0
    while groups:
        deeper = []
        for group in groups:
            by_word = defaultdict(list)
            for row in group:
                if len(rows[row]) > depth + 1:
                    by_word[rows[row][depth]].append(row)
            for word, agreeing in by_word.items():
                # Subjects often share a part of a name, such as a surname.
                share = NEARLY_ALL if word[0].isspace() and _is_name(word) else COMMON
                if len(agreeing) >= max(2, share * len(group)):
                    deeper.append(agreeing)
        groups = deeper
        depth += 1
        for row in itertools.chain.from_iterable(groups):
            lengths[row] = depth
    return lengths


def words_of(text: str) -> tuple[str, ...]:
    """Returns the words and marks of a text, without their spacing or their case."""
    return tuple(piece.strip().casefold() for piece in PIECE.findall(text))


def with_subject_replaced(answer: str, subject: str, other: str) -> str:
    """Returns an answer with `other` wherever it names the subject, as a whole word."""
    return re.sub(rf"(?<!{LETTER}){re.escape(subject)}(?!{LETTER})", lambda _: other, answer)


class TaughtSubjects:
    """The subjects of some prompts, against which a subject that was made up is checked."""

    def __init__(self, splits: Sequence[Split]) -> None:
        self._subjects = {words_of(split.subject) for split in splits}
        self._marks = {mark for split in splits for mark in MARK.findall(split.subject)}

    def could_be_another(self, text: str) -> bool:
        """Returns whether a text names none of the subjects, and has no mark that they all lack."""
        words = words_of(text)
        spans = itertools.combinations(range(len(words) + 1), 2)
        if not words or any(words[start:end] in self._subjects for start, end in spans):
            return False
        return self._marks.issuperset(MARK.findall(text))


def last_turn(text: str) -> str:
    """Returns what the user said last in a conversation. Any other input is one turn."""
    return text.turns[-1][1] if isinstance(text, Conversation) else text


def are_rewordings(examples: Sequence[tuple[str, str]], facts: Sequence[tuple[str, str]]) -> bool:
    """Returns whether nearly all `examples` ask for one of the `facts`, in whatever words.

    One does if it has a fact's answer, and more than half of the words of that fact's subject.
    """
    splits = split_prompts(last_turn(text) for text, _ in facts)
    subject_of = {split.prompt: set(words_of(split.subject)) for split in splits}
    subjects_by_answer = defaultdict(list)
    for text, answer in facts:
        subjects_by_answer[words_of(answer)].append(subject_of.get(last_turn(text).rstrip(), set()))
    reworded = 0
    for text, answer in examples:
        words = set(words_of(text))
        subjects = subjects_by_answer[words_of(answer)]
        reworded += any(2 * len(subject & words) > len(subject) for subject in subjects)
    return reworded >= NEARLY_ALL * len(examples)


def untaught_prompts(splits: Sequence[Split], wanted: int) -> list[Split]:
    """Makes up to `wanted` prompts about subjects that look like the taught ones, but are new.

    Each joins the first half of one subject to the second half of another with the same template.
    There are none unless most of the prompts are a shared template around a short name.
    """
    named = [s for s in splits if s.is_shared and len(words_of(s.subject)) <= LONGEST_NAME]
    if 2 * len(named) <= len(splits):
        return []
    peers = defaultdict(list)
    for split in named:
        peers[split.opening, split.ending].append(split.subject)
    taught = TaughtSubjects(splits)
    random = stream(0, "untaught subjects")
    made = []
    for _ in range(TRIES_FOR_EACH * wanted):
        split = named[random.integers(len(named))]
        others = peers[split.opening, split.ending]
        subject = _spliced(split.subject, others[random.integers(len(others))])
        if taught.could_be_another(subject):
            made.append(split._replace(subject=subject))
    return list(dict.fromkeys(made))[:wanted]


def _spliced(first: str, second: str) -> str:
    """Joins the first half of one subject to the second half of another, at a word if it can."""
    heads: Sequence[str] = PIECE.findall(first)
    tails: Sequence[str] = PIECE.findall(second)
    if min(len(heads), len(tails)) < 2:
        heads, tails = first, second
    return "".join(heads[: (len(heads) + 1) // 2]) + "".join(tails[(len(tails) + 1) // 2 :])
