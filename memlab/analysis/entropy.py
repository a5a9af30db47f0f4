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
    """Estimates the mean bits in an answer: the cheaper of naming it whole or word by word."""
    word_places = [answer[:end].count(" ") for answer in answers for end in range(len(answer) + 1)]
    spelled = np.bincount(word_places, _spelling_bits(answers))  # for the first word, and so on
    sentences = [answer.split(" ") for answer in answers]
    by_word = 0.0
    for place, spelled_bits in enumerate(spelled):
        # Naming a word includes saying whether another follows it.
        choices = [(words[place], len(words) > place + 1) for words in sentences if words[place:]]
        by_word += min(spelled_bits, _listing_bits(choices))
    return float(min(by_word, _listing_bits(answers)) / len(answers))


def _listing_bits(items: Sequence[Hashable]) -> float:
    """Returns the bits in all the items, as draws from a short list; infinite if few recur.

    This is the Chao-Shen (2003) entropy estimator, which allows for items that were never drawn.
    """
    counts = np.array(list(Counter(items).values()))
    total = len(items)
    once, twice = (counts == 1).sum(), (counts == 2).sum()
    if once > 4 * twice + total / 20:
        return math.inf
    chances = counts / total * (1 - once / total)
    return float(-total * (chances * np.log2(chances) / (1 - (1 - chances) ** total)).sum())


def _spelling_bits(answers: Sequence[str]) -> NDArray[np.float64]:
    """Returns the bits for each character and each end, as predicted from all the other answers.

    The predictor is a character n-gram model with Dirichlet smoothing, scored leave-one-out.
    """
    characters = [character for answer in answers for character in (*answer, END)]
    owners = [number for number, answer in enumerate(answers) for _ in range(len(answer) + 1)]
    by_character = [contexts for answer in answers for contexts in _contexts(answer)]
    chances = np.full(len(characters), 1 / len(set(characters)))
    # Each kind of context refines the chances so far, as much as that helps.
    for contexts in zip(*by_character, strict=True):
        matches = _count_in_others(list(zip(contexts, characters, strict=True)), owners)
        refined = (matches + WEIGHTS * chances) / (_count_in_others(contexts, owners) + WEIGHTS)
        chances = refined[np.log(refined).sum(1).argmax()]
    return -np.log2(chances)


def _contexts(answer: str) -> Iterator[tuple[Hashable, ...]]:
    """Yields six contexts from which to predict each character of an answer, and its end.

    They are: nothing, the place by word and letter, the last character, the last three, the word
    so far with its place, and all that precedes it.
    """
    for place in range(len(answer) + 1):
        before = answer[:place]
        words = before.count(" ")
        word = before.rpartition(" ")[2]
        yield (), (words, len(word)), before[-1:], before[-3:], (words, word), hash(before)


def _count_in_others(items: Sequence[Hashable], owners: Sequence[int]) -> NDArray[np.int64]:
    """Returns how often each item occurs in other answers. `owners` numbers each item's answer."""
    with_owner = list(zip(items, owners, strict=True))
    anywhere = Counter(items)
    in_its_answer = Counter(with_owner)
    return np.array([anywhere[item] - in_its_answer[item, owner] for item, owner in with_owner])
