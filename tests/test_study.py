"""A user's study: the example in the manual, and a subclass of a built-in one."""

import shutil
import sys
from pathlib import Path

import pytest

import memlab
from memlab.cli import main
from tests.support import SEARCH, crossing_after, invent, scatter

EXAMPLE = Path(__file__).parents[1] / "examples" / "my_study.py"
SMALL = [*SEARCH.split(), "protocol.max_epochs=5", "logger=none", "workers=1", "out=out"]
GRID = [*SMALL, "study._target_=my_study.FinalLoss", "size=[4,16]", "seed=0,1"]
BY_HAND = """
import pandas as pd
from matplotlib.figure import Figure
from memlab.study import Study

class ByHand(Study):
    def tables(self, configuration):
        yield "sizes", pd.DataFrame({"size": [t.spec.size for t in configuration.trials]})

    @classmethod
    def describe(cls, results):
        yield f"There is {len(results.table('sizes'))} row."

    @classmethod
    def figures(cls, results):
        yield "blank", "Nothing.", Figure()
"""
IMPATIENT = """
from dataclasses import dataclass
from memlab.studies.threshold import ThresholdStudy

@dataclass(frozen=True, kw_only=True)
class Impatient(ThresholdStudy):
    def early_outcome(self, curve, protocol, at_budget):
        return super().early_outcome(curve, protocol, at_budget) or "gave up"
"""


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(EXAMPLE, tmp_path)


@pytest.mark.slow
def test_it_gets_its_table_sentences_and_figure_and_its_folder_opens_without_it(capsys):
    assert main(["plan", *GRID]) == 0 and "left on" in capsys.readouterr().out
    results = memlab.run(GRID)
    assert results.final_loss["final_loss"].tolist() == results.trials["loss"].tolist()
    summary, mean = results.summary(), results.trials.query("size == 16")["loss"].mean()
    assert summary.findings[0].startswith("The final loss is between ")
    assert "N = 16 " in summary.findings[1] and "times the training loss" in summary.findings[1]
    table = summary.displays[0]
    assert table.headings == ["N", "training loss", "updates to halve the loss"]
    assert table.rows[1][1].startswith(f"{mean:#.3g} (")
    assert Path("out/figures/curves.png").exists() and len(results.curves) == 4 * 5

    Path("my_study.py").write_text("open('ran', 'w')")
    del sys.modules["my_study"]
    assert main(["report", "out"]) == main(["report", "out", "out=merged"]) == 0
    assert "only its trials are listed" in capsys.readouterr().out
    assert not Path("ran").exists() and Path("out/final_loss.csv").exists()
    for folder in ("out", "merged"):
        assert memlab.load(folder).trials.equals(results.trials)


def test_a_study_may_also_write_its_own_sentences_and_figures():
    Path("by_hand.py").write_text(BY_HAND)
    results = memlab.run([*SMALL, "study._target_=by_hand.ByHand", "size=4"])
    assert results.summary().findings == ["There is 1 row."]
    assert Path("out/figures/blank.png").exists() and results.sizes["size"].tolist() == [4]


@pytest.mark.slow
def test_a_subclass_shares_no_trial_with_the_built_in_study(no_figures):
    Path("impatient.py").write_text(IMPATIENT)
    built_in = memlab.run([*SMALL, "study.max_size=2"]).trials
    both = memlab.run([*SMALL, "study=threshold", "study._target_=impatient.Impatient"])
    own = both.trials[~both.trials["trial"].isin(built_in["trial"])]
    assert own["outcome"].tolist() == ["fitted", "gave up"] and len(both.thresholds) == 2


@pytest.mark.slow
def test_an_empty_subclass_of_a_search_gets_its_parents_intervals():
    Path("same.py").write_text(
        "from memlab.studies.sweet_spot import SweetSpotStudy\nclass Same(SweetSpotStudy): pass"
    )
    times = crossing_after(
        lambda spec: (1e9 if spec.size < 150 else spec.size) * scatter(spec, 0.1)
    )
    words = "+sweep=sweet_spot_quick study.max_trials=30 protocol.weight_decay=0,1"
    invent(words, Path("parent"), times)
    invent(f"{words} study=sweet_spot study._target_=same.Same", Path("child"), times)
    parent, child = memlab.load("parent"), memlab.load("child")
    for name in "sweet_spot", "effects":
        limits = [each.table(name).filter(regex="_low|_high") for each in (parent, child)]
        assert limits[0].size and limits[0].equals(limits[1])


def test_a_subclass_may_add_to_its_parents_answer(no_figures):
    Path("more.py").write_text(
        "from memlab.studies.threshold import ThresholdStudy\n"
        "class More(ThresholdStudy):\n"
        "    @classmethod\n"
        "    def describe(cls, results): return [*super().describe(results), 'And more.']"
    )
    words = [*SMALL, "study=threshold", "study._target_=more.More", "study.max_size=1"]
    findings = memlab.run(words).summary().findings
    assert "the model memorizes" in findings[0].lower() and "And more." in findings
