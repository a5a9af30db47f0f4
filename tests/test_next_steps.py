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
    scatter,
)

GRID = "+sweep=nw_cpu study.levels=[0.98]"


def valley(spec):
    time = 1000 * (1 + abs(math.log(spec.size / 2000)) / 2) * scatter(spec, 0.03)
    return time if spec.size > 600 else math.inf


def printed(results, purpose):
    """The step with this purpose, and its command's settings without `out`."""
    (step,) = (step for step in results.summary().next_steps if purpose in step.purpose)
    *words, out = shlex.split(step.command.removeprefix("python -m memlab"))
    assert out == f"out={results.folder}"
    return step, " ".join(words)


def follow(results, purpose, curve_for):
    """The results of the printed command alone."""
    out = results.folder / "next"
    invent(printed(results, purpose)[1], out, curve_for)
    return memlab.load(out)


@pytest.mark.parametrize(
    ("reason", "words", "why"),
    [
        ("range", "size=2k,5k,20k", "do not bracket the critical size"),
        ("censored", "size=500,2k,20k protocol.max_updates=900", "runs are censored"),
        ("coarse", "size=500,2k,3k,20k protocol.eval_every=4000", "too coarse"),
        ("seeds", "size=500,2k,20k seed=0", "too few seeds"),
    ],
)
def test_the_command_decides_a_sweet_spot(reason, words, why, tmp_path):
    invent(f"{GRID} {words}", tmp_path, crossing_after(valley))
    results = memlab.load(tmp_path)
    assert results.sweet_spot[["verdict", "reason"]].to_numpy().tolist() == [["undecided", reason]]
    assert why in results.summary().findings[0]
    after = follow(results, "sweet spot", crossing_after(valley))
    assert after.sweet_spot["verdict"].tolist() == ["interior"]


def test_the_command_decides_a_comparison_and_is_priced_by_its_new_trials(tmp_path):
    def time(spec):
        return (1300 if spec.protocol["weight_decay"] else 1000) * scatter(spec, 0.2)

    words = f"{GRID} size=1k seed=[0,1,2] protocol.eval_every=50 protocol.weight_decay=0,1"
    invent(words, tmp_path, crossing_after(time), seconds=60)
    results = memlab.load(tmp_path)
    assert set(results.comparisons["reason"]) == {"seeds"}
    after = follow(results, "comparisons", crossing_after(time))
    assert set(after.comparisons["verdict"]) == {"higher"}
    assert f"about {len(after.trials) - 6} min" in printed(results, "comparisons")[0].text


@pytest.mark.parametrize("study", ["study=threshold", "study=capacity protocol.lr=0.1"])
def test_a_search_that_reached_its_largest_size_is_told_to_go_further(study, tmp_path):
    fits = fitting_up_to(lambda spec: 150)
    invent(f"{study} study.first_size=8 study.max_size=64", tmp_path, fits)
    purpose = "thresholds" if "threshold" in study else "N50"
    after = follow(memlab.load(tmp_path), purpose, fits)
    found = after.thresholds["threshold"] if "threshold" in study else after.capacity["n50"]
    assert found.item() == pytest.approx(150, rel=0.05)


@pytest.mark.parametrize(
    ("words", "note"),
    [
        ("protocol.schedule=cosine", "a new budget is a new trial"),
        ("protocol.schedule=constant keep_state=true", "the rest carry on"),
    ],
)
def test_the_advice_says_what_a_larger_budget_keeps(words, note, tmp_path):
    words += " size=500,2k protocol.max_updates=900"
    invent(f"{GRID} {words}", tmp_path, crossing_after(valley))
    assert note in printed(memlab.load(tmp_path), "sweet spot")[0].text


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
    words = (
        f"{task.format(file=file)} task.held_out=10 study=crossing size=40 protocol.max_updates=2k"
    )
    invent(words, tmp_path / "out", crossing_after(lambda spec: 1000))
    file.unlink()
    assert "size=10,20,40,80,90" in printed(memlab.load(tmp_path / "out"), "sweet spot")[1]


def diverging_from(rate):
    def curve_for(spec):
        if spec.protocol["lr"] >= rate:
            return "diverged", crossing_at(math.inf, 100)[1]
        return crossing_after(lambda spec: 1000 * scatter(spec, 0.3))(spec)

    return curve_for


@pytest.mark.parametrize("words", [f"{GRID} size=1k,2k", "+sweep=sweet_spot_nw_cpu"])
def test_runs_that_all_diverged_get_a_lower_rate(words, tmp_path):
    invent(f"{words} protocol.lr=3", tmp_path, diverging_from(1))
    (step,) = memlab.load(tmp_path).summary().next_steps
    assert "protocol.lr=1.0 " in step.command and "max_updates" not in step.command


def test_one_rate_that_diverged_leaves_the_advice_for_the_others(tmp_path):
    invent(f"{GRID} size=1k,2k protocol.lr=0.001,0.003,1", tmp_path, diverging_from(1))
    words, *commands = memlab.load(tmp_path).summary().next_steps
    assert words.text.endswith("lower protocol.lr where runs diverged (lr=1.0).")
    assert commands and all("protocol.lr=0.001,0.003,1 " in step.command for step in commands)


def test_protocols_with_budgets_of_two_kinds_get_no_command_that_is_refused(tmp_path):
    def curve_for(spec):
        return "budget", fitting_up_to(lambda spec: 0)(spec)[1]

    words = "study=capacity protocol.lr=0.1 protocol=converged_short,memorization"
    invent(words, tmp_path, curve_for)
    (step,) = memlab.load(tmp_path).summary().next_steps
    assert step.action == "run each protocol alone, with twice its budget"


def test_the_price_of_a_search_covers_every_configuration_of_its_command(tmp_path):
    words = "+sweep=sweet_spot_nw_cpu protocol.weight_decay=0,0.5,1 study.max_trials=8"
    invent(words, tmp_path, crossing_after(valley), seconds=60)
    results = memlab.load(tmp_path)
    step, more = printed(results, "carry on")[0], 3 * 16 - len(results.trials)
    assert f"at most {more} trials" in step.text and f"about {more} min" in step.text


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
    assert "0.5 (exploratory)" in str(results.summary().displays)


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
