"""Each C++ kernel against its PyTorch twin, at awkward shapes and for each vector width."""

import functools
import platform

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from memlab import kernels
from memlab.models.layers import Attention, Dropout, Linear
from memlab.training.device import arithmetic
from tests.support import CPU, advance, job_for, stack_for

TARGETS = ["native", "haswell", "x86-64"] if platform.machine() == "x86_64" else ["native"]


@pytest.fixture(scope="module", autouse=True, params=TARGETS)
def built_for(request):
    if request.param == "haswell" and "AVX" not in torch.backends.cpu.get_cpu_capability():
        pytest.skip("this CPU lacks AVX2")
    if kernels.library() is None:
        pytest.skip("no C++ compiler")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "FLAGS", [*kernels.FLAGS, f"-march={request.param}"])
        patch.setattr(kernels, "library", functools.cache(kernels.library.__wrapped__))
        assert kernels.library()
        yield


def check(function, tensors):
    results = []
    for native in (True, False):
        with kernels.enabled(native):
            out = function()
            slope = torch.randn(out.shape, generator=torch.Generator().manual_seed(0))
            results.append([out, *torch.autograd.grad(out, tensors, slope)])
    for got, expected in zip(*results, strict=True):
        torch.testing.assert_close(
            got, expected, rtol=0, atol=2e-5 * (1 + expected.abs().max().item())
        )


@settings(max_examples=40)
@given(rows=st.integers(1, 900), inputs=st.integers(1, 300), outputs=st.integers(1, 300))
def test_linear(rows, inputs, outputs):
    torch.manual_seed(0)
    layer, x = Linear(inputs, outputs), torch.randn(inputs, rows, requires_grad=True)
    check(lambda: layer(x.T), [x, *layer.parameters()])


@settings(max_examples=40)
@given(
    examples=st.integers(1, 20), length=st.integers(1, 20), heads=st.integers(1, 5),
    size=st.integers(1, 35), causal=st.booleans(), rate=st.sampled_from([0, 0.3]),
    key=st.tuples(*[st.integers(-(2**31), 2**31 - 1)] * 2), first=st.integers(0, 100),
)  # fmt: skip
def test_attention_and_dropout(examples, length, heads, size, causal, rate, key, first):
    torch.manual_seed(0)
    layer = Attention(heads * size, heads, causal, rate)
    x, source = (torch.randn(examples, length, heads * size, requires_grad=True) for _ in range(2))

    def forward():
        dropout = Dropout(torch.tensor(key, dtype=torch.int32), first)
        return dropout(layer(4 * x, source, dropout), rate)

    check(forward, [x, source])


@pytest.mark.parametrize(
    "overrides",
    [
        "model.num_layers=0 protocol.batch_size=5 protocol.clip=null",
        "model.hidden_size=149 model.num_layers=3 protocol.batch_size=150 task.suffix_bits=3",
    ],
)
def test_mlp_gradients_and_adamw(overrides):
    weights = []
    for native in (True, False):
        job = job_for(f"{overrides} protocol.eps=1e-4 kernels={native}")
        with arithmetic(job, CPU):
            stack = stack_for(job, [(1, 0), (167, 1)])
            advance(stack, 3)
        weights.append(stack.weights)
    torch.testing.assert_close(*weights, atol=2e-6, rtol=0)
