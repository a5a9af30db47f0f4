"""Estimates the bits in one answer from a list of answers, where nobody has stated them.

What answers look like, such as "one of these towns" or "four digits", is learned from the list
itself. The bits that are then still needed to name an answer are those that only memorizing can
supply. Answers or words that recur are named as choices from a list, and all others are spelled.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

END = ""  # follows an answer's last character
# How many observations a broader context counts as. The last value ignores the narrower context.
WEIGHTS = np.array([*np.geomspace(0.001, 1000, 13), 1e12])[:, None]


def answer_entropy(answers: Sequence[str]) -> float:
    """The mean bits in an answer."""
    spaces = [answer[:place].count(" ") for answer in answers for place in range(len(answer) + 1)]
    spelled = np.bincount(spaces, _spelling(answers))  # for the first word, the second, and so on
    words = [answer.split(" ") for answer in answers]
    by_word = sum(
        min(bits, _listing([(own[n], len(own) > n + 1) for own in words if len(own) > n]))
        for n, bits in enumerate(spelled)
    )
    return float(min(by_word, _listing(answers)) / len(answers))


def _listing(items: Sequence[Hashable]) -> float:
    """The bits in all the items, as draws from a short list; infinite if few of them recur.

    This is Chao and Shen's (2003) estimate, which allows for the items that were never drawn.
    """
    counts, total = np.array([*Counter(items).values()]), len(items)
    once, twice = (counts == 1).sum(), (counts == 2).sum()
    if once > 4 * twice + total / 20:
        return math.inf
    chances = counts / total * (1 - once / total)
    return float(-total * (chances * np.log2(chances) / (1 - (1 - chances) ** total)).sum())


def _spelling(answers: Sequence[str]) -> NDArray[np.float64]:
    """The bits for each character and each end, as predicted from all the other answers."""
    characters = [character for answer in answers for character in (*answer, END)]
    owners = [number for number, answer in enumerate(answers) for _ in range(len(answer) + 1)]
    chances = np.full(len(characters), 1 / len(set(characters)))
    # Each kind of context refines the chances so far, as much as that helps.
    for contexts in zip(*(each for answer in answers for each in _contexts(answer)), strict=True):
        same = _among_others(list(zip(contexts, characters, strict=True)), owners)
        refined = (same + WEIGHTS * chances) / (_among_others(contexts, owners) + WEIGHTS)
        chances = refined[np.log(refined).sum(1).argmax()]
    return -np.log2(chances)


def _contexts(answer: str) -> Iterator[tuple[Hashable, ...]]:
    """For each character and for the end: ever more of what precedes it, from nothing to all."""
    for place in range(len(answer) + 1):
        before = answer[:place]
        words, word = before.count(" "), before.rpartition(" ")[2]
        yield (), (words, len(word)), before[-1:], before[-3:], (words, word), hash(before)


def _among_others(items: Sequence[Hashable], owners: Sequence[int]) -> NDArray[np.int64]:
    """How often each item occurs in the answers other than its own."""
    owned = list(zip(items, owners, strict=True))
    anywhere, in_own = Counter(items), Counter(owned)
    return np.array([anywhere[item] - in_own[item, owner] for item, owner in owned])
