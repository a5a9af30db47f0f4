"""Whole trials in C++: against PyTorch, and against themselves in other company."""

import dataclasses
import resource
import sys

import numpy as np
import psutil
import pytest
import torch

from memlab.models.specs import MLPSpec
from memlab.training.data import StackData
from memlab.training.device import arithmetic
from memlab.training.fit import choose_stack
from memlab.training.kernel_stack import KernelSoloStack, KernelStack, accepts
from tests.support import CPU, GPT, MLP, TRANSFORMER, advance, job_for
from tests.training.test_reference import CASES, check_against_stock

MODELS = {"mlp": MLP, "transformer": TRANSFORMER, "gpt": f"{GPT} model.dropout=0.1"}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def trained(overrides, trials, cuts, prepare=lambda stack: None):
    """A stack of (size, seed) `trials`, after segments of the lengths in `cuts`."""
    job = job_for(overrides)
    with arithmetic(job, CPU):
        stack = choose_stack(job, CPU)[0](job, StackData(job, CPU), len(trials))
        for size, seed in trials:
            stack.admit(job.any_spec(size, seed))
        prepare(stack)
        for updates in cuts:
            advance(stack, updates)
    return stack


@pytest.mark.parametrize("case", ["mlp", "learned", "gpt"])
def test_losses_match_stock_pytorch(case):
    check_against_stock(job_for(CASES[case]), CPU, 2e-5, KernelStack)


@each_model
@pytest.mark.parametrize("batch", ["32", "null"])
def test_a_trial_is_bitwise_the_same_in_any_stack_and_segments_and_after_a_resume(model, batch):
    overrides = f"{model} protocol.batch_size={batch}"
    alone = trained(overrides, [(41, 7)], [7])
    stacked = trained(overrides, [(5, 1), (100, 2), (41, 7), (41, 8)], [1, 2])
    saved = stacked.snapshot(stacked.data.slots[2])

    def resume(stack):
        stack.restore(stack.data.slots[0], saved)
        stack.data.slots[0].updates = 3

    resumed = trained(overrides, [(41, 7), (3, 0)], [3, 1], resume)
    assert type(alone) is KernelStack and torch.equal(resumed.weights[0], alone.weights[0])
    assert not torch.allclose(stacked.weights[2], alone.weights[0], atol=1e-4)


@each_model
@pytest.mark.parametrize(
    "how, kind",
    [
        ("protocol.micro_batch=7", KernelStack),
        ("+protocol.optimizer._target_=torch.optim.SGD protocol.lr=0.1", KernelSoloStack),
    ],
    ids=["micro_batch", "optimizer"],
)
def test_training_and_scores_match_pytorch_with_the_same_masks(model, how, kind):
    # A large eps stops Adam from blowing up rounding in gradients that should be zero.
    overrides = f"{model} {how} protocol.eps=1e-4"
    stacks = [trained(f"{overrides} kernels={on}", [(41, 7)], [4]) for on in (True, False)]
    assert type(stacks[0]) is kind and not isinstance(stacks[1], kind)
    torch.testing.assert_close(*(s.models[0].state_dict() for s in stacks), atol=5e-6, rtol=0)
    ours, theirs = (s.score(s.data.slots[0], s.data.slots[0].tokens) for s in stacks)
    assert ours.loss == pytest.approx(theirs.loss, rel=1e-5)
    assert ours.right.any() and np.array_equal(ours.right, theirs.right)


@each_model
def test_a_diverged_trial_is_never_right_and_leaves_its_neighbours_untouched(model):
    def poison(stack):
        stack.weights[1, stack.layout.decayed - 1] = torch.nan

    trials = [(41, 0), (41, 1), (37, 2)]
    stack = trained(model, trials, [3], poison)
    score = stack.score(stack.data.slots[1], stack.data.slots[1].tokens)
    assert np.isnan(score.loss) and not score.right.any()
    assert torch.equal(stack.weights[::2], trained(model, trials, [3]).weights[::2])


def test_a_tie_is_not_right():
    stack = trained(MLP, [(9, 0)], [], lambda stack: stack.weights.zero_())
    score = stack.score(stack.data.slots[0], stack.data.slots[0].tokens)
    assert score.loss == pytest.approx(np.log(10)) and not score.right.any()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_running_out_of_memory_is_an_error_that_micro_batch_prevents():
    wide = "model.hidden_size=400000 task.length=1 task.vocabulary=2"  # 1.6 MB for each example
    whole, split = (trained(f"{wide} protocol.micro_batch={n}", [(2, 0)], []) for n in ("null", 8))
    tokens, before = torch.zeros(400, 2, dtype=torch.int64), resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29, before[1]))
    try:
        with pytest.raises(MemoryError):
            whole.score(whole.data.slots[0], tokens)
        assert split.score(split.data.slots[0], tokens[:40]).loss > 0
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def test_only_the_built_in_models_in_float32_on_a_cpu_are_accepted():
    job = job_for(MLP)
    assert accepts(job, CPU) and not accepts(job, torch.device("meta"))
    for other in ("kernels=false", "compile=true", "protocol.precision=bf16"):
        assert not accepts(job_for(f"{MLP} {other}"), CPU)

    class Changed(MLPSpec):
        pass

    changed = Changed(num_layers=1, hidden_size=3, budget=None)
    assert not accepts(dataclasses.replace(job, model=changed), CPU)
