"""Ordinary classifiers, against plain PyTorch."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from memlab.config import python_objects, user_code
from memlab.errors import SettingError
from memlab.models.layers import Dropout
from memlab.models.user import UserModel
from memlab.sweep.arguments import Call
from memlab.tasks.base import Shape
from memlab.training.data import StackData
from memlab.training.device import arithmetic
from memlab.training.fit import choose_stack
from memlab.training.stack import initial_model
from memlab.training.twin import Twin
from memlab.training.update import Layout
from tests.support import CPU, advance, job_for

IMAGES = Shape(1, 1, 3, input_shape=(1, 4, 4))
PLAIN_ADAM = {
    "protocol.lr": 1e-2,
    "protocol.batch_size": None,
    "protocol.schedule": "constant",
    "protocol.warmup_updates": 0,
    "protocol.clip": None,
}


def mlp(widths=(5, 5), activation=nn.ReLU, bias=True):
    layers, features = [nn.Flatten()], 16
    for width in widths:
        layers += [nn.Linear(features, width, bias), activation()]
        features = width
    return nn.Sequential(*layers, nn.Linear(features, 3))


class SmallCNN(nn.Module):
    def __init__(self, channels=2, rate=0.0, norm=True):
        super().__init__()
        self.convolution = nn.Conv2d(1, channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels) if norm else nn.Identity()
        self.dropout = nn.Dropout(rate)
        self.head = nn.Linear(16 * channels, 3)

    def forward(self, x, mask=None, scale=1):
        return self.head(self.dropout(self.norm(self.convolution(x)).relu().flatten(1)))


def spec_of(definition, shape=IMAGES, **arguments):
    reference = python_objects.register(definition, "net")
    code = user_code.load({"_target_": reference, **arguments}, "model")
    return UserModel(code=code).resolve(shape)


@pytest.mark.parametrize(
    ("model", "stacked", "in_kernel"),
    [
        (mlp, True, True),
        (partial(mlp, ()), True, True),
        (partial(mlp, activation=nn.Tanh), True, False),
        (partial(SmallCNN, norm=False), True, False),
        (SmallCNN, False, False),
    ],
    ids=["mlp", "linear", "tanh", "convolution", "batch norm"],
)
def test_a_classifier_trains_as_in_a_plain_loop(model, stacked, in_kernel, tmp_path):
    generator = torch.Generator().manual_seed(0)
    x = 3 + 2 * torch.randn(30, 1, 4, 4, generator=generator)  # and not standardized
    y = torch.arange(30) % 3
    settings = PLAIN_ADAM | {"size": 30, "seed": [0, 1], "logger": "none"}
    (job,) = (
        Call("final", model, data=(x, y), settings=settings, out=tmp_path).compose([], None).jobs
    )
    assert (not job.trains_alone, bool(job.fast_path)) == (stacked, in_kernel)
    with arithmetic(job, CPU):
        kind, width = choose_stack(job, CPU)
        stack = kind(job, StackData(job, CPU), width)
        slots = [stack.admit(job.any_spec(30, seed)) for seed in range(width)]
        advance(stack, 8)
    for slot in slots:
        plain = initial_model(job, slot.spec.seed).network
        optimizer = torch.optim.Adam(plain.parameters(), 1e-2, (0.9, 0.99))
        for _ in range(8):
            optimizer.zero_grad()
            F.cross_entropy(plain(x), y).backward()
            optimizer.step()
        expected = F.cross_entropy(plain.eval()(x), y).item()
        assert stack.score(slot, slot.tokens).loss == pytest.approx(expected, rel=1e-3)


def with_hook():
    network = mlp()
    network[1].register_forward_hook(lambda layer, inputs, output: 2 * output)
    return network


def tied():
    network = mlp((5, 5, 5))
    network[5].weight = network[3].weight
    return network


def frozen():
    network = mlp()
    network[1].requires_grad_(False)
    return network


@pytest.mark.parametrize(
    "model",
    [
        partial(mlp, (5, 6)),
        partial(mlp, bias=False),
        partial(mlp, activation=nn.LeakyReLU),
        lambda: mlp().append(nn.ReLU()),
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, 5), nn.Linear(5, 3)),
        with_hook,
        tied,
        frozen,
    ],
)
def test_what_differs_from_the_built_in_mlp_does_not_get_its_kernel(model):
    assert spec_of(model).fast_path() is None


def test_the_twin_for_a_gpu_keeps_the_trials_of_an_mlp_apart():
    spec = spec_of(mlp)
    models = [spec.build(IMAGES) for _ in range(2)]
    layout = Layout(models[0])
    weights = torch.zeros(2, layout.length)
    for model, row in zip(models, weights, strict=True):
        for name, view in layout.views(row).items():
            view.copy_(model.get_parameter(name).data)
    inputs, targets = torch.randn(2, 6, 1, 4, 4), torch.zeros(2, 6, 1, dtype=torch.long)
    together = Twin(models[0], layout, weights, weights).model(inputs, targets, Dropout())
    apart = [model(inputs[row], targets[row], Dropout()) for row, model in enumerate(models)]
    torch.testing.assert_close(together, torch.stack(apart))


def test_a_layer_that_the_code_closes_over_is_copied_and_its_weights_name_the_trial():
    backbone = nn.Linear(16, 4).eval()
    before = copy.deepcopy(backbone.state_dict())
    spec = spec_of(lambda: nn.Sequential(nn.Flatten(), backbone, nn.Linear(4, 3)))
    first, second = spec.build(IMAGES), spec.build(IMAGES)
    assert len({id(backbone), id(first.network[1]), id(second.network[1])}) == 3
    torch.testing.assert_close(first.network[1].state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close(backbone.state_dict(), before, rtol=0, atol=0)
    assert first.network[1].training and not backbone.training


def test_a_checkpoint_that_the_code_loads_names_the_trial(tmp_path):
    def load():
        network = mlp()
        network.load_state_dict(torch.load(tmp_path / "weights.pt"))
        return network

    identities = []
    for _ in range(2):
        torch.save(mlp().state_dict(), tmp_path / "weights.pt")
        identities.append(spec_of(load).identity())
    assert identities[0] != identities[1] == spec_of(load).identity()


def test_a_checkpoints_buffers_name_the_trial_too(tmp_path):
    def load():
        network = mlp()
        network.register_buffer("mask", torch.load(tmp_path / "mask.pt"))
        return network

    identities = []
    for mask in torch.ones(3), torch.zeros(3):
        torch.save(mask, tmp_path / "mask.pt")
        identities.append(spec_of(load).identity())
    assert identities[0] != identities[1]


def test_batch_norm_trains_on_a_batch_of_one():
    model = spec_of(lambda: mlp().insert(2, nn.BatchNorm1d(5))).build(IMAGES)
    assert model(torch.randn(1, 1, 4, 4)).shape == (1, 3)
    assert model.network[2].training and model.network[2].num_batches_tracked == 0


def test_lazy_layers_a_shape_argument_and_a_budget_give_the_sizes():
    def sized(shape, width=1):
        layers = nn.LazyLinear(width), nn.ReLU(), nn.Linear(width, shape.target_vocabulary)
        return nn.Sequential(nn.Flatten(), *layers)

    assert spec_of(sized, budget=200).count_parameters(IMAGES) == 17 * 10 + 11 * 3


def test_a_convolution_counts_each_position_toward_the_cost_of_an_update():
    # Its 18 weights are used at 16 positions, and the head's 96 once.
    assert spec_of(SmallCNN).passes_per_example(IMAGES) == round((18 * 16 + 96) / 121)
    assert spec_of(mlp).passes_per_example(IMAGES) == 1


def test_a_classifier_of_tokens_gets_them_as_whole_numbers():
    layers = nn.Embedding(7, 2), nn.Flatten(), nn.Linear(8, 7)
    assert spec_of(nn.Sequential(*layers), Shape(4, 1, 7)).can_stack(Shape(4, 1, 7))


@pytest.mark.parametrize("target", ["torch.nn.Linear", "tests.models.test_classifier.linear"])
def test_the_command_line_takes_a_class_or_a_function(target):
    task = "task=gaussian task.dimension=5 task.classes=3"
    job = job_for(f"{task} model._target_={target} model.in_features=5 model.out_features=3")
    assert job.parameters == 18 and not job.trains_alone and not job.notes


def linear(in_features, out_features):
    return nn.Sequential(nn.Linear(in_features, out_features))


class InAList(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(16, 4)]
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.layers[0](x.flatten(1)))


class WithFeatures(SmallCNN):
    def forward(self, x):
        return super().forward(x), x


class Misspelt(SmallCNN):
    def forward(self, x):
        return self.haed(x)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: mlp().append(nn.Linear(3, 2)), r"\[batch, 2\], but the labels have 3 classes"),
        (lambda: mlp()[:-1], r"\[batch, 5\], .* must return \[batch, 3\]"),
        (lambda: mlp().append(nn.Flatten(0)), r"the shape \[21\]"),
        (lambda: mlp()[1:], r"float32 inputs of the shape \[batch, 1, 4, 4\] failed: .*multiplied"),
        (lambda: mlp().append(nn.Softmax(1)), "remove its final softmax"),
        (InAList, r"not among its parameters\(\)"),
        (WithFeatures, "it returns a tuple"),
        (Misspelt, r"\(in forward, line \d+\): AttributeError"),
        (lambda: None, "must build a torch.nn.Module, and gave a NoneType"),
        (nn.Flatten, "no parameters to train"),
    ],
)
def test_a_classifier_that_cannot_learn_the_task_is_refused_in_one_line(model, message):
    with pytest.raises(SettingError, match=message) as refusal:
        spec_of(model)
    assert "\n" not in str(refusal.value)


def test_a_final_log_softmax_is_no_fault():
    assert spec_of(lambda: mlp().append(nn.LogSoftmax(1))).can_stack(IMAGES)
