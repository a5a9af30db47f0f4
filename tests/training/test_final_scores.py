"""Rounded weights, each example's loss, fresh examples and membership."""

import copy
import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu
from torch.nn import functional as F

from memlab.tasks.file import FileTask
from memlab.training import final_scores as scoring
from memlab.training.final_scores import final_scores, membership_auc, quantize
from tests.support import GPT, advance, job_for, stack_for

LOSSES = st.lists(st.integers(0, 6).map(float) | st.floats(0, 6), min_size=1, max_size=30)


def fake_quantized(model, bits):
    """A copy, rounded by PyTorch's own fake quantization."""
    model, top = copy.deepcopy(model), 2 ** (bits - 1) - 1
    for weight in model.parameters():
        if weight.ndim == 2 and weight.requires_grad:
            axis = int(weight.shape[0] > weight.shape[1])
            scale = weight.data.abs().amax(1 - axis) / top
            zero = torch.zeros(len(scale), dtype=torch.int32)
            weight.data = torch.fake_quantize_per_channel_affine(
                weight.data, scale, zero, axis, -top, top
            )
    return model


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_rounding_agrees_with_pytorchs_fake_quantization(bits):
    torch.manual_seed(bits)
    model = torch.nn.Sequential(*(torch.nn.Linear(a, b) for a, b in [(40, 5), (1, 30), (9, 9)]))
    model[2].weight.requires_grad = False
    expected = fake_quantized(model, bits)
    quantize(model, bits)
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
    assert len(model[1].weight.unique()) < 2**bits  # as in an adapter of rank 1


@settings(max_examples=50)
@given(members=LOSSES, fresh=LOSSES)
def test_the_auc_is_the_mann_whitney_statistic(members, fresh):
    expected = mannwhitneyu(fresh, members, method="exact").statistic / len(members) / len(fresh)
    assert membership_auc(np.array(members), np.array(fresh)) == pytest.approx(expected)


def test_final_scores_are_those_of_the_plain_model(monkeypatch):
    monkeypatch.setattr(scoring, "TOKENS_AT_ONCE", 2000)
    job = job_for(f"{GPT} model.num_layers=1 task.length=4 protocol.lr=0.02 protocol.batch_size=20")
    stack = stack_for(job, [(20, 0)])
    advance(stack, 60)
    (slot,), weights = stack.data.slots, stack.weights.clone()
    score = partial(stack.score, slot)
    summary, each = final_scores(stack, slot, score, membership=True, weight_bits=[3])
    assert torch.equal(stack.weights, weights) and (each["times_seen"] == 60).all()

    @torch.no_grad()
    def losses(model, examples):
        inputs, targets = (torch.tensor(a).long() for a in (examples.inputs, examples.targets))
        return F.cross_entropy(model(inputs, targets).mT, targets, reduction="none").sum(1).numpy()

    model, more = stack.model_copy(slot), job.task.training_set(0, 1020)
    assert each["loss"] == pytest.approx(losses(model, more)[:20], abs=1e-4)
    for found, plain in (summary, model), (summary["quantized"]["3"], fake_quantized(model, 3)):
        own, fresh = np.split(losses(plain, more), [20])
        assert found["code_length"] == pytest.approx(own.sum() / math.log(2), rel=1e-4)
        auc = mannwhitneyu(fresh, own).statistic / 20_000
        assert found["membership_auc"] == pytest.approx(auc, abs=1e-3) and auc > 0.7


def test_fresh_examples_are_never_training_examples(tmp_path):
    for name, numbers in ("train", range(10)), ("valid", range(8, 13)):
        (tmp_path / name).write_text("".join(f"{n}\t{n % 3}\n" for n in numbers))
    alone = FileTask(path=str(tmp_path / "train"))
    both = FileTask(path=alone.path, validation_path=str(tmp_path / "valid"))
    trained = alone.decode(alone.training_set(1, 4).inputs)
    assert sorted(trained + alone.decode(alone.fresh_set(1, 4, 50).inputs)) == list("0123456789")
    assert alone.fresh_set(1, 10, 50) is None
    assert sorted(both.decode(both.fresh_set(1, 10, 50).inputs)) == ["10", "11", "12"]
