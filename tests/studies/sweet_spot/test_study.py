"""The study as a user runs it: on invented trials, and on one tiny real search."""

import math
import shlex
import subprocess
from dataclasses import replace

import pytest

from memlab.errors import SettingError
from memlab.report.reading import read_results
from memlab.store.files import Store
from memlab.store.trial import Trial
from memlab.sweep.compose import compose
from tests.support import CROSSING, command, crossing_at, run_command, tables, wait_until

SETTING = "+sweep=nw_cpu logger=none study.levels=[0.5,0.98]"
SEARCH = f"{SETTING} study=sweet_spot size=null study.max_size=50k"
TINY = CROSSING.replace("study=crossing", "study=sweet_spot") + (
    " study.level=0.1 study.min_size=20 study.max_size=100 study.max_trials=12 logger=none"
)


def valley(size, seed):
    return (
        math.inf if size < 600 else 1000 * (1 + abs(math.log(size / 2000)) / 2) + 100 * (seed % 3)
    )


def invent(words, out, time=valley, most=math.inf):
    """Runs a command on made-up trials, at most `most` new ones. Returns those and the results."""
    sweep, made = compose([*words.split(), f"out={out}"]), []
    for job in sweep.jobs:
        job.store.save_manifest(replace(job.manifest, command=sweep.command))
        budget, step = job.protocol.max_updates, job.protocol.eval_every
        while missing := [trace.missing for trace in job.traces() if trace.missing]:
            if len(made) >= most:
                break
            made.append(spec := missing[-1])
            update = math.ceil(min(time(spec.size, spec.seed), 2 * budget) / step) * step
            outcome, curve = crossing_at(update, budget, step)
            job.store.save_trial(Trial(spec, outcome, curve, budget, 1000, None, 60.0, {}))
    return {(spec.size, spec.seed) for spec in made}, read_results(Store(out))


def row(results):
    (spot,) = results.sweet_spot.itertuples()
    return spot


def printed(results):
    """The settings of the command that the findings say to run next."""
    (step,) = results.summary().next_steps
    *words, out = shlex.split(step.command.removeprefix("python -m memlab"))
    assert out == f"out={results.folder}"
    return " ".join(words)


def test_it_answers_all_three_questions_in_tables_and_sentences(tmp_path):
    made, results = invent(f"{SEARCH} study.all_claims=true", tmp_path)
    spot, (speedup,) = row(results), results.train_speedup.itertuples()
    assert (spot.level, spot.verdict, spot.sweet_spot) == (0.98, "interior", 2000)
    assert spot.critical_size_low <= 500 < spot.critical_size < 700 <= spot.critical_size_high
    assert spot.slowdown_low < spot.slowdown == 2800 / 1100 < spot.slowdown_high
    assert (spot.least_crossed, spot.above_verdict, speedup.verdict) == (700, "above", "earlier")
    assert spot.trials == len(made) == len(results.trials) < 40
    assert results.crossing_summary["level"].nunique() == 2
    first, second = results.summary().findings
    assert "There is a sweet spot" in first and "N = 2,000" in first and "2.55 times" in first
    assert "lies above it" in second and "train crossings get earlier" in second


@pytest.mark.slow
def test_a_search_that_is_cut_off_at_any_point_resumes_to_the_same_answer(tmp_path):
    whole, expected = invent(SEARCH, tmp_path / "whole")
    made = set()
    while len(made) < len(whole):
        new, results = invent(SEARCH, tmp_path / "cut", most=4)
        assert new and not new & made
        made |= new
        waiting = len(made) < len(whole)
        assert ("more to come" in results.summary().findings[0]) == waiting
    assert made == whole and results.sweet_spot.equals(expected.sweet_spot)


@pytest.mark.slow
def test_a_crossing_grids_trials_are_reused_and_do_not_change_the_answer(tmp_path):
    whole, alone = invent(SEARCH, tmp_path / "alone")
    grid, _ = invent(f"{SETTING} size=[1k,2k,5k,50k] seed=[0,1,2]", tmp_path / "both")
    made, both = invent(SEARCH, tmp_path / "both")
    assert made == whole - grid and len(whole & grid) >= 8
    own = both.sweet_spot.query("study == 'sweet_spot'")
    for column in ("sweet_spot", "critical_size", "p_value", "slowdown_low", "trials"):
        assert own[column].tolist() == alone.sweet_spot[column].tolist()
    assert set(alone.summary().findings) <= set(both.summary().findings)


@pytest.mark.slow
def test_the_printed_command_raises_max_trials_and_carries_on(tmp_path):
    whole, expected = invent(SEARCH, tmp_path / "whole")
    first, results = invent(f"{SEARCH} study.max_trials=15", out := tmp_path / "a folder")
    spot = row(results)
    assert (spot.verdict, spot.reason) == ("undecided", "seeds")
    assert len(first) <= 15 < spot.trials_needed
    (step,) = results.summary().next_steps
    assert f"at most {30 - len(first)} trials, run this (about {30 - len(first)} min" in step.text
    rest, results = invent(printed(results), out)
    assert first | rest == whole and not first & rest
    assert row(results).p_value == row(expected).p_value
    assert results.sweet_spot["study.max_trials"].tolist() == [30]


def slow(size, seed):
    return 2 * valley(size, seed) + 2500


def sudden(size, seed):
    """Every run that crosses has done so by the first evaluation."""
    return valley(size, seed) / 35


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reason", "words", "time"),
    [
        ("range", "study.min_size=2k study.max_trials=25", valley),
        ("censored", "", slow),
        ("coarse", "protocol.max_updates=400 study.max_trials=30", sudden),
    ],
)
def test_the_printed_command_removes_the_obstacle(reason, words, time, tmp_path):
    _, results = invent(f"{SEARCH} {words}", tmp_path / "first", time)
    assert (row(results).verdict, row(results).reason) == ("undecided", reason)
    _, results = invent(printed(results), tmp_path / "second", time)
    assert row(results).verdict == "interior"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("size=1k", "size: a sweet_spot study picks its own sizes"),
        ("seed=3", "seed=3: "),
        ("study.min_size=50k", "study.min_size=50000: must be below"),
        ("protocol.double_budget=true", "protocol.double_budget: "),
    ],
)
def test_settings_that_it_cannot_use_are_refused(words, message):
    with pytest.raises(SettingError, match=f"^{message}"):
        compose(f"study=sweet_spot task=addition study.max_size=50k {words}".split())


def test_a_task_without_held_out_examples_is_refused():
    with pytest.raises(SettingError, match=r"^task: .* held-out"):
        compose(["study=sweet_spot", "study.max_size=100"])


@pytest.mark.slow
def test_a_real_search_is_the_same_on_one_worker_and_on_two_after_a_kill(tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    with subprocess.Popen(command(*TINY.split(), "workers=1", f"out={one}")) as killed:
        wait_until(lambda: any(one.glob("trials/*.json")))
        killed.kill()
    for out, workers in (one, 1), (two, 2):
        done = run_command(*TINY.split(), f"workers={workers}", f"out={out}")
        assert done.returncode == 0, done.stderr
    assert tables(one) == tables(two)
    results = read_results(Store(two))
    assert results.trials["seed"].max() >= 2 and row(results).unfinished == 0
    assert (two / "report.html").exists()
