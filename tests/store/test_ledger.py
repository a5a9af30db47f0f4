"""Reading a folder only reads: those of earlier formats, and those with a ledger."""

import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import memlab
from memlab.analysis import placement
from memlab.store import ledger
from memlab.store.checks import checksum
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


@pytest.mark.parametrize("released", ["format_1", "format_2", "format_3", "format_4"])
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
        if (released, path.stem) == ("format_3", "bits_by_size"):
            # it held no negative bits, and no raw ones apart
            now["bits_raw"], stored = now["bits_raw"].clip(lower=0), stored.query("size == 20")
            assert now.filter(regex="^bits_(stored|per)|^share_kept").isna().all(axis=None)
            stored = stored.drop(columns=stored.filter(regex="^bits_per|^share_kept"))
            now, stored = (table.query("size == 20").head(1) for table in (now, stored))
        if released != "format_4":
            stored = stored.rename(columns=RENAMED).drop(columns=DROPPED, errors="ignore")
        stored = stored.drop(columns=stored.filter(regex=ESTIMATED))
        order = [*stored.filter(["configuration", "seed", "size", "protocol.lr"])]
        now, stored = (
            t.sort_values(order, kind="stable", ignore_index=True) for t in (now, stored)
        )
        pd.testing.assert_frame_equal(now[stored.columns], stored, check_dtype=False, obj=path.name)
    if released != "format_4":
        assert results.trials.query("outcome != 'diverged'")["bits_stored"].isna().all()

    ledger.upgrade(Store(copy, repair=True))
    assert as_text(memlab.load(copy)) == as_text(results)


def test_the_measures_of_format_4_get_their_declarations():
    results = memlab.load(Path(__file__).with_name("format_4"))
    declared = {name: (m.kind, m.better) for name, m in results.declarations.items()}
    assert declared["train_glossary"] == declared["old"] == ("accuracy", "higher")
    assert declared["val_loss"] == declared["loss"] == ("loss", "lower")
    assert (declared["damage"], declared["perplexity"]) == (("ratio", "lower"), ("number", None))
    assert results.declarations["val"].examples == 40 and "updates" not in declared
    assert set(results.recall["count"]) == {1, 4, 8}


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


def as_format_3(folder):
    """Takes out of a folder all that format 3 did not record."""
    shutil.rmtree(folder / "ledger")
    for path in folder.glob("jobs/*"):
        job = json.loads(path.read_text())
        for key in "format", "checksum", "asked", "choices", "finished", "in_rounds":
            del job[key]
        job["room"] = job.pop("largest_size")
        path.write_text(json.dumps({"format": 3, "checksum": checksum(job), **job}))


def best_at_a_hundredth(spec):
    """The other rates fail sooner, and with a higher loss."""
    good = spec.protocol["lr"] == 0.01
    outcome, curve = fitting_up_to(lambda _: 100 if good else 30)(spec)
    return outcome, curve | {"updates": [9 if good else 3], "loss": [0.1 if good else 0.5]}


SPOT = [*SEARCHES][-1]
GRID = "+sweep=sweet_spot_quick study=crossing study.levels=[0.9] size=[20,300,700] seed=[0,1]"
SHARED_FOLDERS = {
    **{words: ([words], curve_for, None) for words, curve_for in SEARCHES.items()},
    "two lists of rates": (
        [f"protocol=converged protocol.lr_search=[{r}0.1,0.3]" for r in ("", "0.01,")],
        best_at_a_hundredth,
        None,
    ),
    "two numbers of trials": (
        [f"study=capacity protocol.lr=0.1 study.trials={n}" for n in (6, 12)],
        SEARCHES["study=capacity study.trials=6"],
        None,
    ),
    "a search beside a grid": ([GRID, SPOT], SEARCHES[SPOT], None),
    "stopped in its pilot": ([SPOT], SEARCHES[SPOT], lambda spec: spec.seed == 1),
    "stopped in a test": ([SPOT], SEARCHES[SPOT], lambda s: (s.size, s.seed) == (1500, 10_002)),
}


@pytest.mark.parametrize("case", SHARED_FOLDERS)
@pytest.mark.slow
def test_the_runs_of_format_3_are_worked_out_as_the_ledger_has_them(
    case, tmp_path, change_the_rules
):
    commands, curve_for, skip = SHARED_FOLDERS[case]
    for words in commands:
        invent(words, tmp_path, curve_for, skip or (lambda spec: False))
    before = memlab.load(tmp_path)
    as_format_3(tmp_path)
    if case in SEARCHES:
        change_the_rules()
    after = memlab.load(tmp_path)
    for name in "trials", "unfinished", "thresholds", "capacity", "sweet_spot":
        now, then = (
            r.table(name).drop(columns="trials_needed", errors="ignore") for r in (after, before)
        )
        pd.testing.assert_frame_equal(now, then)
    assert bool(invent(commands[-1], tmp_path, curve_for)) == bool(skip)


def test_a_merge_never_joins_a_search_to_trials_that_ended_otherwise(tmp_path):
    invent("seed=0 study.max_size=16", tmp_path / "a", fitting_up_to(lambda spec: 5))
    invent("seed=0", tmp_path / "b", fitting_up_to(lambda spec: 40))
    ledger.merge(Store(tmp_path / "a", repair=True), Store(tmp_path / "b"))
    assert memlab.load(tmp_path / "a").thresholds["threshold"].tolist() == [5, 5]
