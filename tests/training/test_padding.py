"""Targets of varying length, with a vocabulary of their own."""

import dataclasses

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from memlab.models.layers import Dropout
from memlab.tasks.base import Examples, Shape, Task
from memlab.training import stack as stack_module
from memlab.training.data import StackData
from memlab.training.device import arithmetic
from memlab.training.fit import choose_stack
from memlab.training.stack import initial_model
from memlab.training.update import Vectorized
from tests.stock import STOCK
from tests.support import CPU, GPT, MLP, TRANSFORMER, advance, job_for, stack_for

END = 3
MODELS = {"mlp": MLP, "transformer": f"{TRANSFORMER} model.dropout=0", "gpt": GPT}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


class KeepSmall(Task):
    """The input's tokens below 3, in order."""

    name = "keep_small"
    shape = answer_shape = Shape(4, 5, 7, target_vocabulary=4, input_vocabulary=6, end_token=END)

    def supply(self, wanted):
        return wanted

    def draw(self, seed, size):
        inputs = np.random.default_rng(seed).integers(6, size=(size, 4), dtype=np.int16)
        targets = [([t for t in row if t < END] + [END] * 5)[:5] for row in inputs.tolist()]
        return Examples(inputs, np.array(targets, np.int16))

    def describe(self, tokens, answer):
        return str(tokens), str(answer)


def padded_job(overrides):
    return dataclasses.replace(job_for(overrides), task=KeepSmall(suffix_bits=0))


def labels(targets):
    """With PyTorch's own mark for tokens to ignore after the first end."""
    rows = [row[: row.index(END) + 1] for row in targets.tolist()]
    return torch.tensor([row + [-100] * (5 - len(row)) for row in rows])


@each_model
@pytest.mark.parametrize("path", ["kernels", "eager", "vectorized", "accumulated", "solo"])
def test_every_path_trains_as_stock_pytorch_does_on_the_real_tokens(model, path, monkeypatch):
    if path == "vectorized":
        monkeypatch.setattr(stack_module, "choose_gradients", lambda *_: Vectorized)
    extra = {"accumulated": "micro_batch=7", "solo": "optimizer=torch.optim.AdamW"}
    job = padded_job(
        f"{model} kernels={path == 'kernels'} seed=[0,1] protocol.lr=3e-3 protocol.weight_decay=0 "
        f"protocol.schedule=constant protocol.{extra.get(path, 'clip=1')}"
    )
    with arithmetic(job, CPU):
        kind, width = choose_stack(job, CPU)
        stack = kind(job, StackData(job, CPU), width)
        slot, *_ = (stack.admit(job.any_spec(size, 3)) for size in (41, 9)[:width])
        batches = advance(stack, 6)
        score = stack.score(slot, slot.tokens)

    stock = STOCK[job.model.name](initial_model(job, 3))
    optimizer = torch.optim.AdamW(stock.parameters(), 3e-3, weight_decay=0)

    def loss(tokens):
        inputs, targets = tokens.long().split([4, 5], 1)
        return F.cross_entropy(stock(inputs, targets).mT, labels(targets))

    for batch in batches:
        optimizer.zero_grad()
        loss(batch.tokens[0, : batch.counts[0]]).backward()
        torch.nn.utils.clip_grad_norm_(stock.parameters(), 1)
        optimizer.step()
    assert score.loss == pytest.approx(loss(slot.tokens).item(), rel=2e-5)
    assert score.tokens == (labels(slot.tokens[:, 4:]) >= 0).sum() < 41 * 5


@each_model
def test_logits_and_parameter_counts_follow_the_two_vocabularies(model):
    job = padded_job(model)
    built, tokens = initial_model(job, 0), torch.zeros(2, 5, dtype=torch.int64)
    assert built(tokens[:, :4], tokens, Dropout()).shape == (2, 5, 4)
    assert sum(p.numel() for p in built.parameters()) == job.model.count_parameters(job.shape)


def test_exact_match_equals_greedy_decoding_up_to_the_end_token():
    stack = stack_for(padded_job(f"{GPT} model.num_layers=1 protocol.lr=2e-2"), [(64, 0)])
    tokens = stack.data.on_device(stack.job.task.draw(1, 100)).long()
    inputs, targets = tokens.split([4, 5], 1)
    mixed = False
    for _ in range(4):
        advance(stack, 15)
        written = torch.zeros_like(targets)
        for place in range(5):
            written[:, place] = stack.models[0](inputs, written, Dropout())[:, place].argmax(1)
        greedy = ((written == targets) | (labels(targets) < 0)).all(1).numpy()
        assert np.array_equal(stack.score(stack.data.slots[0], tokens).right.all(1), greedy)
        mixed |= 0 < greedy.mean() < 1
    assert mixed


def test_scoring_together_equals_scoring_one_at_a_time():
    stack = stack_for(padded_job(MLP), [(41, 0), (9, 1)])
    requests = [(slot, slot.tokens[:n]) for slot in stack.data.slots for n in (41, 3)]
    for together, request in zip(stack.score_all(requests), requests, strict=True):
        np.testing.assert_equal(vars(together), vars(stack.score(*request)))
