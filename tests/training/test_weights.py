"""Frozen weights, large vocabularies, transformed copies, and which code trains a model."""

import dataclasses
import re
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import memlab
from memlab.errors import SettingError, StoreError
from memlab.models.specs import MLPSpec
from memlab.sweep import compose, plan
from memlab.tasks.base import Examples, Shape, Task
from memlab.training.data import StackData
from memlab.training.device import arithmetic
from memlab.training.fit import choose_stack
from memlab.training.sampler import Sampler
from memlab.training.stack import initial_model
from memlab.training.weights import frozen_checksum, plain_model, weights_to_save
from tests.support import CPU, CROSSING, GPT, MLP, advance, curves, job_for, stop_after, train
from tests.training.test_padding import labels, padded_job

HERE = "model._target_=tests.training.test_weights"
STUDY = f"study={CROSSING.partition('study=')[2]} size=20 seed=3"
FROZEN = f"{HERE}.Adapted {STUDY}"


class Adapted(nn.Module):
    """A large frozen table under a small trained head."""

    def __init__(self, shape, drift=0.0):
        super().__init__()
        self.shape, self.drift = shape, drift
        self.base = nn.Embedding(20_000, 8).requires_grad_(False)
        self.head = nn.Linear(8, shape.target_length * shape.target_vocabulary)

    def forward(self, inputs, targets, dropout):
        if self.training and self.drift:
            self.base.weight.data += self.drift
        return self.head(self.base(inputs).mean(1)).unflatten(1, (self.shape.target_length, -1))


class Recurrent(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.embedding, self.rnn = nn.Embedding(shape.vocabulary, 4), nn.GRU(4, shape.vocabulary)

    def forward(self, inputs, targets, dropout):
        return self.rnn(self.embedding(inputs).transpose(0, 1))[0].transpose(0, 1)


class Wordy(Task):
    """Tokens that do not fit in 16 bits."""

    name = "wordy"
    shape = answer_shape = Shape(2, 2, 150_000)

    def supply(self, wanted):
        return wanted

    def draw(self, seed, size):
        tokens = np.random.default_rng(seed).integers(70_000, 150_000, (size, 4), np.int32)
        return Examples(tokens[:, :2], tokens[:, 2:])

    def describe(self, tokens, answer):
        return str(tokens), str(answer)


def started(job, size=12):
    stack = choose_stack(job, CPU)[0](job, StackData(job, CPU), 1)
    return stack, stack.admit(job.any_spec(size))


def test_frozen_weights_are_not_stored_and_yet_the_trial_resumes_and_loads(tmp_path, no_figures):
    whole = train(FROZEN, tmp_path / "whole")
    train(f"{FROZEN} save_weights=true", tmp_path / "out", stop_after(2))
    (checkpoint,) = tmp_path.glob("out/checkpoints/*.pt")
    assert checkpoint.stat().st_size < 100_000  # the frozen table has 640,000 bytes
    words = f"{FROZEN} save_weights=true workers=1 logger=none out={tmp_path}/out"
    results = memlab.run(words.split())
    assert results.curves["loss"].tolist() == whole[0].curve["loss"]
    assert next(tmp_path.glob("out/weights/*.pt")).stat().st_size < 100_000
    examples = job_for(FROZEN).task.training_set(3, 20)
    inputs, targets = (torch.tensor(part).long() for part in (examples.inputs, examples.targets))
    logits = results.model(results.trials.iloc[0])(inputs, targets)
    assert F.cross_entropy(logits.mT, targets).item() == pytest.approx(whole[0].last("loss"), 1e-5)


def test_frozen_weights_that_the_model_changes_itself_are_stored(tmp_path):
    drifting = f"{FROZEN} model.drift=0.01"
    train(drifting, tmp_path, stop_after(2))
    assert next(tmp_path.glob("checkpoints/*.pt")).stat().st_size > 640_000
    assert curves(train(drifting, tmp_path)) == curves(train(drifting, tmp_path / "whole"))


def test_other_frozen_weights_are_not_taken_for_those_of_the_trial():
    job = job_for(FROZEN)
    model = initial_model(job, 1)
    saved = weights_to_save(model, frozen_checksum(model))
    assert torch.equal(plain_model(job.model, job.shape, saved, 1).base.weight, model.base.weight)
    with pytest.raises(StoreError, match="frozen weights differ"):
        plain_model(job.model, job.shape, saved, 2)
    assert not started(job)[0].can_restore({"model": saved})


def test_frozen_weights_count_in_the_plan_the_work_and_the_memory(tmp_path, monkeypatch, capsys):
    words = f"{FROZEN} device=cpu logger=none out={tmp_path}".split()
    sweep = compose.compose(words)
    plan.print_plan(sweep)
    assert re.search(r"160,000\s+frozen", capsys.readouterr().out)
    assert sweep.jobs[0].flops_per_example > 4 * 160_000
    monkeypatch.setattr("memlab.sweep.jobs.memory_limit", lambda: 500_000)
    with pytest.raises(SettingError, match="beside 160,000 frozen"):
        compose.compose(words)


def test_a_vocabulary_of_150_000_is_trained_and_scored_in_pieces(monkeypatch):
    def run(limit):
        monkeypatch.setattr("memlab.models.specs.LOGITS_AT_ONCE", limit)
        tiny = "model=gpt model.num_layers=1 model.hidden_size=4 model.num_heads=1 protocol.lr=0.1"
        job = dataclasses.replace(job_for(tiny), task=Wordy(suffix_bits=0))
        (stack, slot), logits = started(job, 6), []
        stack.model_of(slot).register_forward_hook(lambda *call: logits.append(call[2].numel()))
        advance(stack, 2)
        assert slot.tokens.min() >= 70_000
        return stack.score(slot, slot.tokens).example_losses, max(logits)

    (whole, most), (pieces, fewer) = run(10**8), run(600_000)
    assert (most, fewer) == (1_800_000, 600_000)
    assert pieces == pytest.approx(whole, 1e-3) and whole.mean() < 2 * np.log(150_000)


@pytest.mark.parametrize("words", ["", "kernels=false", "protocol.optimizer=torch.optim.SGD"])
def test_a_transformed_copy_gets_a_loss_for_each_example_and_the_trial_is_untouched(words):
    def halve(model):
        for parameter in model.parameters():
            parameter /= 2

    job = padded_job(f"{GPT} {words}")
    with arithmetic(job, CPU):
        stack, slot = started(job)
        advance(stack, 3)
        before = stack.score(slot, slot.tokens)
        same = stack.score_copy(slot, model := stack.model_copy(slot), slot.tokens)
        with torch.no_grad():
            halve(model)
        halved = stack.score_copy(slot, model, slot.tokens)
        assert stack.score(slot, slot.tokens).loss == before.loss
    assert same.example_losses == pytest.approx(before.example_losses, 1e-4)
    model, (inputs, targets) = stack.model_copy(slot), slot.tokens.long().tensor_split([4], 1)
    with torch.no_grad():
        halve(model)
        losses = F.cross_entropy(model(inputs, targets).mT, labels(targets), reduction="none")
    assert halved.example_losses == pytest.approx(losses.sum(1).numpy(), 1e-4)


def test_a_trial_learns_only_the_examples_that_its_sampler_chooses():
    class FirstThree(Sampler):
        def batches(self, first, count):
            return np.tile([0, 1, 2], (count, 1))

    job = job_for(f"{MLP} protocol.lr=0.03")
    with arithmetic(job, CPU):
        stack, slot = started(job)
        slot.sampler = FirstThree(**vars(slot.sampler))
        advance(stack, 60)
        assert stack.score(slot, slot.tokens).right.all(1).tolist() == [True] * 3 + [False] * 9


def test_a_recurrent_layer_runs_without_cudnn_in_a_model_that_is_handed_out():
    job, seen = job_for(f"{HERE}.Recurrent"), []
    model = plain_model(job.model, job.shape, initial_model(job, 0).state_dict(), 0)
    model.rnn.register_forward_pre_hook(lambda *_: seen.append(torch.backends.cudnn.enabled))
    model(*torch.zeros(2, 1, 3, dtype=torch.int64)).sum().backward()
    assert seen == [False] and torch.backends.cudnn.enabled


@pytest.mark.parametrize(
    ("words", "path"),
    [
        (MLP, "kernels"),
        (f"{MLP} kernels=false", "eager"),
        (f"{MLP} protocol.optimizer=torch.optim.SGD", "kernels"),
        (f"{MLP} protocol.optimizer=torch.optim.SGD compile=true", "eager"),
        (f"{HERE}.Adapted", "eager"),
    ],
)
def test_a_trial_records_the_code_that_trained_it(words, path, tmp_path):
    (trial,) = train(f"{words} {STUDY} protocol.max_updates=2", tmp_path)
    assert trial.versions["code_path"] == path


def test_a_subclass_does_not_inherit_the_fast_path_of_a_model_that_it_may_have_changed():
    spec = job_for(MLP).model
    assert spec.fast_path() and not type("Mine", (MLPSpec,), {})(**vars(spec)).fast_path()


@pytest.mark.slow
def test_compiled_full_batches_go_on_past_pytorchs_limit_on_shapes(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    words = "model.hidden_size=4 study=crossing size=[2,3] stack_width=1 compile=true"
    with torch._dynamo.config.patch(recompile_limit=1):
        trials = train(f"{words} protocol.batch_size=null protocol.max_updates=2", tmp_path)
    assert [trial.versions["code_path"] for trial in trials] == ["compiled"] * 2
