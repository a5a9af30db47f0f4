import csv
import hashlib
import io
import itertools

import numpy as np
import pytest
from Bio.Align import PairwiseAligner
from hypothesis import given, settings
from hypothesis import strategies as st

from memlab.cli import main
from memlab.errors import SettingError
from memlab.tasks.edit_distance import EditDistance
from memlab.tasks.needleman_wunsch import NeedlemanWunsch
from memlab.tasks.smith_waterman import SmithWaterman
from tests.support import job_for

KINDS = [NeedlemanWunsch, SmithWaterman, EditDistance]
ENCODINGS = ["cell", "char"]
# The row-major positions of a 3 x 3 table, as each order writes them.
WRITTEN = {
    "row": [0, 1, 2, 3, 4, 5, 6, 7, 8],
    "column": [0, 3, 6, 1, 4, 7, 2, 5, 8],
    "antidiagonal": [0, 1, 3, 2, 4, 6, 5, 7, 8],
}


def table_task(kind, **changes):
    usual = {"length": 5, "alphabet": "ACGT", "encoding": "cell"}
    usual |= {"held_out": 20, "split": "input", "suffix_bits": 0}
    scores = {} if kind is EditDistance else {"match": 5, "mismatch": -4, "gap": -5}
    return kind(**usual | scores | changes)


def solved(task, size):
    """Two strings and the written values, for each training example."""
    for question, answer in task.as_text(task.training_set(0, size)):
        yield *question.split(), [int(value) for value in answer.split()]


def prefixes(x, y):
    return [(x[:i], y[:j]) for i in range(len(x) + 1) for j in range(len(y) + 1)]


def biopython(mode, match, mismatch, gap):
    aligner = PairwiseAligner(mode=mode, match_score=match, mismatch_score=mismatch, gap_score=gap)
    # Biopython refuses an empty string.
    return lambda x, y: aligner.score(x, y) if x and y else gap * len(x + y) * (mode == "global")


@pytest.mark.parametrize("encoding", ENCODINGS)
@settings(max_examples=15)
@given(
    length=st.integers(1, 5),
    match=st.integers(1, 30),
    mismatch=st.integers(-30, 3),
    gap=st.integers(-30, 0),
)
def test_a_smith_waterman_cell_is_biopythons_best_score_of_two_suffixes(
    encoding, length, match, mismatch, gap
):
    scores = {"match": match, "mismatch": mismatch, "gap": gap}
    task = table_task(SmithWaterman, length=length, encoding=encoding, held_out=1, **scores)
    whole, local = biopython("global", **scores), biopython("local", **scores)
    for x, y, values in solved(task, 8):
        assert values == [
            max(whole(a[i:], b[j:]) for i in range(len(a) + 1) for j in range(len(b) + 1))
            for a, b in prefixes(x, y)
        ]
        assert max(values) == local(x, y)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("length", [1, 3, 12])
def test_an_edit_distance_cell_is_biopythons_cost_of_the_two_prefixes(encoding, length):
    score = biopython("global", match=0, mismatch=-1, gap=-1)
    task = table_task(EditDistance, length=length, encoding=encoding, held_out=1)
    for x, y, values in solved(task, 15):
        assert values == [-score(a, b) for a, b in prefixes(x, y)]


@pytest.mark.parametrize("kind", KINDS)
def test_the_vocabulary_and_the_padding_fit_every_table_and_no_more(kind):
    everything = np.array(list(itertools.product(range(4), repeat=6)), np.int16)
    task = table_task(kind, length=3)
    answers = task.solve(everything)
    assert (answers.min(), answers.max()) == (4, task.shape.vocabulary - 1)
    task = table_task(kind, length=3, encoding="char")
    for row, answer in zip(everything.tolist(), task.solve(everything).tolist(), strict=True):
        assert len(task.describe(row, answer)[1].split()) == 16


@pytest.mark.parametrize("order", WRITTEN)
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("kind", KINDS)
def test_an_order_rearranges_the_values_and_reports_them_row_major(kind, encoding, order):
    by_row = table_task(kind, length=2)
    task = table_task(kind, length=2, encoding=encoding, order=order)
    reported = task.cells(task.training_set(0, 100).targets)
    for (*strings, table), (*same, values), cells in zip(
        solved(by_row, 100), solved(task, 100), reported.tolist(), strict=True
    ):
        assert same == strings and values == [table[p] for p in WRITTEN[order]]
        tokens = [1 if encoding == "cell" else len(f"{value},") for value in values]
        expected = np.repeat(WRITTEN[order], tokens).tolist()
        assert cells == expected + [8] * (len(cells) - len(expected))


@pytest.mark.parametrize("split", ["input", "target"])
@pytest.mark.parametrize("kind", KINDS)
def test_inputs_and_suffixes_do_not_depend_on_order_or_encoding(kind, split):
    drawn = set()
    for order, encoding in itertools.product(WRITTEN, ENCODINGS):
        task = table_task(
            kind, length=4, split=split, suffix_bits=4, order=order, encoding=encoding
        )
        train, val = task.as_text(task.training_set(3, 300)), task.as_text(task.validation_set())
        drawn.add(tuple((question, answer[-7:]) for question, answer in train + val))
        shared = {answer[:-8] for _, answer in train} & {answer[:-8] for _, answer in val}
        assert bool(shared) == (split == "input")
    assert len(drawn) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_column_order_is_row_order_with_the_strings_swapped(kind):
    columns = table_task(kind, order="column").training_set(0, 200)
    swapped = np.roll(columns.inputs, 5, axis=1)
    assert np.array_equal(table_task(kind).solve(swapped), columns.targets)


@pytest.mark.parametrize(
    ("encoding", "split", "digest"),
    [
        ("cell", "input", "9523370cebc7"),
        ("cell", "target", "f862297b356d"),
        ("char", "input", "4588cdb6632b"),
        ("char", "target", "8b2511b24a40"),
    ],
)
def test_needleman_wunsch_data_is_pinned(encoding, split, digest):
    """Stored trials were trained on this data. To change it, raise the task's revision."""
    task = table_task(NeedlemanWunsch, encoding=encoding, split=split, suffix_bits=4)
    parts = task.training_set(0, 300), task.validation_set()
    tokens = np.vstack([np.hstack([part.inputs, part.targets]) for part in parts])
    assert hashlib.sha256(tokens.astype("<i2").tobytes()).hexdigest()[:12] == digest


@pytest.mark.slow
def test_each_task_and_order_has_its_own_trials():
    jobs = [
        job_for(f"model=gpt study=crossing size=500 task={kind.name} task.order={order}")
        for kind, order in itertools.product(KINDS, WRITTEN)
    ]
    assert [type(job.task) for job in jobs[::3]] == KINDS
    assert len({job.traces()[0].missing.name for job in jobs}) == 9


def test_smith_waterman_refuses_a_reward_for_gaps():
    with pytest.raises(SettingError, match=r"task\.gap=5: must be from -100 to 0"):
        job_for("task=smith_waterman task.gap=5")


def test_examples_shows_the_values_as_the_model_writes_them(capsys):
    assert main(["examples", "task=needleman_wunsch", "task.order=antidiagonal", "size=1"]) == 0
    row = next(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert row["target"].startswith("0 -5 -5 -10 ")
