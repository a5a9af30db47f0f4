"""A stacked trial against stock layers under torch.optim.AdamW."""

from functools import partial

import pytest
import torch
from torch.nn import functional as F
from torch.optim import lr_scheduler

from experiments.op_counts import recorded
from memlab.training import stack as stack_module
from memlab.training.data import StackData
from memlab.training.device import arithmetic
from memlab.training.graph import GraphStack
from memlab.training.stack import Stack, initial_model
from memlab.training.update import Vectorized
from tests.stock import STOCK
from tests.support import CPU, CROSSING, GPT, MLP, TRANSFORMER, advance, job_for

UPDATES = 50
SIZE, SEED = 70, 3  # batches of 32, 32 and 6
FIRST_PAPER = "protocol.max_epochs=20 protocol.clip=0.1 protocol.weight_decay=0.3"
CASES = {
    "linear": f"model=mlp model.num_layers=0 {FIRST_PAPER}",
    "mlp": f"{MLP} {FIRST_PAPER}",
    "transformer": f"{TRANSFORMER} model.dropout=0 protocol.lr=3e-3 {FIRST_PAPER}",
    "learned": f"{TRANSFORMER} model.dropout=0 model.positions=learned {FIRST_PAPER}",
    "gpt": f"{CROSSING} {GPT} model.num_layers=2 size={SIZE} protocol.max_updates=60 "
    "protocol.lr=3e-3 protocol.clip=0.5",
}


def stock_losses(job, batches):
    protocol, length = job.protocol, job.task.shape.input_length
    model = STOCK[job.model.name](initial_model(job, SEED))
    exempt = {n: "bias" in n or "norm" in n for n, _ in model.named_parameters()}
    groups = [
        {"params": [p for n, p in model.named_parameters() if exempt[n] == e], "weight_decay": d}
        for e, d in ((False, protocol.weight_decay), (True, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, protocol.lr, (protocol.beta1, protocol.beta2), 1e-8)
    if protocol.schedule == "linear":
        schedule = lr_scheduler.LinearLR(optimizer, 1.0, 0.0, total_iters=60)
    else:
        phases = [
            lr_scheduler.LinearLR(optimizer, 1 / 5, 1.0, total_iters=4),
            lr_scheduler.CosineAnnealingLR(optimizer, 55, eta_min=protocol.lr / 10),
        ]
        schedule = lr_scheduler.SequentialLR(optimizer, phases, milestones=[5])

    def loss(tokens):
        inputs, targets = tokens[:, :length], tokens[:, length:]
        return F.cross_entropy(model(inputs, targets).flatten(0, 1), targets.flatten())

    examples = job.task.training_set(SEED, SIZE)
    everything = torch.cat(
        [torch.tensor(examples.inputs), torch.tensor(examples.targets)], 1
    ).long()
    losses, clipped = [], 0
    for tokens in batches:
        optimizer.zero_grad()
        loss(tokens).backward()
        clipped += torch.nn.utils.clip_grad_norm_(model.parameters(), protocol.clip) > protocol.clip
        optimizer.step()
        schedule.step()
        losses.append(loss(everything).item())
    assert clipped > 0
    return losses


def check_against_stock(job, device, tolerance, kind=Stack):
    with arithmetic(job, device):
        stack = kind(job, StackData(job, device), 3)
        for size, seed in [(100, 0), (SIZE, SEED), (65, 1)]:
            stack.admit(job.any_spec(size, seed))
        slot, losses, batches = stack.data.slots[1], [], []
        for _ in range(UPDATES):
            (batch,) = advance(stack, 1)
            batches.append(batch.tokens[1, : batch.counts[1]].cpu())
            losses.append(stack.score(slot, slot.tokens).loss)
    if job.protocol.last_batch == "short":
        assert [len(batch) for batch in batches[:4]] == [32, 32, 6, 32]
    assert losses[-1] < 0.99 * losses[0]
    assert losses == pytest.approx(stock_losses(job, batches), rel=tolerance)


@pytest.mark.parametrize("path", ["eager", "vectorized"])
@pytest.mark.parametrize("case", CASES)
def test_losses_match_stock_pytorch(case, path, monkeypatch):
    if path == "vectorized":
        monkeypatch.setattr(stack_module, "choose_gradients", lambda *_: Vectorized)
    check_against_stock(job_for(f"{CASES[case]} kernels=false"), CPU, 2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["learned", "gpt"])
def test_losses_match_stock_pytorch_when_replayed(case):
    job = job_for(f"{CASES[case]} kernels=false")
    check_against_stock(job, CPU, 2e-5, partial(GraphStack, capture=recorded))


@pytest.mark.cuda
@pytest.mark.parametrize("kind", [GraphStack, Stack])
@pytest.mark.parametrize("case", ["mlp", "transformer", "gpt"])
def test_losses_match_stock_pytorch_on_cuda(case, kind, caplog):
    check_against_stock(job_for(CASES[case]), torch.device("cuda:0"), 2e-4, kind)
    assert "without a CUDA graph" not in caplog.text


@pytest.mark.cuda
def test_losses_match_stock_pytorch_when_compiled_on_cuda():
    check_against_stock(job_for(f"{CASES['mlp']} compile=true"), torch.device("cuda:0"), 2e-4)


@pytest.mark.slow
def test_losses_match_stock_pytorch_when_compiled():
    check_against_stock(job_for(f"{CASES['mlp']} compile=true"), CPU, 2e-5)
