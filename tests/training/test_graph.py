"""The GPU's stack. On a CPU, a tape of operations stands in for the CUDA graph."""

import gc
import itertools
import weakref
from functools import partial
from unittest.mock import MagicMock

import pytest
import torch

from experiments import op_counts
from experiments.op_counts import Tape, recorded
from memlab.models.layers import Dropout
from memlab.training import fit, update
from memlab.training.data import StackData
from memlab.training.device import arithmetic
from memlab.training.graph import GraphStack, cuda_graph
from memlab.training.stack import Stack, initial_model
from memlab.training.twin import Masks
from tests.support import (
    CPU,
    CROSSING,
    GPT,
    MLP,
    SEARCH,
    TRANSFORMER,
    advance,
    curves,
    job_for,
    train,
)

CUDA = torch.device("cuda:0")
USER = "model._target_=tests.training.test_graph.Smooth"
NUMBERS = f"{MLP} task=gaussian task.dimension=7 task.classes=3 task.pool=100"
MODELS = {
    "mlp": MLP,
    "numbers": NUMBERS,
    "transformer": TRANSFORMER,
    "learned": f"{TRANSFORMER} model.positions=learned task.suffix_bits=2 model.num_heads=1",
    "gpt": f"{GPT} model.num_layers=2 model.dropout=0.1",
    "fused": f"{GPT} model.num_layers=1 task=file task.path=examples/gcd.tsv task.tokens=chars",
}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
each_device = pytest.mark.parametrize(
    ("device", "capture"),
    [(CPU, recorded), pytest.param(CUDA, cuda_graph, marks=pytest.mark.cuda)],
    ids=["tape", "cuda"],
)
TRIALS = [(41, 7), (9, 2)]


class Smooth(torch.nn.Module):
    """Autocast runs its GELU and softmax in another precision under `vmap`."""

    def __init__(self, shape):
        super().__init__()
        self.embedding = torch.nn.Embedding(shape.vocabulary, 8)
        self.up, self.head = torch.nn.Linear(8, 8), torch.nn.Linear(8, shape.vocabulary)

    def forward(self, inputs, targets, dropout):
        x = torch.nn.functional.gelu(self.up(self.embedding(inputs)))
        return self.head(dropout(x.softmax(-1), 0.1))


def filled(overrides, trials=TRIALS, kind=GraphStack, device=CPU, **options):
    job = job_for(f"{overrides} kernels=false")
    stack = kind(job, StackData(job, device), len(trials), **options)
    for size, seed in trials:
        stack.admit(job.any_spec(size, seed))
    return stack


def first_gradients(stack):
    return stack.gradients(next(iter(stack.data.segment()))).clone()


@each_model
@pytest.mark.parametrize("how", ["together", "alone", "accumulated"])
def test_the_twin_has_the_plain_models_gradients(model, how, monkeypatch):
    expected = first_gradients(filled(model, kind=Stack))
    if how == "alone":
        monkeypatch.setattr(update, "FILLS_A_GPU", 1)
    stack = filled(f"{model} protocol.micro_batch=20" if how == "accumulated" else model)
    torch.testing.assert_close(first_gradients(stack), expected, atol=1e-6, rtol=1e-4)


def test_one_hash_draws_the_masks_of_each_call():
    job = job_for(TRANSFORMER)
    masks = Masks(job, initial_model(job, 0), CPU)
    keys = torch.tensor([[2**31 - 1, 2**31 - 5], [-7, -(2**31)]], dtype=torch.int32)
    drawn, plain = masks.draw(keys, slice(3, 8)), [Dropout(key, 3) for key in keys]
    assert len(masks.sizes) == 12
    for size in masks.sizes:
        expected = torch.stack([dropout(torch.ones(5, size), 0.1) for dropout in plain])
        assert torch.equal(drawn(torch.ones(2, 5, size), 0.1), expected)


@pytest.mark.parametrize("model", [TRANSFORMER, MODELS["gpt"], USER])
@pytest.mark.parametrize("alone", [False, True])
def test_bf16_does_the_same_arithmetic_at_every_width(model, alone, monkeypatch):
    if alone:
        monkeypatch.setattr(update, "FILLS_A_GPU", 1)
    rough = f"{model} protocol.precision=bf16"
    (narrow,) = first_gradients(filled(rough, [(41, 7)]))
    assert torch.equal(first_gradients(filled(rough, [(50, 1), (41, 7), (9, 2)]))[1], narrow)
    (exact,) = first_gradients(filled(model, [(41, 7)], Stack))
    assert 1e-4 < (narrow - exact).norm() / exact.norm() < 0.1


def test_cublas_is_told_to_add_bf16_products_in_float32_while_a_job_runs():
    with arithmetic(job_for(f"{MLP} protocol.precision=bf16"), CPU):
        assert not torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction
    assert torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("model", [MLP, NUMBERS, TRANSFORMER, GPT])
def test_an_update_never_reads_the_device(model, precision):
    """The meta device has no values, so a host read or a stray CPU tensor raises."""
    meta = torch.device("meta")
    stack = filled(f"{model} protocol.precision={precision}", device=meta, capture=None)
    advance(stack, 1)
    assert stack.weights.is_meta


@each_device
@pytest.mark.parametrize("model", [TRANSFORMER, f"{GPT} protocol.precision=bf16", USER, NUMBERS])
def test_replays_equal_eager_updates(model, device, capture):
    replayed, eager = (filled(model, device=device, capture=c) for c in (capture, None))
    for stack in (replayed, eager):
        advance(stack, 3)
        stack.retire(stack.data.slots[0])
        advance(stack, 2)
    assert replayed.replay and not eager.replay
    exact = {"atol": 0, "rtol": 0} if device == CPU else {"atol": 1e-3, "rtol": 0}
    torch.testing.assert_close(replayed.weights[0], eager.weights[0], **exact)


@each_device
@pytest.mark.parametrize(
    "overrides",
    [
        f"{SEARCH} protocol.batch_size=3 study.max_size=8 protocol.max_epochs=8",
        f"{CROSSING} size=[9,20] protocol.batch_size=null protocol.max_updates=15",
    ],
    ids=["short batches", "full batches"],
)
def test_a_job_is_the_same_through_refills_resumes_and_a_shrinking_stack(
    overrides, device, capture, tmp_path, monkeypatch, caplog
):
    def trained(capture, out, *heartbeat):
        kind = partial(GraphStack, capture=capture)
        monkeypatch.setattr(fit, "choose_stack", lambda *_: (kind, 2))
        return train(f"{overrides} seed=[0,1,2] kernels=false", out, *heartbeat, device=device)

    def counted(work):
        captures.append(work)
        return capture(work)

    captures, segments = [], itertools.count(1)
    eager = trained(None, tmp_path / "eager")
    trained(counted, tmp_path, lambda _: next(segments) < 3)
    assert list(tmp_path.glob("checkpoints/*.pt"))
    resumed = trained(counted, tmp_path)
    assert "without a CUDA graph" not in caplog.text
    if "null" not in overrides:
        assert len(captures) == 2  # one for each start
    assert len(eager) >= 6 and curves(resumed) == curves(eager)


def refusing(work):
    work()
    raise RuntimeError("operation not permitted when stream is capturing\nand more lines")


def half_recorded(work):
    replay = recorded(work)
    replay.__self__.operations.pop()
    return replay


def with_frozen_inputs(work):
    inputs = work.__self__.inputs
    frozen = inputs[0].clone()
    return lambda: (inputs[0].copy_(frozen), work())


def poisoning(work):
    return lambda: work.__self__.weights.fill_(torch.nan)


@pytest.mark.parametrize("capture", [refusing, half_recorded, with_frozen_inputs, poisoning])
def test_a_failed_capture_warns_once_and_changes_nothing(capture, caplog):
    failed, eager = (filled(f"{MLP} protocol.batch_size=null", capture=c) for c in (capture, None))
    for stack in (failed, eager):
        advance(stack, 2)
        stack.retire(stack.data.slots[0])  # a new shape, which would be captured again
        advance(stack, 2)
    assert torch.equal(failed.weights, eager.weights)
    (message,) = caplog.messages
    assert "without a CUDA graph" in message and "\n" not in message


def test_a_capture_that_runs_out_of_memory_narrows_the_stack(tmp_path, monkeypatch, caplog):
    def cramped(work):
        widths.append(work.__self__.width)
        try:
            raise torch.OutOfMemoryError("CUDA out of memory")
        finally:  # as `torch.cuda.graph` does, when it ends a capture that CUDA has aborted
            raise RuntimeError("operation failed due to a previous error during capture")

    widths = []
    monkeypatch.setattr(fit, "choose_stack", lambda *_: (partial(GraphStack, capture=cramped), 2))
    trials = train(f"{SEARCH} seed=[0,1] study.max_size=1 kernels=false", tmp_path)
    assert widths == [2, 1] and len(trials) == 2
    narrowed, eager = caplog.messages
    assert "stack_width=1" in narrowed and "slower: OutOfMemoryError" in eager


@pytest.mark.slow
def test_an_earlier_jobs_graph_is_collected_before_a_capture_and_not_during_it(monkeypatch):
    for name in ("CUDAGraph", "current_stream", "Stream", "stream", "graph"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    earlier = filled(MLP)
    earlier.cycle = earlier  # as with its Trainer
    gc.collect()  # it is now too old for a routine collection
    earlier, alive = weakref.ref(earlier), []
    cuda_graph(lambda: alive.append(earlier() is not None))
    assert alive == [False] * 4


@pytest.mark.cuda
def test_training_goes_on_after_cuda_aborts_a_capture(caplog):
    def reading(work):
        return cuda_graph(lambda: (work(), work.__self__.weights.sum().item()))

    failed, eager = (filled(MLP, device=CUDA, capture=c) for c in (reading, None))
    for stack in (failed, eager):
        advance(stack, 3)
    assert "without a CUDA graph" in caplog.text
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    torch.testing.assert_close(failed.weights, eager.weights)


def test_a_diverged_trial_neither_fails_the_check_nor_reaches_its_neighbour():
    poisoned, clean = (filled(TRANSFORMER, capture=recorded) for _ in range(2))
    poisoned.weights[0] = torch.nan
    for stack in (poisoned, clean):
        advance(stack, 2)
    assert poisoned.replay and torch.equal(poisoned.weights[1], clean.weights[1])


def test_a_one_layer_transformer_takes_few_operations_and_host_calls():
    operations, calls, _ = op_counts.count(f"{TRANSFORMER} model.num_layers=1", 5)
    assert operations <= 220 and calls <= 5


def test_the_papers_gpt_takes_few_operations(monkeypatch):
    monkeypatch.setattr(update, "FILLS_A_GPU", 1)  # as at its real width
    narrow = f"{op_counts.WORK['nw_l5'][0]} model.hidden_size=12 task.held_out=10"
    assert op_counts.count(narrow, 1)[0] <= 300


def test_a_segment_of_one_update_takes_five_host_calls_and_all_scores_one_read(monkeypatch):
    stack = filled(MLP, capture=recorded)
    advance(stack, 1)
    segment, stack.replay = stack.data.segment()[:1], lambda: None
    with Tape() as host:
        stack.run(segment)
    assert len(host.operations) + 2 <= 5  # on a GPU: the replay, and sending the rates
    reads = []
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: reads.append(1) or tensor)
    stack.score_all([(slot, slot.tokens) for slot in stack.data.slots])
    assert reads == [1]
