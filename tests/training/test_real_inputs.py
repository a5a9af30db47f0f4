"""Training on real vectors, against plain PyTorch and Cover's theorem."""

import itertools
import math

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

import memlab
from memlab.analysis.separability import cover_share, is_separable
from memlab.errors import SettingError
from memlab.training.data import StackData
from memlab.training.device import arithmetic
from memlab.training.fit import choose_stack
from memlab.training.stack import initial_model
from tests.support import CPU, advance, invent, job_for, train

GAUSSIAN = "task=gaussian task.dimension=5 task.classes=3 task.pool=200"
DIGITS = "task=digits study=final size=300 protocol.lr=0.01 protocol.max_updates=100"


class Convolution(nn.Module):
    def __init__(self, shape, norm=False):
        super().__init__()
        channels, height, width = shape.input_shape
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 4, 3, padding=1),
            nn.BatchNorm2d(4) if norm else nn.Identity(),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(4 * height * width, shape.target_vocabulary),
        )

    def forward(self, inputs, targets, dropout):
        return self.layers(inputs)[:, None]


def spread(model, inputs, targets):
    return inputs.std() + (inputs.shape[1:] != (1, 8, 8))


@pytest.mark.parametrize("kernels", ["true", "false"])
def test_a_stack_trains_as_a_plain_loop_does_from_one_shared_table(kernels):
    job = job_for(
        f"{GAUSSIAN} model.hidden_size=9 protocol.batch_size=null protocol.schedule=constant "
        f"protocol.clip=null protocol.weight_decay=0 kernels={kernels}"
    )
    with arithmetic(job, CPU):
        stack = choose_stack(job, CPU)[0](job, StackData(job, CPU), 2)
        slots = [stack.admit(job.any_spec(size, seed)) for seed, size in enumerate([30, 17])]
        advance(stack, 10)
    assert stack.data.vectors.data_ptr() == job.task.vectors.values.ctypes.data
    for slot in slots:
        examples = job.task.training_set(slot.spec.seed, slot.spec.size)
        x = torch.tensor(job.task.vectors.values[examples.inputs[:, 0]])
        y = torch.tensor(examples.targets[:, 0]).long()
        first, last = initial_model(job, slot.spec.seed).layers
        plain = nn.Sequential(first, nn.ReLU(), last)
        optimizer = torch.optim.Adam(plain.parameters(), 1e-2)
        for _ in range(10):
            optimizer.zero_grad()
            nn.functional.cross_entropy(plain(x), y).backward()
            optimizer.step()
        loss = nn.functional.cross_entropy(plain(x), y).item()
        assert stack.score(slot, slot.tokens).loss == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("norm", ["false", "true"], ids=["stacked", "alone"])
def test_a_model_and_a_metric_of_ones_own_get_images(norm, tmp_path):
    here = "tests.training.test_real_inputs"
    words = f"{DIGITS} model._target_={here}.Convolution model.norm={norm} metrics={here}.spread"
    (trial,) = train(words, tmp_path)
    assert job_for(words, tmp_path).trains_alone == (norm == "true")
    assert trial.last("val") > 0.85 and trial.last("spread") == pytest.approx(1, abs=0.05)


def test_a_stored_model_takes_new_numbers_through_encode(tmp_path):
    (trial,) = train(words := f"{DIGITS} model.hidden_size=32 save_weights=true", tmp_path)
    task, digits = job_for(words, tmp_path).task, load_digits()
    inputs = torch.from_numpy(task.encode(digits.images[:, None]))
    written = task.decode(memlab.load(tmp_path).model(trial.spec.name)(inputs, None).argmax(2))
    assert np.mean(np.array(written) == digits.target.astype(str)) > 0.85


@pytest.mark.parametrize("model", ["gpt", "transformer"])
def test_a_model_of_tokens_refuses_numbers(model):
    with pytest.raises(SettingError, match=f"model={model}: reads tokens"):
        job_for(f"{GAUSSIAN} model={model}")


def test_the_programme_separates_exactly_as_many_labellings_as_cover_counted():
    points = np.random.default_rng(0).normal(size=(6, 2))
    count = sum(is_separable(points, sides) for sides in itertools.product([0, 1], repeat=6))
    assert count == 2 * sum(math.comb(5, k) for k in range(3)) == round(2**6 * cover_share(6, 3))


def test_the_answer_says_how_much_longer_random_labels_take(tmp_path):
    def curve_for(spec):
        time = (900 if spec.recipe["task"].get("random_labels") else 100) + 10 * (spec.seed % 2)
        updates = list(range(0, 1001, 10))
        train, level = [float(u >= time) for u in updates], [0.5] * len(updates)
        curve = {"updates": updates, "epochs": updates, "loss": level, "val": level}
        return "budget", curve | {"train": train}

    invent("+sweep=random_labels task=modular task.random_labels=true,false", tmp_path, curve_for)
    answer = str(memlab.load(tmp_path).summary())
    assert "true labels after 105 updates, and random ones after 905, which is 8.6" in answer


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "measure"),
    [
        ("study=threshold study.max_size=16", "train"),
        ("study=bits size=30 task.random_labels=true task.suffix_bits=1", "train"),
        ("study=crossing size=200 task.noise=0.1", "train_clean"),
        ("study=forgetting size=30 study.new_updates=200 study.replay=0.5", "new"),
        ("study=final size=30 protocol.optimizer._target_=torch.optim.Adam", "train"),
        ("study=final size=30 compile=true", "train"),
    ],
)
def test_each_study_and_stack_learns_images(words, measure, tmp_path):
    budget = "protocol.lr=0.01 protocol.max_updates=200 protocol.warmup_updates=0"
    trials = train(f"task=digits model.hidden_size=32 {budget} {words}", tmp_path)
    assert trials[-1].last(measure) > 0.9


@pytest.mark.slow
def test_a_capacity_search_agrees_with_the_theorem_and_the_programme(tmp_path):
    words = "+sweep=cover task.dimension=4 study.trials=60 seed=0 logger=none workers=1"
    results = memlab.run([*words.split(), f"out={tmp_path}"])
    assert results.capacity["n50"].item() == pytest.approx(10, rel=0.2)
    fitted, separable = results.cover["fitted"], results.cover["separable"]
    assert (fitted <= separable).all() and fitted.sum() >= separable.sum() - 2
    assert "Cover's theorem gives exactly 10" in (tmp_path / "summary.md").read_text()
    assert (tmp_path / "figures" / "cover.png").exists()
