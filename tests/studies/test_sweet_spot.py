"""The study as a user runs it: on invented trials, and on one tiny real search."""

import math
import shutil
import subprocess
from pathlib import Path

import pytest

import memlab
from memlab.answers.overview import overviews
from memlab.cli import main
from memlab.errors import SettingError
from memlab.report.reading import read_results
from memlab.store.files import Store
from memlab.sweep.compose import compose
from tests import support
from tests.support import (
    CROSSING,
    command,
    crossing_after,
    next_command,
    run_command,
    tables,
    wait_until,
)

SETTING = "+sweep=nw_cpu logger=none study.levels=[0.5,0.98]"
SEARCH = f"{SETTING} study=sweet_spot size=null study.max_size=50k"
TINY = CROSSING.replace("study=crossing", "study=sweet_spot") + (
    " study.level=0.1 study.min_size=20 study.max_size=100 study.max_trials=16 logger=none"
)


def valley(size, seed):
    return (
        math.inf if size < 600 else 1000 * (1 + abs(math.log(size / 2000)) / 2) + 100 * (seed % 3)
    )


def invent(words, out, time=valley, most=math.inf):
    """Runs a command on made-up trials, at most `most` new ones. Returns those and the results."""
    asked = set()

    def skip(spec):
        asked.update([spec.name] if len(asked) < most else [])
        return spec.name not in asked

    def curve_for(spec):
        outcome, curve = crossing_after(lambda spec: time(spec.size, spec.seed))(spec)
        return outcome, curve | {"loss": [1 / u for u in curve["updates"]]}  # still improving

    made = support.invent(words, out, curve_for, skip, seconds=60)
    return {(spec.size, spec.seed) for spec in made}, read_results(Store(out))


def row(results):
    (spot,) = results.sweet_spot.itertuples()
    return spot


def test_it_answers_each_question_in_tables_and_sentences(tmp_path):
    made, results = invent(f"{SEARCH} study.all_claims=true", tmp_path)
    spot, (speedup,) = row(results), results.train_speedup.itertuples()
    assert (spot.level, spot.verdict, spot.sweet_spot) == (0.98, "interior", 2000)
    assert spot.critical_size_low <= 600 <= spot.critical_size_high <= 1.5 * spot.critical_size_low
    assert spot.slowdown_low < 2800 / 1100 < spot.slowdown_high
    assert (spot.above_verdict, speedup.verdict) == ("above", "earlier")
    assert spot.trials == len(made) == len(results.trials)
    assert results.crossing_summary["level"].nunique() == 2
    slowdown, sizes, further = results.summary().findings
    assert f"N = 50,000 takes {spot.slowdown:.2f} times as long as N = 2,000" in slowdown
    assert "N = 2,000" in sizes and f"is {spot.critical_size} (95% CI" in sizes
    assert f"more data generalizes {spot.above_ratio:.2f} times sooner" in further
    assert f"more data is fitted {speedup.ratio:.2f} times sooner" in further
    times = {cell.size: cell.value for cell in overviews(results, results.measures())[0].cells}
    assert times[50_000] / times[2000] == pytest.approx(spot.slowdown)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("", "Add study.all_claims=true"),
        ("study.all_claims=true study.max_trials=24", "has not yet got as far as testing"),
    ],
)
def test_an_untested_claim_names_the_setting_only_if_it_is_off(tmp_path, words, said):
    _, results = invent(f"{SEARCH} {words}", tmp_path)
    (sentence,) = [text for text in results.summary().findings if "fitted sooner" in text]
    assert said in sentence and ("all_claims" in sentence) == (not words)


def test_no_command_or_merge_takes_a_trial_or_the_verdict_out(tmp_path, no_figures):
    big, small = tmp_path / "big", tmp_path / "small"
    _, whole = invent(SEARCH, big)
    invent(f"{SEARCH} study.max_trials=6", small)
    _, again = invent(f"{SEARCH} study.max_trials=6", big)
    assert main(["report", str(big), str(small), f"out={tmp_path / 'both'}"]) == 0
    for results in again, memlab.load(tmp_path / "both"):
        assert len(results.trials) == len(whole.trials) and row(results).verdict == "interior"
        assert results.summary().findings == whole.summary().findings


def test_a_released_search_opens_with_all_its_trials_and_trains_no_more(tmp_path):
    """A later command with study.max_trials=6 had taken most of them out of its tables."""
    released = Path(__file__).parents[1] / "store" / "format_2_search"
    words = f"{SEARCH} study.levels=[0.98] protocol.eval_every=100 study.max_trials=6"
    made, results = invent(words, shutil.copytree(released, tmp_path / "copy"))
    assert not made and len(results.trials) == len(list(released.glob("trials/*")))
    assert row(results).sweet_spot == 2000 and row(results).slowdown > 1.5
    assert results.trials["used"].all() and results.unfinished.empty


@pytest.mark.slow
def test_a_search_that_is_cut_off_at_any_point_resumes_to_the_same_answer(tmp_path):
    whole, expected = invent(SEARCH, tmp_path / "whole")
    made = set()
    while len(made) < len(whole):
        new, results = invent(SEARCH, tmp_path / "cut", most=4)
        assert new and not new & made
        made |= new
        waiting = len(made) < len(whole)
        assert ("provisional" in " ".join(results.summary().warnings)) == waiting
    assert made == whole and results.sweet_spot.equals(expected.sweet_spot)


@pytest.mark.slow
def test_a_crossing_grids_trials_are_reused_and_do_not_change_the_answer(tmp_path):
    whole, alone = invent(SEARCH, tmp_path / "alone")
    grid, _ = invent(f"{SETTING} size=[1k,2k,5k,50k] seed=[0,1,2]", tmp_path / "both")
    made, both = invent(SEARCH, tmp_path / "both")
    assert made == whole - grid and len(whole & grid) >= 6
    own = both.sweet_spot.query("study == 'sweet_spot'")
    for column in ("sweet_spot", "critical_size", "p_value", "slowdown_low", "trials"):
        assert own[column].tolist() == alone.sweet_spot[column].tolist()
    said = " ".join(both.summary().findings).lower()  # each study's first names the study
    assert all(finding.lower() in said for finding in alone.summary().findings)


@pytest.mark.slow
def test_the_printed_command_carries_on_past_max_trials(tmp_path):
    whole, expected = invent(SEARCH, tmp_path / "whole")
    first, results = invent(f"{SEARCH} study.max_trials=15", out := tmp_path / "a folder")
    spot = row(results)
    assert (spot.verdict, spot.reason) == ("undecided", "seeds")
    assert len(first) <= 15 < spot.trials_needed
    assert next_command(results).endswith("until=decided")
    rest, results = invent(next_command(results), out)
    assert first | rest == whole and not first & rest
    assert row(results).p_value == row(expected).p_value


def slow(size, seed):
    return 2 * valley(size, seed) + 2500


def sudden(size, seed):
    """Every run that crosses has done so by the first evaluation."""
    return valley(size, seed) / 35


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reason", "words", "time"),
    [
        ("range", "study.min_size=2k", valley),
        ("censored", "", slow),
        ("coarse", "protocol.max_updates=400", sudden),
    ],
)
def test_the_printed_command_removes_the_obstacle(reason, words, time, tmp_path):
    _, results = invent(f"{SEARCH} {words}", tmp_path / "first", time)
    assert (row(results).verdict, row(results).reason) == ("undecided", reason)
    _, results = invent(next_command(results), tmp_path / "second", time)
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


def test_several_searches_get_one_sentence_on_their_slowdowns(tmp_path):
    def time(spec):
        if spec.protocol["weight_decay"]:
            return valley(spec.size, spec.seed)
        return math.inf if spec.size < 600 else 2e5 / math.sqrt(spec.size)

    words = f"{SEARCH} study.levels=[0.98] study.min_size=5k protocol.weight_decay=0,1"
    support.invent(words, tmp_path, crossing_after(time))
    assert memlab.load(tmp_path).summary().findings[0] == (
        "For weight_decay=0, more data does not slow generalization; "
        "for weight_decay=1, more data slows generalization."
    )
