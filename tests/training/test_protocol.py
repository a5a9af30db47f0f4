import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memlab.analysis import published
from memlab.errors import SettingError
from memlab.sweep.compose import compose
from memlab.training.sampler import choose_sampler
from tests.support import job_for


@given(
    size=st.integers(1, 100),
    batch=st.integers(1, 40),
    last=st.sampled_from(["short", "full"]),
    cut=st.integers(0, 1000),
)
def test_each_epoch_holds_each_example_once_wherever_it_is_resumed(size, batch, last, cut):
    protocol = dataclasses.replace(
        job_for("").protocol, batch_size=batch, last_batch=last, max_epochs=3
    )
    budget = protocol.budget(size)
    batches = choose_sampler(protocol, 0, job_for("").task.draw(0, size)).batches(0, budget)
    seen = batches[batches >= 0]
    assert protocol.epochs(size, budget) == len(seen) / size
    wanted, spare = (3 * size, min(size, batch)) if last == "full" else (3 * size, 1)
    assert budget >= 3 and wanted <= len(seen) < wanted + spare
    epochs = seen[: 3 * size].reshape(3, size)
    assert (np.sort(epochs) == np.arange(size)).all()
    assert size < 10 or not np.array_equal(epochs[0], epochs[1])
    cut %= budget
    assert np.array_equal(
        choose_sampler(protocol, 0, job_for("").task.draw(0, size)).batches(cut, budget - cut),
        batches[cut:],
    )


@given(size=st.integers(1, 100), last=st.sampled_from(["short", "full"]))
def test_a_null_batch_size_is_the_whole_training_set(size, last):
    protocol = dataclasses.replace(
        job_for("").protocol, batch_size=None, last_batch=last, max_epochs=3
    )
    assert (protocol.batch(size), protocol.budget(size), protocol.interval(size)) == (size, 3, 1)
    assert protocol.epochs(size, 2) == 2
    assert (
        choose_sampler(protocol, 0, job_for("").task.draw(0, size)).batches(1, 2).tolist()
        == [list(range(size))] * 2
    )


@pytest.mark.parametrize("epochs", [1, 10, 100])
def test_a_small_set_is_seen_once_an_epoch_and_gets_a_whole_schedule(epochs):
    protocol = job_for(f"study=bits size=60 protocol.max_epochs={epochs}").protocol
    budget = protocol.budget(60)
    rates = protocol.learning_rates(np.arange(budget), budget, 1.0)
    assert protocol.epochs(60, budget) == epochs
    assert rates.max() == 1 and rates.argmax() <= budget / 2 and rates[-1] <= 2.01 / budget


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("study=bits protocol.max_updates=10k", (None, 10_000)),
        ("protocol=converged protocol.max_epochs=7", (7, None)),
        (
            "+sweep=bits_quick model=mlp protocol=converged protocol.double_budget=false",
            (400, None),
        ),
        ("+sweep=bits_quick model=mlp protocol.max_updates=9", (None, 9)),
    ],
)
def test_the_latest_budget_replaces_the_others(words, expected):
    protocol = job_for(words).protocol
    assert (protocol.max_epochs, protocol.max_updates) == expected


def test_the_default_searches_for_a_rate_and_the_papers_presets_do_not():
    (job,) = compose(["model=gpt", "model.budget=4k"]).jobs
    assert job.protocol.lr_search and job.protocol.double_budget
    assert not job.protocol.plateau_patience
    for preset in "mlp_10k", "mlp_90k", "transformer_ff4", "transformer_32k", "transformer_128k":
        job = compose([f"+sweep={preset}"]).jobs[0]
        assert published.follows_threshold_recipe(job.manifest.settings)


def test_typed_rates_to_search_replace_the_protocols_rate():
    assert job_for("+sweep=grokking size=99 protocol.lr_search=[0.1,1]").protocol.lr is None


@pytest.mark.parametrize("words", ["repeated_size=5", "repeated_size=500 task.repeated_share=0.5"])
def test_repetition_that_would_do_nothing_is_refused(words):
    with pytest.raises(SettingError, match="would do nothing"):
        job_for(f"study=bits size=[20,60] task.{words}")
