"""Reading a folder only reads: those of earlier formats, and those with a ledger."""

import io
import shutil
from pathlib import Path

import pandas as pd
import pytest

import memlab
from memlab.analysis import placement
from memlab.store import ledger
from memlab.store.files import Store
from memlab.studies.capacity import CapacityStudy
from memlab.studies.sweet_spot import search
from memlab.studies.threshold import ThresholdStudy
from memlab.training import rules
from tests.support import crossing_after, fitting_up_to, invent, scatter

# What a later release gives under another name, no longer gives, or estimates otherwise.
RENAMED = {"bits_stored": "bits_raw"}
DROPPED = ["budget_limited", "next"]
ESTIMATED = r"_low$|_high$|p_value|^doubling|^critical_size$|^trials_needed$|^warning$"
SEARCHES = {
    "study=threshold seed=[0,1]": fitting_up_to(lambda spec: 40 + spec.seed),
    "study=capacity study.trials=6": fitting_up_to(lambda spec: 300 * scatter(spec, 0.1)),
    "+sweep=sweet_spot_quick study.max_trials=30": crossing_after(
        lambda spec: (1e9 if spec.size < 150 else 500 + spec.size) * scatter(spec, 0.1)
    ),
}


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def as_text(results):
    return {name: results.table(name).to_csv() for name in results.measured}


@pytest.fixture
def change_the_rules(monkeypatch):
    def change():
        monkeypatch.setattr(ThresholdStudy, "next_size", lambda self, fitted: 7)
        monkeypatch.setattr(placement, "_LOCATING", 3)
        monkeypatch.setattr(placement, "_MOVES", (0, 5, 50, 200))
        monkeypatch.setattr(CapacityStudy, "tuning_sizes", lambda *_: [5])
        monkeypatch.setattr(search, "_RUNGS", (10, 30))
        monkeypatch.setattr(search, "NARROW", 1.1)

    return change


@pytest.mark.parametrize("released", ["format_1", "format_2", "format_3"])
def test_a_released_folder_opens_whole_under_other_rules(released, tmp_path, change_the_rules):
    """Its CSV files were written with it."""
    change_the_rules()
    copy = shutil.copytree(Path(__file__).with_name(released), tmp_path / "copy")
    before, results = files(copy), memlab.load(copy)
    assert files(copy) == before and results.unfinished.empty and results.trials["used"].all()
    traces = [trace for own in results.configurations.values() for trace in own.traces]
    listed = {trial.spec.name for trace in traces for trial in trace.every_trial}
    assert listed == {path.stem for path in copy.glob("trials/*")}
    for path in copy.glob("*.csv"):
        stored, now = (
            pd.read_csv(source, dtype={"configuration": str})
            for source in (path, io.StringIO(getattr(results, path.stem).to_csv()))
        )
        if path.stem == "bits_by_size":  # it held no negative bits, and no raw ones apart
            now["bits_raw"], stored = now["bits_raw"].clip(lower=0), stored.query("size == 20")
            assert now.filter(regex="^bits_(stored|per)|^share_kept").isna().all(axis=None)
            stored = stored.drop(columns=stored.filter(regex="^bits_per|^share_kept"))
            now, stored = (table.query("size == 20").head(1) for table in (now, stored))
        stored = stored.rename(columns=RENAMED).drop(columns=DROPPED, errors="ignore")
        stored = stored.drop(columns=stored.filter(regex=ESTIMATED))
        order = [*stored.filter(["configuration", "seed", "size", "protocol.lr"])]
        now, stored = (
            t.sort_values(order, kind="stable", ignore_index=True) for t in (now, stored)
        )
        pd.testing.assert_frame_equal(now[stored.columns], stored, check_dtype=False, obj=path.name)
    assert results.trials.query("outcome != 'diverged'")["bits_stored"].isna().all()

    ledger.upgrade(Store(copy, repair=True))
    assert as_text(memlab.load(copy)) == as_text(results)


@pytest.mark.parametrize("words", SEARCHES)
def test_a_finished_search_stays_finished_when_its_rule_changes(
    words, tmp_path, monkeypatch, change_the_rules
):
    assert invent(words, tmp_path, SEARCHES[words])
    before = as_text(memlab.load(tmp_path))
    change_the_rules()
    assert not invent(words, tmp_path, SEARCHES[words])
    monkeypatch.delattr(rules, "trace")
    assert as_text(memlab.load(tmp_path)) == before


@pytest.mark.parametrize("words", SEARCHES)
def test_a_lost_ledger_loses_no_run(words, tmp_path):
    invent(words, tmp_path, SEARCHES[words])
    before = memlab.load(tmp_path).trials
    shutil.rmtree(tmp_path / "ledger")
    assert memlab.load(tmp_path).trials.equals(before)


def test_a_merge_never_joins_a_search_to_trials_that_ended_otherwise(tmp_path):
    invent("seed=0 study.max_size=16", tmp_path / "a", fitting_up_to(lambda spec: 5))
    invent("seed=0", tmp_path / "b", fitting_up_to(lambda spec: 40))
    ledger.merge(Store(tmp_path / "a", repair=True), Store(tmp_path / "b"))
    assert memlab.load(tmp_path / "a").thresholds["threshold"].tolist() == [5, 5]
