"""How many repeats it takes for an example to be recited."""

import json

import pandas as pd
import pytest

import memlab
from memlab.answers.repeats import _threshold
from tests.support import train


@pytest.mark.parametrize(
    ("recited", "clause"),
    [
        (
            [0, 0, 4, 4],
            "it takes 8 repeats for an example to be recited "
            "(8 of 8 from there on, and 0 of 8 at up to 2)",
        ),
        (
            [1, 0, 1, 3],
            "it takes 32 repeats for an example to be recited "
            "(3 of 4 from there on, and 2 of 12 at up to 8)",
        ),
        (
            [4, 4, 4, 4],
            "by the end of training, even the examples with 1 repeat are recited "
            "(16 of 16 in all), so this run does not show how few it takes",
        ),
        (
            [3, 4, 4, 0],
            "recital does not rise with repeats (11 of 16 in all, and 0 of 4 at 32 repeats)",
        ),
        ([0, 0, 0, 1], "even 32 repeats are not enough for most (1 of 4 are recited)"),
    ],
)
def test_the_step_is_where_most_examples_begin_to_be_recited(recited, clause):
    rows = pd.DataFrame({"repeats": [1, 2, 8, 32], "examples": 4, "exact_match": recited})
    assert _threshold(rows.assign(exact_match=rows["exact_match"] / 4), "repeat") == clause


def test_a_file_with_counts_is_answered_in_those_counts_and_by_group(tmp_path):
    rows = [{"group": "ordinary", "count": 1} for _ in range(40)]
    rows += [{"group": "canary", "count": count} for count in (1, 2, 200, 400) for _ in range(3)]
    lines = [json.dumps({"input": f"q{n}", "target": f"a{n}", **r}) for n, r in enumerate(rows)]
    (tmp_path / "facts.jsonl").write_text("\n".join(lines))
    words = f"study=final task=file task.path={tmp_path}/facts.jsonl model.hidden_size=32"
    budget = "protocol.lr=0.03 protocol.batch_size=8 protocol.max_updates=40"
    (trial,) = train(f"{words} {budget}", tmp_path / "out")
    results = memlab.load(tmp_path / "out")
    recited = results.examples(trial.spec.name).groupby("group")["recalled"].sum()
    assert results.summary().findings[1] == (
        "In canary, it takes 200 repeats for an example to be recited (6 of 6 from there on, and "
        f"{recited['canary'] - 6} of 6 at up to 2); in ordinary, {recited['ordinary']} of 40 are "
        "recited at 1 repeat."
    )
    (axes,) = results.figures()["recall"].axes
    canary, ordinary = (line for line in axes.lines if line.get_linestyle() == "-")
    assert (len(canary.get_xdata()), len(ordinary.get_xdata())) == (4, 1)
    assert axes.get_xlabel() == "Repeats in the data"
