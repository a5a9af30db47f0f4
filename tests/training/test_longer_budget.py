"""Under a constant schedule a larger budget carries on, and gives what one long run gives."""

import pytest

from memlab.errors import SettingError
from memlab.store.files import Store
from tests.support import CROSSING, SEARCH, count_updates, curves, job_for, train

GRID = f"{CROSSING} protocol.warmup_updates=3 protocol.schedule=constant size=[4,150]"
GRID += " model.dropout=0.1 metrics=[val_loss]"


@pytest.mark.parametrize("short", [30, 35, 7], ids=["at an evaluation", "between", "before any"])
def test_censored_runs_carry_on_from_their_kept_state(short, tmp_path, monkeypatch):
    whole = train(f"{GRID} protocol.max_updates=60", tmp_path / "whole")
    train(f"{GRID} protocol.max_updates={short} keep_state=true", tmp_path)
    counts = count_updates(monkeypatch)
    assert curves(train(f"{GRID} protocol.max_updates=60", tmp_path)) == curves(whole)
    assert sum(counts) == 2 * (60 - short)


def test_runs_that_crossed_are_reused_and_the_others_start_anew(tmp_path, monkeypatch):
    grid = f"{GRID} study.levels=[0.1]"
    whole = train(f"{grid} protocol.max_updates=90", tmp_path / "whole")
    short = train(f"{grid} protocol.max_updates=60", tmp_path)
    assert [trial.outcome for trial in short] == ["budget", "crossed"]
    counts = count_updates(monkeypatch)
    longer = train(f"{grid} protocol.max_updates=90", tmp_path)
    assert curves(longer) == curves(whole) and sum(counts) == whole[0].last("updates")
    assert [(t.outcome, t.budget) for t in longer] == [(t.outcome, t.budget) for t in whole]


def test_a_search_at_twice_the_budget_gives_what_it_would_alone(tmp_path):
    search = f"{SEARCH} protocol.schedule=constant keep_state=true"
    train(f"{search} protocol.max_epochs=10", tmp_path)
    longer, alone = (train(f"{search} protocol.max_epochs=20", tmp_path / p) for p in ("", "alone"))
    assert curves(longer) == curves(alone)
    assert [trial.outcome for trial in longer] == [trial.outcome for trial in alone]


def test_a_decaying_schedule_starts_over_and_says_so(tmp_path, monkeypatch):
    grid = f"{CROSSING} size=150 study.levels=[0.1]"
    train(f"{grid} protocol.max_updates=60", tmp_path)
    counts = count_updates(monkeypatch)
    (trial,) = train(f"{grid} protocol.max_updates=90", tmp_path)
    assert sum(counts) == trial.last("updates")
    with pytest.raises(SettingError, match="a new budget changes every update"):
        job_for(f"{grid} keep_state=true")


def test_looking_for_a_trial_writes_nothing_until_it_is_asked_to(tmp_path):
    grid = f"{GRID} size=150 study.levels=[0.1]"
    train(f"{grid} protocol.max_updates=60", tmp_path)
    job = job_for(f"{grid} protocol.max_updates=90", tmp_path)
    ((trial,),) = (trace.trials for trace in job.traces(Store(tmp_path)))
    assert trial.budget == 90 and not job.store.find(trial.spec)
    job.traces()
    assert job.store.find(trial.spec) == trial
