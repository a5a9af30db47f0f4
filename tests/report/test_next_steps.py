"""An undecided result says why, and the command that it prints runs and removes the obstacle."""

import math
import re
import shlex

import pytest

import memlab
from memlab.cli import main
from tests.support import (
    CROSSING,
    SEARCH,
    crossing_after,
    crossing_at,
    fitting_up_to,
    invent,
    next_command,
    scatter,
)

GRID = "+sweep=nw_cpu study.levels=[0.98]"


def valley(spec):
    time = 1000 * (1 + abs(math.log(spec.size / 2000)) / 2) * scatter(spec, 0.03)
    return time if spec.size > 600 else math.inf


def follow(results, curve_for):
    """The results of the printed command alone."""
    out = results.folder / "next"
    invent(next_command(results), out, curve_for)
    return memlab.load(out)


@pytest.mark.parametrize(
    ("reason", "words", "why"),
    [
        ("range", "size=2k,5k,20k", "More data slows generalization"),
        ("censored", "size=500,2k,20k protocol.max_updates=1000", ""),
        ("coarse", "size=500,2k,3k,20k protocol.eval_every=4000", "too far apart"),
        ("seeds", "size=500,2k,20k seed=0", "is undecided"),
    ],
)
@pytest.mark.slow
def test_the_command_decides_a_sweet_spot(reason, words, why, tmp_path):
    invent(f"{GRID} {words}", tmp_path, crossing_after(valley))
    results = memlab.load(tmp_path)
    assert results.sweet_spot[["verdict", "reason"]].to_numpy().tolist() == [["undecided", reason]]
    assert why in results.summary().findings[0]
    after = follow(results, crossing_after(valley))
    assert after.sweet_spot["verdict"].tolist() == ["interior"]


def unreliable(spec):
    """A fifth of the runs fail at the small size, and three fifths at the large one."""
    if spec.seed % 5 < (1 if spec.size < 5000 else 3):
        return math.inf
    return (1000 if spec.size < 5000 else 1400) * scatter(spec, 0.3)


@pytest.mark.slow
@pytest.mark.parametrize(("budget", "reason"), [(2400, "seeds"), (1200, "censored")])
def test_seeds_decide_a_size_that_mostly_fails_if_the_budget_has_room(budget, reason, tmp_path):
    words = f"{GRID} size=2k,20k seed=range(5) protocol.max_updates={budget}"
    invent(words, tmp_path, crossing_after(unreliable))
    results = memlab.load(tmp_path)
    assert results.sweet_spot["reason"].tolist() == [reason]
    assert "slows generalization is undecided" in results.summary().findings[1]
    if reason == "seeds":
        after = follow(results, crossing_after(unreliable))
        assert after.summary().findings[0].startswith("More data slows generalization")


def noisy(spec):
    return {0: 1000, 0.5: 1300, 1: 200}[spec.protocol["weight_decay"]] * scatter(spec, 0.15)


PAIR = f"{GRID} size=1k seed=[0,1,2] protocol.eval_every=20 protocol.weight_decay=0,0.5"


@pytest.mark.slow
def test_until_decided_is_the_advice_for_too_few_seeds_and_decides(tmp_path):
    invent(PAIR, tmp_path, crossing_after(noisy), seconds=60)
    results = memlab.load(tmp_path)
    assert set(results.comparisons["reason"]) == {"seeds"}
    assert next_command(results) == f"{PAIR} until=decided"
    assert f"{2 * (40 - 3)} minutes" in results.summary().next_steps[0].text
    after = follow(results, crossing_after(noisy))
    assert set(after.comparisons["verdict"]) == {"higher"} and not after.summary().next_steps

    seeds = after.trials["seed"].nunique()
    invent(f"{PAIR} seed=range({seeds})", tmp_path / "fixed", crossing_after(noisy))
    fixed, anytime = (
        r.effects.query("question").iloc[0] for r in (memlab.load(tmp_path / "fixed"), after)
    )
    assert fixed.ratio == anytime.ratio and anytime.ratio_low < fixed.ratio_low


@pytest.mark.slow
def test_seeds_go_only_where_a_question_is_open_and_stop_at_the_limit(tmp_path, no_figures):
    words = f"{PAIR},1 until=decided max_seeds=6"
    invent(words, tmp_path / "first", crossing_after(noisy), skip=lambda spec: spec.seed > 2)
    assert main(["compare", str(tmp_path / "first"), "baseline=0"]) == 0
    invent(words, tmp_path / "first", crossing_after(noisy))
    results = memlab.load(tmp_path / "first")
    assert results.trials.groupby("protocol.weight_decay").size().to_dict() == {0: 6, 0.5: 6, 1: 3}
    assert next_command(results).endswith("until=decided max_seeds=12")


@pytest.mark.slow
def test_added_seeds_go_on_from_the_highest_one_given(tmp_path):
    words = PAIR.replace("[0,1,2]", "[100,102] until=decided")
    made = invent(words, tmp_path, crossing_after(noisy))
    seeds = sorted({spec.seed for spec in made})
    assert len(seeds) > 4 and seeds == [100, *range(102, 101 + len(seeds))]


@pytest.mark.slow
def test_rounds_that_are_cut_off_resume_to_the_same_trials(tmp_path):
    words, made = f"{PAIR} until=decided", []
    whole = invent(words, tmp_path / "whole", crossing_after(noisy))
    for most in (3, 5, 99):
        made += invent(words, tmp_path / "cut", crossing_after(noisy), lambda s, m=most: s.seed > m)
    assert sorted(spec.name for spec in made) == sorted(spec.name for spec in whole)
    assert memlab.load(tmp_path / "cut").effects.equals(memlab.load(tmp_path / "whole").effects)


def test_random_facts_get_no_advice_to_train_longer(tmp_path):
    def memorized(spec):
        curve = crossing_at(math.inf, 4000)[1]
        return "budget", curve | {"train": [1.0] * 40, "val": [0.1] * 40}

    invent(f"{GRID} size=1k,2k", tmp_path, memorized)
    summary = memlab.load(tmp_path).summary()
    assert "at 10% (training 100%)" in summary.findings[0]
    assert "have only memorized" in summary.findings[1] and not summary.next_steps


@pytest.mark.parametrize("study", ["study=threshold", "study=capacity protocol.lr=0.1"])
def test_a_search_that_reached_its_largest_size_is_told_to_go_further(study, tmp_path):
    fits = fitting_up_to(lambda spec: 150)
    invent(f"{study} study.first_size=8 study.max_size=64", tmp_path, fits)
    after = follow(memlab.load(tmp_path), fits)
    found = after.thresholds["threshold"] if "threshold" in study else after.capacity["n50"]
    assert found.item() == pytest.approx(150, rel=0.05)


@pytest.mark.parametrize(
    "task",
    [
        "task=file task.path={file}",
        "task._target_=statistics.median_low task.length=2 task.vocabulary=10",
    ],
)
def test_the_command_asks_for_no_more_examples_than_a_users_task_has(task, tmp_path):
    file = tmp_path / "data.tsv"
    file.write_text("".join(f"{n}\t{n % 3}\n" for n in range(100)))
    words = f"{task.format(file=file)} task.held_out=10 study=crossing size=[20,40]"
    words += " protocol.max_updates=2k"
    invent(words, tmp_path / "out", crossing_after(lambda spec: 1000 if spec.size == 40 else 1e9))
    file.unlink()
    assert "size=[20,40,80,90]" in next_command(memlab.load(tmp_path / "out"))


def diverging_from(rate):
    def curve_for(spec):
        if spec.protocol["lr"] >= rate:
            return "diverged", crossing_at(math.inf, 100)[1]
        noise = 0.3 if spec.protocol["lr"] > 0.002 else 0
        return crossing_after(lambda spec: 1000 * scatter(spec, noise))(spec)

    return curve_for


@pytest.mark.parametrize("words", [f"{GRID} size=1k,2k", "+sweep=sweet_spot_nw_cpu"])
def test_runs_that_all_diverged_get_a_lower_rate(words, tmp_path):
    invent(f"{words} protocol.lr=3", tmp_path, diverging_from(1))
    (step,) = memlab.load(tmp_path).summary().next_steps
    assert "protocol.lr=1.0 " in step.command and "max_updates" not in step.command


def test_one_rate_that_diverged_leaves_the_advice_for_the_others(tmp_path):
    invent(f"{GRID} size=1k,2k protocol.lr=0.001,0.003,1", tmp_path, diverging_from(1))
    results = memlab.load(tmp_path)
    assert "10 trials diverged" in " ".join(results.summary().warnings)
    assert "protocol.lr=0.001,0.003,1 " in next_command(results)


def test_protocols_with_budgets_of_two_kinds_get_no_command_that_is_refused(tmp_path):
    def curve_for(spec):
        return "budget", fitting_up_to(lambda spec: 0)(spec)[1]

    words = "study=capacity protocol.lr=0.1 protocol=converged_short,memorization"
    invent(words, tmp_path, curve_for)
    assert not memlab.load(tmp_path).summary().next_steps


def test_a_sweep_prints_its_command_with_its_own_logger_and_workers(tmp_path, no_figures, capsys):
    words = f"{GRID} size=1k,2k seed=0"
    invent(words, tmp_path, crossing_after(valley))
    assert main([*words.split(), "logger=none", "workers=1", f"out={tmp_path}"]) == 0
    assert f"out={tmp_path} logger=none workers=1\n" in capsys.readouterr().out


def test_only_the_highest_level_is_the_question(tmp_path):
    invent("+sweep=nw_cpu size=500,2k,20k", tmp_path, crossing_after(valley))
    results = memlab.load(tmp_path)
    assert results.sweet_spot.query("question")["level"].tolist() == [0.98]
    assert not results.summary().next_steps


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        f"{CROSSING} size=20,40 study.levels=[0.05] protocol.weight_decay=0,0.1",
        f"{SEARCH} study.max_size=4 model.num_layers=1,2",
    ],
)
def test_the_printed_commands_train_as_they_stand(words, tmp_path, no_figures, capsys):
    out = tmp_path / "my results"
    assert main([*words.split(), "logger=none", "workers=1", f"out={out}"]) == 0
    commands = re.findall(r"^ +python -m memlab (.*)$", capsys.readouterr().out, re.MULTILINE)
    before = len(memlab.load(out).trials)
    assert commands and all(main(shlex.split(command)) == 0 for command in commands)
    assert len(memlab.load(out).trials) > before
