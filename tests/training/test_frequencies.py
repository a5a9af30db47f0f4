"""Examples that are drawn more often than others: a file's counts, Zipf's law, a repeated set."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memlab.errors import SettingError
from memlab.tasks.base import listing
from memlab.tasks.file import FileTask
from memlab.training.sampler import choose_sampler
from tests.support import MLP, advance, job_for, stack_for, stop_after, train

SHAPES = {
    "size": st.integers(2, 60),
    "batch": st.none() | st.integers(1, 40),
    "last": st.sampled_from(["short", "full"]),
}


def sampler_for(size, batch, last, **uneven):
    job = job_for("")
    protocol = dataclasses.replace(job.protocol, batch_size=batch, last_batch=last, max_epochs=40)
    examples = dataclasses.replace(job.task, **uneven).training_set(0, size)
    return choose_sampler(protocol, 0, examples), examples, protocol.budget(size)


def check_resuming_and_counting(sampler, budget, cut):
    batches, cut = sampler.batches(0, budget), cut % budget
    assert np.array_equal(sampler.batches(cut, budget - cut), batches[cut:])
    early = batches[:cut]
    assert np.array_equal(
        sampler.times_seen(cut), np.bincount(early[early >= 0], None, sampler.size)
    )
    return batches


@settings(max_examples=12)
@given(**SHAPES, exponent=st.floats(0.1, 3), cut=st.integers(0, 1000))
def test_zipf_draws_each_rank_as_often_as_it_is_due(size, batch, last, exponent, cut):
    sampler, examples, budget = sampler_for(size, batch, last, zipf=exponent)
    batches = check_resuming_and_counting(sampler, budget, cut)
    seen = np.bincount(batches[batches >= 0][: 40 * size], minlength=size)
    law = np.arange(1, size + 1) ** -exponent
    assert np.abs(seen[np.argsort(-examples.counts)] - 40 * size * law / law.sum()).max() < 3


@settings(max_examples=12)
@given(**SHAPES, share=st.floats(0.01, 0.99), few=st.integers(1, 59), cut=st.integers(0, 1000))
def test_the_repeated_set_fills_its_share_of_every_batch(size, batch, last, share, few, cut):
    few = min(few, size - 1)
    sampler, examples, budget = sampler_for(
        size, batch, last, repeated_size=few, repeated_share=share
    )
    batches = check_resuming_and_counting(sampler, budget, cut)
    real = batches >= 0
    assert examples.repeated.sum() == few
    assert np.abs((examples.repeated[batches] & real).sum(1) - share * real.sum(1)).max() < 1.001
    seen = sampler.times_seen(budget)
    assert np.ptp(seen[examples.repeated]) <= 1 and np.ptp(seen[~examples.repeated]) <= 1


def test_frequent_examples_are_not_the_first_and_the_data_is_unchanged():
    plain, task = job_for("").task, job_for("task.repeated_size=100 task.repeated_share=0.5").task
    examples = task.training_set(0, 1000)
    assert 0 < examples.repeated[:100].sum() < 25
    assert np.array_equal(examples.targets, plain.training_set(0, 1000).targets)
    assert task.bits_per_example() == plain.bits_per_example()
    assert task.training_set(0, 100).counts is None  # all are repeated alike


def file_task(tmp_path, text, **more):
    (tmp_path / "facts").write_text(text)
    task = FileTask(path=str(tmp_path / "facts"), **more)
    task.check()
    return task


def test_a_files_counts_decide_how_often_the_stack_meets_each_fact(tmp_path):
    task = file_task(tmp_path, "input,target,Count\na,x,1\nb,y,2\nc,z,0\nd,x,4.5\nb,y,0.5\n")
    assert sorted(listing(task, 0, 3))[1:] == [
        ("train", "a", "x", "1"),
        ("train", "b", "y", "2.5"),
        ("train", "d", "x", "4.5"),
    ]
    assert [note.partition(": ")[2] for note in task.notes()] == [
        "1 example with a count of 0 left out.",
        "1 exact repeat merged, with the counts added up.",
    ]
    job = job_for(f"{MLP} task=file task.path={task.path} study.first_size=1 protocol.batch_size=3")
    batches = advance(stack_for(job, [(3, 0)]), 80)
    met = [text for batch in batches for text in task.decode(batch.tokens[0, :, :1])]
    assert [met.count(fact) for fact in "abd"] == pytest.approx([30, 75, 135], abs=2)


def test_only_counts_that_differ_enter_a_trials_name(tmp_path):
    def name(text, **columns):
        return file_task(tmp_path, text, columns=columns).identity()

    plain, counted = name("input,target\na,x\nb,y\n"), name("input,target,count\na,x,1\nb,y,2\n")
    assert plain != counted != name("input,target,count\na,x,2\nb,y,1\n")
    assert plain == name("input,target,count\na,x,7\nb,y,7\n")
    assert plain == name("input,target,count\na,x,1\nb,y,2\n", count=None)
    assert plain == name("input,count\na,x\nb,y\n", target="count")
    assert counted == name("input,target,count\nb,y,1\na,x,1\nb,y,1\n")
    lines = '{"input": "a", "target": "x", "n": 1}\n{"input": "b", "target": "y", "n": 2.0}'
    assert counted == name(lines, count="n")


@pytest.mark.parametrize("count", ["-1", "many", "nan", "inf", "", "1 000"])
def test_a_bad_count_is_refused_with_its_line(tmp_path, count):
    with pytest.raises(SettingError, match=r"line 3 has (the count '|no count).*a number from 0"):
        file_task(tmp_path, f"input,target,count\na,x,1\nb,y,{count}\n")


def test_settings_that_clash_are_refused(tmp_path):
    with pytest.raises(SettingError, match="every count is 0"):
        file_task(tmp_path, "input,target,count\na,x,0\nb,y,0\n")
    with pytest.raises(SettingError, match=r"task\.zipf and the data's counts"):
        file_task(tmp_path, "input,target,count\na,x,1\nb,y,2\n", zipf=1)
    with pytest.raises(SettingError, match=r"as in task\.repeated_size=1k"):
        job_for("task.repeated_share=0.5")


def test_a_resumed_trial_is_the_same_and_records_what_it_saw_and_recalls(tmp_path):
    words = (
        f"{MLP} study=crossing size=300 task.zipf=1 task.length=4 protocol.max_updates=300 "
        "protocol.eval_every=100 protocol.lr=0.02 protocol.batch_size=32 protocol.warmup_updates=0"
    )
    (whole,) = train(words, tmp_path / "whole")
    assert not train(words, tmp_path / "resumed", stop_after(1))
    (resumed,) = train(words, tmp_path / "resumed")
    assert (resumed.curve, resumed.final) == (whole.curve, whole.final)

    each, bands = job_for(words, tmp_path / "whole").store.examples(whole), whole.final["recall"]
    assert each["times_seen"].sum() == round(300 * whole.last("epochs"))
    assert each["recalled"].mean() == whole.last("train")
    for band in bands:
        inside = (band["from"] <= each["times_seen"]) & (each["times_seen"] <= band["to"])
        assert (band["examples"], band["recalled"]) == (
            inside.sum(),
            each["recalled"][inside].sum(),
        )
    assert sum(band["examples"] for band in bands) == 300
    assert bands[0]["recalled"] < bands[0]["examples"] / 4
    assert bands[-1]["recalled"] == bands[-1]["examples"]
