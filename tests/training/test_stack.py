import numpy as np
import pytest
import torch

from memlab.models.layers import Dropout
from memlab.training import stack as stack_module
from memlab.training.device import arithmetic
from memlab.training.stack import initial_model
from memlab.training.update import Vectorized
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
    stack_for,
    train,
)

MODELS = {"mlp": MLP, "transformer": TRANSFORMER, "gpt": f"{GPT} model.dropout=0.1"}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def weights_after(overrides, trials, updates=12, device=CPU):
    job = job_for(overrides)
    with arithmetic(job, device):
        stack = stack_for(job, trials, device)
        advance(stack, updates)
    return stack.weights


@each_model
def test_a_trial_is_bitwise_the_same_alone_or_in_any_stack(model):
    overrides = f"{model} kernels=false"
    (alone,) = weights_after(overrides, [(41, 7)])
    stacked = weights_after(overrides, [(5, 1), (100, 2), (41, 7), (41, 8)])
    assert torch.equal(stacked[2], alone)
    assert not torch.allclose(stacked[3], alone, atol=1e-3)


def test_each_stream_differs_between_seeds_and_ignores_the_global_generator():
    job = job_for(TRANSFORMER)
    torch.manual_seed(1)
    before = torch.get_rng_state()
    stack = stack_for(job, [(40, 0), (40, 1)])
    assert torch.equal(torch.get_rng_state(), before)
    torch.manual_seed(2)
    assert torch.equal(stack_for(job, [(40, 0)]).weights[0], stack.weights[0])

    assert not torch.equal(*stack.weights)
    assert not torch.equal(*(slot.tokens for slot in stack.data.slots))
    assert not np.array_equal(*(slot.sampler.batches(0, 2) for slot in stack.data.slots))
    keys = torch.cat([batch.keys for batch in advance(stack, 6)])
    assert len(keys.unique(dim=0)) == 12


@each_model
def test_every_code_path_draws_the_same_masks(model, monkeypatch):
    # A large eps stops Adam from blowing up rounding in gradients that should be zero.
    overrides, trials = f"{model} protocol.eps=1e-4", [(41, 7), (9, 2)]
    eager = weights_after(f"{overrides} kernels=false", trials, 4)
    monkeypatch.setattr(stack_module, "choose_gradients", lambda *_: Vectorized)
    vectorized = weights_after(f"{overrides} kernels=false", trials, 4)
    torch.testing.assert_close(vectorized, eager, atol=2e-6, rtol=0)


@each_model
@pytest.mark.parametrize("vectorized", [False, True])
def test_accumulation_changes_neither_the_weights_nor_the_name(model, vectorized, monkeypatch):
    if vectorized:
        monkeypatch.setattr(stack_module, "choose_gradients", lambda *_: Vectorized)
    whole = f"{model} protocol.eps=1e-4 kernels=false"
    split = f"{whole} protocol.micro_batch=7"
    first, second = (weights_after(overrides, [(41, 7), (9, 2)], 4) for overrides in (whole, split))
    torch.testing.assert_close(first, second, atol=2e-6, rtol=0)
    assert job_for(whole).manifest == job_for(split).manifest


def test_accumulation_bounds_the_examples_in_memory():
    job = job_for(f"{TRANSFORMER} protocol.micro_batch=7")
    stack, passes = stack_for(job, [(41, 0)]), []
    stack.models[0].register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0])))
    advance(stack, 2)
    assert passes == [7, 7, 7, 7, 4, 7, 2]


@each_model
@pytest.mark.parametrize("path", ["eager", "vectorized"])
def test_a_diverged_trial_leaves_its_neighbours_untouched(model, path, monkeypatch):
    if path == "vectorized":
        monkeypatch.setattr(stack_module, "choose_gradients", lambda *_: Vectorized)
    overrides, trials = f"{model} kernels=false", [(41, 0), (41, 1), (41, 2)]
    job = job_for(overrides)
    with arithmetic(job, CPU):
        stack = stack_for(job, trials)
        stack.weights[1, stack.layout.decayed - 1] = torch.nan
        advance(stack, 3)
        score = stack.score(stack.data.slots[1], stack.data.slots[1].tokens)
    assert np.isnan(score.loss) and not score.right.any()
    assert torch.equal(stack.weights[::2], weights_after(overrides, trials, 3)[::2])


def test_divergence_is_recorded_and_its_row_is_reused_cleanly(tmp_path):
    def poison_seed_one(study):
        for row, slot in enumerate(study.slots):
            if slot.spec.seed == 1:
                study.stack.weights[row] = torch.inf
        return True

    overrides = f"{CROSSING} size=30 seed=[0,1,2] stack_width=2"
    trials = train(overrides, tmp_path / "poisoned", poison_seed_one)
    clean = train(overrides, tmp_path / "clean")
    assert trials[1].outcome == "diverged" and trials[1].last("loss") is None
    assert curves(trials[::2]) == curves(clean[::2])


def test_searches_do_not_depend_on_the_stacks_width(tmp_path):
    overrides = f"{SEARCH} seed=[0,1,2]"
    wide, narrow = (
        train(overrides, tmp_path / "a"),
        train(f"{overrides} stack_width=1", tmp_path / "b"),
    )
    assert len(wide) > 15 and curves(wide) == curves(narrow)


def test_evaluating_more_often_does_not_change_training(tmp_path):
    overrides = f"{CROSSING} size=30 model.dropout=0.1"
    (rarely,) = train(overrides, tmp_path)
    (often,) = train(f"{overrides} protocol.eval_every=5", tmp_path)
    assert rarely.curve["updates"] == [10, 20, 30, 40, 45]  # the last update is always evaluated
    assert rarely.curve["loss"] == [*often.curve["loss"][1::2], often.last("loss")]


@pytest.mark.parametrize("encoding", ["cell", pytest.param("char", marks=pytest.mark.slow)])
def test_teacher_forced_exact_match_equals_greedy_decoding(encoding):
    job = job_for(f"{CROSSING} size=60 task.encoding={encoding} protocol.max_updates=400")
    stack = stack_for(job, [(60, 0)])
    slot, length = stack.data.slots[0], job.task.shape.input_length
    tokens = stack.data.on_device(stack.data.held_out).long()
    inputs, targets = tokens[:, :length], tokens[:, length:]
    mixed = False
    for _ in range(8):
        advance(stack, 25)
        written = torch.zeros_like(targets)
        for position in range(targets.shape[1]):
            written[:, position] = stack.models[0](inputs, written, Dropout())[:, position].argmax(
                1
            )
        greedy = (written == targets).all(1).numpy()
        assert np.array_equal(stack.score(slot, tokens).right.all(1), greedy)
        mixed |= 0 < greedy.mean() < 1
    assert mixed


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("trials", [[(41, 0)], [(41, 0), (9, 1)]], ids=["one", "two"])
@each_model
def test_updates_never_read_the_device(model, trials, precision):
    """The meta device has no values, so a host read or a stray CPU tensor raises."""
    weights = weights_after(
        f"{model} protocol.precision={precision}", trials, 2, torch.device("meta")
    )
    assert weights.is_meta


@each_model
@pytest.mark.slow
def test_the_update_is_one_graph_for_a_whole_job(model):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    overrides = f"{model} model.num_layers=1 protocol.eps=1e-4"
    stack = stack_for(job_for(f"{overrides} compile=true"), [(41, 0), (9, 1)])
    # As on a GPU: on a CPU, AdamW is left out of the graph.
    stack.compiled_update = torch.compile(
        stack.step, backend=backend, fullgraph=True, dynamic=False
    )
    advance(stack, 2)
    stack.retire(stack.data.slots[1])
    advance(stack, 2)
    assert len(graphs) == 1
    (plain,) = weights_after(overrides, [(41, 0)], 4)
    torch.testing.assert_close(stack.weights[0], plain, atol=2e-6, rtol=0)


def test_bf16_is_close_to_fp32_and_names_another_trial():
    exact, rough = (f"{GPT} protocol.eps=1e-3 protocol.precision={p}" for p in ("fp32", "bf16"))
    difference = (weights_after(exact, [(41, 0)]) - weights_after(rough, [(41, 0)])).abs().max()
    assert 0 < difference < 1e-3
    assert job_for(exact).manifest.recipe != job_for(rough).manifest.recipe


def test_saved_weights_load_into_the_plain_model(tmp_path):
    overrides = f"{SEARCH} seed=[0,1] study.max_size=4"
    train(overrides, tmp_path)
    assert not (tmp_path / "weights").exists()
    trial = train(f"{overrides} save_weights=true", tmp_path)[-1]
    job = job_for(overrides, tmp_path)
    model = initial_model(job, seed=99)
    model.load_state_dict(torch.load(job.store.weights_path(trial.spec.name), weights_only=True))
    examples = job.task.training_set(trial.spec.seed, trial.spec.size)
    inputs, targets = (torch.tensor(part).long() for part in (examples.inputs, examples.targets))
    logits = model(inputs, targets, Dropout())
    assert trial.outcome == "fitted" and torch.equal(logits.argmax(2), targets)
    loss = torch.nn.functional.cross_entropy(logits.mT, targets).item()
    assert loss == pytest.approx(trial.last("loss"), rel=1e-5)


@pytest.mark.cuda
@pytest.mark.parametrize(
    "overrides", [f"{SEARCH} seed=[0,1]", f"{CROSSING} size=30 protocol.precision=bf16"]
)
def test_a_study_runs_on_cuda(overrides, tmp_path):
    trials = train(overrides, tmp_path, device=torch.device("cuda:0"))
    assert trials[-1].curve["loss"][-1] < trials[-1].curve["loss"][0]
    assert trials[-1].versions["device"] == torch.cuda.get_device_name(0)


@each_model
def test_a_full_batch_trial_costs_its_own_size_and_ignores_larger_neighbours(model):
    overrides = f"{model} protocol.batch_size=null"
    (alone,) = weights_after(overrides, [(9, 7)], 3)
    assert torch.equal(weights_after(overrides, [(70, 1), (9, 7)], 3)[1], alone)
    (batch,) = advance(stack_for(job_for(overrides), [(70, 1), (9, 7)]), 1)
    assert batch.counts == [70, 9]
    torch.testing.assert_close(batch.token_weights.sum((1, 2)), torch.ones(2))
