"""The estimate of an answer's bits, against answers whose entropy is known."""

import math
import random

import pytest

from memlab.analysis.entropy import answer_entropy

TOWNS = (
    "Lisbon Rome Paris Boston Berlin Athens London Dublin "
    "Toronto Madrid Vienna Cairo Sydney Moscow Tokyo Chicago"
)
KINDS = {
    "towns": (lambda r: r.choice(TOWNS.split()), 16),
    "spaced digits": (lambda r: " ".join(r.choices("0123456789", k=4)), 10**4),
    "digits": (lambda r: "".join(r.choices("0123456789", k=7)), 10**7),
    "town and year": (lambda r: f"{r.choice(TOWNS.split())} {r.randrange(1900, 2000)}", 1600),
    "sentence": (lambda r: f"The code is {r.randrange(10**5):05}-{r.choice('AB')}.", 2 * 10**5),
    "yes or no": (lambda r: r.choice(["yes", "no"]), 2),
}


@pytest.mark.parametrize(
    ("kind", "count"), [*((kind, 150) for kind in KINDS), ("towns", 30), ("digits", 16)]
)
def test_it_is_within_a_quarter_of_the_truth(kind, count):
    draw, choices = KINDS[kind]
    for generator in map(random.Random, range(3)):
        found = answer_entropy([draw(generator) for _ in range(count)])
        assert found == pytest.approx(math.log2(choices), rel=0.25)


def test_one_answer_for_all_holds_nothing():
    assert answer_entropy(["Paris"] * 9) == 0
