import itertools
import math

import numpy as np
import pytest
from Bio.Align import PairwiseAligner
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from memlab.errors import SettingError
from memlab.tasks.arithmetic import BLANK, Addition, Multiplication
from memlab.tasks.edit_distance import EditDistance
from memlab.tasks.modular import Modular
from memlab.tasks.needleman_wunsch import NeedlemanWunsch
from memlab.tasks.random_mapping import RandomMapping

RULE = {"held_out": 20, "split": "input", "suffix_bits": 0}


def mapping(**changes):
    return RandomMapping(**{"length": 10, "vocabulary": 10, "suffix_bits": 0} | changes)


def alignment(**changes):
    paper = {"length": 5, "alphabet": "ACGT", "match": 5, "mismatch": -4, "gap": -5}
    return NeedlemanWunsch(**paper | {"encoding": "cell"} | RULE | changes)


def rows(array):
    return {tuple(row) for row in array.tolist()}


TASKS = {
    "mapping": mapping(length=4, vocabulary=8, suffix_bits=3),
    "cells": alignment(length=3, suffix_bits=4),
    "characters": alignment(length=3, encoding="char"),
    "by target": alignment(length=4, split="target"),
    "edits": EditDistance(length=3, alphabet="ACGT", encoding="char", order="column", **RULE),
    "modular": Modular(modulus=97, operation="subtract", **RULE | {"suffix_bits": 2}),
    "addition": Addition(digits=10, **RULE),
    "multiplication": Multiplication(digits=2, **RULE),
}


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
@settings(max_examples=10)
@given(seed=st.integers(0, 2**32 - 1), small=st.integers(1, 1500), more=st.integers(1, 2000))
def test_training_sets_are_distinct_nested_and_apart_from_the_held_out_set(task, seed, small, more):
    part, whole = task.training_set(seed, small), task.training_set(seed, small + more)
    assert np.array_equal(part.inputs, whole.inputs[:small])
    assert np.array_equal(part.targets, whole.targets[:small])
    assert len(rows(whole.inputs)) == small + more
    assert whole.inputs.shape[1] == task.shape.input_length
    assert whole.targets.shape[1] == task.shape.target_length
    assert 0 <= whole.targets.min() <= whole.targets.max() < task.shape.vocabulary
    if held_out := task.validation_set():
        assert len(rows(held_out.inputs)) == task.held_out
        assert not rows(held_out.inputs) & rows(whole.inputs)
    assert rows(task.training_set(seed ^ 1, 50).inputs) != rows(task.training_set(seed, 50).inputs)


def test_a_random_mapping_is_a_bijection_even_when_it_uses_every_sequence():
    examples = mapping(length=3, vocabulary=4).training_set(0, 64)
    everything = set(itertools.product(range(4), repeat=3))
    assert rows(examples.inputs) == rows(examples.targets) == everything
    assert not np.array_equal(examples.inputs, examples.targets)


def test_labels_are_uniform_and_independent_of_inputs():
    examples = mapping().training_set(0, 5000)
    pairs = np.bincount((10 * examples.inputs + examples.targets).ravel())
    assert stats.chisquare(pairs).pvalue > 0.001
    assert mapping().bits_per_example() == pytest.approx(math.log2(10**10))


@pytest.mark.parametrize("encoding", ["cell", "char"])
@settings(max_examples=15)
@given(
    length=st.integers(1, 6),
    match=st.integers(-3, 30),
    mismatch=st.integers(-30, 3),
    gap=st.integers(-30, 0),
)
def test_every_cell_is_biopythons_score_of_the_two_prefixes(encoding, length, match, mismatch, gap):
    scores = {"match": match, "mismatch": mismatch, "gap": gap}
    task = alignment(length=length, encoding=encoding, held_out=1, **scores)
    aligner = PairwiseAligner(
        mode="global", match_score=match, mismatch_score=mismatch, gap_score=gap
    )
    for question, answer in task.as_text(task.training_set(0, 12)):
        x, y = question.split()
        expected = [
            aligner.score(x[:i], y[:j]) if i and j else gap * (i + j)
            for i in range(length + 1)
            for j in range(length + 1)
        ]
        assert [int(cell) for cell in answer.split()] == expected


def test_the_encodings_hold_the_same_examples_and_cells():
    cells, characters = (alignment(encoding=e, split="target") for e in ("cell", "char"))
    spelled = characters.training_set(0, 200)
    assert cells.as_text(cells.training_set(0, 200)) == characters.as_text(spelled)
    # "0," then "-5," then "-10,"
    assert characters.cells(spelled.targets)[0, :9].tolist() == [0, 0, 1, 1, 1, 2, 2, 2, 2]
    assert set(characters.cells(spelled.targets)[:, -1]) == {35}


def test_length_four_has_1012_distinct_matrices():
    task = alignment(length=4)
    everything = [task.training_set(0, 65_536 - 20).targets, task.validation_set().targets]
    assert len(rows(np.vstack(everything))) == 1012


@pytest.mark.parametrize("digits", [1, 3, 10, 25])
@pytest.mark.parametrize(
    ("kind", "operation"), [(Addition, int.__add__), (Multiplication, int.__mul__)]
)
def test_arithmetic_matches_python_and_is_blank_padded(kind, operation, digits):
    task = kind(digits=digits, **RULE)
    examples = task.training_set(1, 80 if digits == 1 else 400)
    for tokens, answer in zip(examples.inputs.tolist(), examples.targets.tolist(), strict=True):
        text = "".join(" " if token == BLANK else str(token) for token in tokens + answer)
        a, b = int(text[:digits]), int(text[digits : 2 * digits])
        assert text == f"{a:>{digits}}{b:>{digits}}{operation(a, b):<{len(answer)}}"


def test_the_target_split_shares_no_target():
    task = alignment(length=4, split="target", held_out=500)
    assert not rows(task.validation_set().targets) & rows(task.training_set(0, 20_000).targets)


@pytest.mark.parametrize(
    "task",
    [mapping(length=2, vocabulary=5), alignment(length=3), alignment(length=3, split="target")],
)
def test_too_large_a_size_is_refused_with_the_largest_that_works(task):
    largest = task.supply(10**7)
    assert len(rows(task.training_set(0, largest).inputs)) == largest
    with pytest.raises(SettingError, match=f"size={largest + 1}: .* at most {largest:,} "):
        task.training_set(0, largest + 1)


def test_the_suffix_is_fair_bits_after_an_unchanged_answer():
    plain, probed = (
        alignment().training_set(0, 4000),
        alignment(suffix_bits=4).training_set(0, 4000),
    )
    assert np.array_equal(probed.targets[:, :36], plain.targets)
    bits = probed.targets[:, 36:] - alignment().shape.vocabulary
    assert stats.chisquare(np.bincount(bits @ [1, 2, 4, 8], minlength=16)).pvalue > 0.001
