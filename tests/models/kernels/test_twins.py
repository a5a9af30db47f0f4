"""Each C++ model, and so each of its blocks, against its PyTorch twin in float64."""

import copy
import os
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from memlab.models import kernels
from memlab.models.layers import Dropout
from memlab.models.specs import GPTSpec, MLPSpec, TransformerSpec
from memlab.tasks.base import Shape, Vectors
from memlab.training.kernel_stack import network_for
from memlab.training.update import Layout, StackedAdamW


def sometimes(usual, rare):
    return st.integers(0, 3).flatmap(lambda roll: rare if roll == 3 else usual)


@st.composite
def shapes(draw):
    lengths = [draw(sometimes(st.integers(1, 7), st.integers(8, 20))) for _ in range(2)]
    vocabulary = draw(sometimes(st.integers(2, 12), st.integers(13, 200)))
    return Shape(*lengths, vocabulary, *(draw(st.integers(1, vocabulary)) for _ in range(2)))


@st.composite
def specs(draw, kind):
    wide = sometimes(st.integers(1, 40), st.integers(120, 420))  # past the products' blocks
    if kind in ("mlp", "numbers"):
        return MLPSpec(num_layers=draw(st.integers(0, 3)), hidden_size=draw(wide), budget=None)
    heads, size = draw(st.integers(1, 5)), draw(st.sampled_from([1, 2, 3, 4, 6, 8, 12, 16, 35]))
    heads = max(heads, -(-3 // size))  # normalizing one or two features only magnifies rounding
    common = {
        "num_layers": draw(st.integers(1, 3)),
        "hidden_size": heads * size,
        "num_heads": heads,
        "d_ff": draw(wide),
        "dropout": draw(st.sampled_from([0, 0.1, 0.5])),
    }
    if kind == "gpt":
        return GPTSpec(depth=1, **common)
    positions = draw(st.sampled_from(["learned", "sinusoidal"]))
    return TransformerSpec(positions=positions, budget=None, **common)


def twins(spec, shape, micro_batch=None, vectors=None):
    """The C++ network, its weights, their layout, and the same model in float64."""
    model = spec.build(shape)
    layout = Layout(model)
    weights = torch.zeros(layout.length)
    for name, view in layout.views(weights).items():
        # Initial biases of 0 and gains of 1 would hide mistakes.
        parameter = model.get_parameter(name)
        parameter.data += torch.randn_like(parameter) * 0.5 / parameter.shape[-1] ** 0.5
        view.copy_(parameter.data)
    protocol = SimpleNamespace(micro_batch=micro_batch)
    job = SimpleNamespace(
        fast_path=spec.fast_path(), shape=shape, protocol=protocol, vectors=vectors
    )
    exact = copy.deepcopy(model).double()
    if isinstance(spec, MLPSpec):
        exact.layers[0].register_forward_pre_hook(lambda _, x: x[0].double())
    return network_for(job, model, layout), weights, layout, exact


def examples_of(shape, count):
    inputs = torch.randint(shape.input_vocabulary, (count, shape.input_length))
    return inputs, torch.randint(shape.target_vocabulary, (count, shape.target_length))


def assert_close(got, expected, scale, what):
    assert (got - expected).abs().max() <= 1e-4 * scale + 1e-6, what


@pytest.mark.parametrize("kind", ["mlp", "numbers", "transformer", "gpt"])
@settings(max_examples=int(os.environ.get("MEMLAB_TWIN_EXAMPLES", 15)))
@given(
    data=st.data(),
    shape=shapes(),
    count=sometimes(st.integers(1, 19), st.integers(20, 70)),
    micro_batch=st.none() | st.integers(1, 20),
    seed=st.integers(0, 2**31),
)
def test_scores_and_gradients(kind, data, shape, count, micro_batch, seed):
    torch.manual_seed(seed)
    vectors = None
    if kind == "numbers":
        sides = data.draw(st.lists(st.integers(1, 18), min_size=1, max_size=2))
        shape = replace(shape, input_length=1, input_shape=sides)
        vectors = Vectors(torch.randn(shape.input_vocabulary, *sides).numpy())
    network, weights, layout, model = twins(data.draw(specs(kind)), shape, micro_batch, vectors)
    inputs, targets = examples_of(shape, count)
    tokens, index = torch.cat([inputs, targets], 1), targets[..., None]
    if vectors:
        inputs = torch.from_numpy(vectors.values)[inputs[:, 0]]

    log_probabilities = model(inputs, targets, Dropout()).detach().log_softmax(2)
    true, rival = network.log_probabilities(weights, tokens)
    assert_close(true, log_probabilities.gather(2, index)[..., 0], 1, "true")
    assert_close(rival.exp(), log_probabilities.exp().scatter(2, index, 0).amax(2), 1, "rival")

    token_weights = torch.rand(targets.shape) * (torch.rand(targets.shape) < 0.8) / targets.numel()
    key = torch.randint(-(2**31), 2**31, (2,), dtype=torch.int32)
    log_probabilities = model(inputs, targets, Dropout(key)).log_softmax(2)
    loss = -(log_probabilities.gather(2, index)[..., 0] * token_weights).sum()
    loss.backward()
    gradient = torch.full_like(weights, torch.nan)
    assert_close(network.gradient(weights, tokens, token_weights, key, gradient), loss, 1, "loss")
    for name, got in layout.views(gradient).items():
        expected = model.get_parameter(name).grad
        assert_close(got, expected, expected.abs().max(), name)
    assert not gradient[layout.parameters :].any()


@settings(max_examples=15)
@given(
    inputs=st.integers(1, 90),
    outputs=st.integers(1, 40),
    trials=st.integers(1, 3),
    clip=st.sampled_from([None, 0.1, 1e3]),
)
def test_adamw(inputs, outputs, trials, clip):
    layout, results = Layout(torch.nn.Linear(inputs, outputs)), []
    protocol = SimpleNamespace(beta1=0.8, beta2=0.95, eps=1e-3, clip=clip)
    for native in (True, False):
        torch.manual_seed(0)
        adamw = StackedAdamW(protocol, layout, torch.randn(3, layout.length))
        with kernels.enabled(native):
            assert kernels.usable(adamw.weights) == native
            for _ in range(3):
                adamw.step(torch.randn(3, layout.length), torch.rand(trials, 3))
        results.append([adamw.weights, adamw.mean, adamw.square])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("column, token", [(0, -1), (1, 3), (2, 2)])
def test_a_token_outside_its_vocabulary_is_refused(column, token):
    spec = MLPSpec(num_layers=1, hidden_size=3, budget=None)
    network, weights, *_ = twins(spec, Shape(2, 1, 4, target_vocabulary=2, input_vocabulary=3))
    tokens = torch.zeros(5, 3, dtype=torch.int64)
    tokens[4, column] = token
    with pytest.raises(IndexError, match="outside its vocabulary"):
        network.log_probabilities(weights, tokens)
    with pytest.raises(ValueError, match="a kernel needs"):
        network.log_probabilities(weights, tokens[:, :2])
