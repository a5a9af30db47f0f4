import dataclasses

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from memlab.training.sampler import choose_sampler
from tests.support import job_for


@given(
    size=st.integers(1, 100), batch=st.integers(1, 40), last=st.sampled_from(["short", "full"]),
    cut=st.integers(0, 1000),
)  # fmt: skip
def test_each_epoch_holds_each_example_once_wherever_it_is_resumed(size, batch, last, cut):
    protocol = dataclasses.replace(
        job_for("").protocol, batch_size=batch, last_batch=last, max_epochs=3
    )
    budget = protocol.budget(size)
    batches = choose_sampler(protocol, 0, job_for("").task.draw(0, size)).batches(0, budget)
    seen = batches[batches >= 0]
    assert protocol.epochs(size, budget) == len(seen) / size
    wanted, spare = (3 * max(size, batch), batch) if last == "full" else (3 * size, 1)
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
