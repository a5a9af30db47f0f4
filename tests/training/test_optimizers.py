"""Every optimizer against an ordinary loop, and what the tables and trial names say of it."""

import copy
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from memlab.errors import SettingError
from memlab.models.layers import Dropout
from memlab.store.trial import TrialSpec
from memlab.training.data import StackData
from memlab.training.solo import SoloStack, hidden_matrices, hidden_names
from memlab.training.stack import initial_model
from tests.support import CPU, GPT, MLP, TRANSFORMER, advance, job_for, train

sys.path.append(str(Path(__file__).parent))

UPDATES, RATE = 6, 0.05
BASE = (
    f"task.length=3 task.vocabulary=4 protocol.max_epochs=3 protocol.lr={RATE} "
    "protocol.micro_batch=20 protocol.beta2=0.95 protocol.eps=1e-4 protocol.weight_decay=0.5"
)
DECAY = {"weight_decay": 0.5}
ADAM = {"betas": (0.9, 0.95), "eps": 1e-4, **DECAY}
# The arguments of each optimizer in the ordinary loop.
STOCK = {
    **dict.fromkeys(["Adam", "AdamW", "Adamax", "NAdam", "RAdam"], ADAM),
    **dict.fromkeys(["Adadelta", "Adafactor", "Adagrad", "ASGD", "RMSprop", "SGD"], DECAY),
    **{name: {} for name in ["LBFGS", "Rprop"]},
}
PLAIN = {
    "Unchanged": ADAM,
    "IdleWithoutClosure": DECAY,
    "TwoSteps": DECAY,
    "Noisy": DECAY,
    "Swallows": {},
    "factory": DECAY,
    "CountsOutsideItsState": DECAY,
}
UNUSUAL = {
    **dict.fromkeys(["IgnoresClosure", "TakesNoClosure", "HalvesGradients", "Sharpness"], DECAY),
    **dict.fromkeys(["ClipsGradients", "ShrinksFirst", "PassesOnToSGD", "OwnRates"], DECAY),
    "DecaysItsRate": DECAY,
    "Averaging": DECAY,
    "PassesOn": ADAM,
    "ThreeBetas": {},
    "FixesBetas": {"eps": 1e-4, **DECAY},
    "Signed": {"betas": (0.9, 0.95)},
    "RequiresClosure": DECAY,  # it calls the closure with gradients switched off
}
ALL = STOCK | PLAIN | UNUSUAL
NEED_CLOSURE = ("LBFGS", "RequiresClosure", "IdleWithoutClosure", "Sharpness", "TwoSteps")


def target(name):
    return (
        f"torch.optim.{name}" if hasattr(torch.optim, name) else f"hand_written_optimizers.{name}"
    )


def job_with(name, more="", model=MLP):
    return job_for(f"{model} {BASE} protocol.optimizer._target_={target(name)} {more}")


def started(job):
    stack = SoloStack(job, StackData(job, CPU), 1)
    return stack, stack.admit(job.any_spec(40, 3))


def groups(parameters):
    by_rank = [[p for p in parameters if p.ndim == rank] for rank in (2, 1)]
    return [{"params": by_rank[0]}, {"params": by_rank[1], "weight_decay": 0}]


def ordinary_loop(model, optimizers, batches, needs_closure=False):
    schedules = [torch.optim.lr_scheduler.LinearLR(o, 1, 0, UPDATES) for o in optimizers]
    for batch in batches:

        def closure(batch=batch):
            inputs, targets = batch.tokens[0, : batch.counts[0]].chunk(2, dim=1)
            model.zero_grad()
            loss = F.cross_entropy(model(inputs, targets, Dropout()).mT, targets)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            return loss.detach()

        closure()
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step(torch.enable_grad()(closure)) if needs_closure else optimizer.step()
            schedule.step()


def test_all_of_torch_is_covered():
    names = {name for name in torch.optim.__all__ if name[0].isupper()}
    assert names == {*STOCK, "Muon", "SparseAdam", "Optimizer"}


@pytest.mark.parametrize("name", ALL)
def test_an_optimizer_takes_the_steps_of_an_ordinary_loop(name):
    # LBFGS would magnify the rounding by which micro-batches differ.
    job = job_with(name, "protocol.optimizer.max_iter=2" if name == "LBFGS" else "")
    stack, slot = started(job)
    model, arguments = initial_model(job, 3), ALL[name] | job.protocol.optimizer.arguments
    parameters = list(model.parameters())
    if "weight_decay" in arguments and name != "OwnRates":
        parameters = groups(parameters)
    optimizer = job.protocol.optimizer.definition(parameters, lr=RATE, **arguments)
    getattr(optimizer, "train", list)()
    ordinary_loop(model, [optimizer], advance(stack, UPDATES), name in NEED_CLOSURE)
    getattr(optimizer, "eval", list)()
    trained = stack.model_of(slot).state_dict()
    torch.testing.assert_close(trained, model.state_dict(), rtol=1e-4, atol=1e-5)
    assert not torch.equal(model.layers[0].weight, initial_model(job, 3).layers[0].weight)
    assert job.protocol.resumable == (name != "CountsOutsideItsState")


@pytest.mark.parametrize("name", ["Muon", "OwnMuon"])
def test_muon_takes_the_hidden_matrices_and_adamw_the_rest(name):
    job = job_with(name, "protocol.micro_batch=null", f"{GPT} model.num_layers=1")
    stack, slot = started(job)
    model = initial_model(job, 3)
    hidden = [p for p in model.blocks.parameters() if p.ndim == 2]
    rest = [p for p in model.parameters() if p not in set(hidden)]
    muon, adamw = (
        torch.optim.Muon(hidden, RATE, **DECAY),
        torch.optim.AdamW(groups(rest), RATE, **ADAM),
    )
    ordinary_loop(model, [muon, adamw], advance(stack, 2))
    # Muon orthogonalizes in bfloat16; the wrong optimizer would be off by about the rate.
    trained = stack.model_of(slot).state_dict()
    torch.testing.assert_close(trained, model.state_dict(), rtol=0, atol=RATE / 20)


@pytest.mark.parametrize(
    ("model", "left_to_adamw"),
    [
        (MLP, ["layers.2.weight"]),
        (GPT, ["embedding.weight", "head.weight", "positions"]),
        (
            f"{TRANSFORMER} model.positions=learned",
            ["embedding.weight", "head.weight", "positions"],
        ),
    ],
)
def test_the_hidden_matrices_of_the_built_in_models(model, left_to_adamw):
    job = job_for(model)
    matrices = {name for name, p in initial_model(job, 0).named_parameters() if p.ndim == 2}
    assert sorted(matrices - set(hidden_names(job))) == left_to_adamw


def test_hidden_matrices_are_told_by_their_use_and_not_by_name_or_class():
    names = ["table", "places", "queries", "bare", "scaled", "left_head", "right_head"]
    w = {name: torch.randn(4, 4, requires_grad=True) for name in names}
    layers = nn.ModuleList(
        [nn.GRU(4, 4), nn.LSTM(4, 4), nn.MultiheadAttention(4, 2), nn.Linear(4, 4)]
    )
    x = w["table"][torch.randint(4, (3, 4))] + w["places"] + layers[3](w["queries"])
    x = layers[1](layers[0](x)[0])[0]
    x = torch.einsum("btw,wv->btv", layers[2](x, x, x)[0], w["bare"]).relu() @ (w["scaled"] / 2)
    logits = torch.cat([x @ w["left_head"], F.linear(x, w["right_head"]), x @ w["table"].T])
    in_layers = {p for p in layers.parameters() if p.ndim == 2}
    assert hidden_matrices(logits) == {w["bare"], w["scaled"], *in_layers}


@pytest.mark.parametrize(
    ("name", "more", "shown"),
    [
        ("AdamW", "", (0.9, 0.95, 1e-4, 0.5)),
        ("Adam", "protocol.optimizer.betas=[0.5,0.6] protocol.optimizer.eps=1", (0.5, 0.6, 1, 0.5)),
        ("SGD", "protocol.optimizer.weight_decay=2", (None, None, None, 2)),
        ("Adagrad", "", (None, None, 1e-10, 0.5)),
        ("Adafactor", "", (None, None, None, 0.5)),
        ("Rprop", "", (None, None, None, None)),
        ("Muon", "", (0.9, 0.95, 1e-4, 0.5)),
        ("PassesOn", "", (0.9, 0.95, 1e-4, 0.5)),
        ("FixesBetas", "", (0.5, 0.6, 1e-4, 0.5)),
        ("Swallows", "", (0.9, 0.999, 1e-8, 0.25)),
        ("Signed", "", (0.9, 0.95, None, None)),
        ("ThreeBetas", "", (0.7, 0.8, 1e-8, 0)),
    ],
)
def test_the_settings_shown_are_those_used(name, more, shown):
    settings = job_with(name, more).manifest.settings
    keys = ("beta1", "beta2", "eps", "weight_decay")
    assert tuple(settings[f"protocol.{key}"] for key in keys) == shown


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        ("", "a9d7697521dfa42dc1a9"),
        ("protocol.optimizer=torch.optim.AdamW", "093fca54e65514116898"),
        ("protocol.optimizer=torch.optim.LBFGS", "e747a8a4c81a5282fb43"),
        ("protocol.optimizer={_target_:torch.optim.SGD,momentum:0.9}", "2dbb6e7711fee3bbd19b"),
        ("protocol.optimizer={_target_:torch.optim.Adam,betas:[0.5,0.6]}", "e9a1d08df0dae4214ce0"),
    ],
)
def test_trials_that_were_right_keep_their_released_names(overrides, name):
    assert TrialSpec(job_for(overrides).manifest.recipe, 8, 0).name == name


@pytest.mark.parametrize("name", ["Adam", "LBFGS", "Muon", "Averaging", "DecaysItsRate"])
@pytest.mark.parametrize("evaluated", [False, True])
def test_a_snapshot_resumes_exactly(name, evaluated):
    job = job_with(name, "protocol.optimizer.max_iter=2" if name == "LBFGS" else "")
    (first, slot), (second, resumed) = started(job), started(job)
    advance(first, 2)
    if evaluated:
        first.score(slot, slot.tokens)
    second.restore(resumed, copy.deepcopy(first.snapshot(slot)))
    resumed.updates = slot.updates
    advance(first, 2), advance(second, 2)
    assert first.score(slot, slot.tokens).loss == second.score(resumed, resumed.tokens).loss


@pytest.mark.parametrize("name", ["Averaging", "Muon", "CountsOutsideItsState"])
def test_an_interrupted_trial_gives_the_same_curve(name, tmp_path):
    overrides = (
        f"{MLP} study=crossing size=8 protocol.max_updates=8 protocol.eval_every=4 "
        f"protocol.batch_size=8 protocol.warmup_updates=0 protocol.optimizer={target(name)}"
    )
    (whole,) = train(overrides, tmp_path / "whole")
    assert whole.curve["loss"][1] < whole.curve["loss"][0]
    assert not train(overrides, tmp_path, lambda study: False)
    assert train(overrides, tmp_path)[0].curve == whole.curve


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("SparseAdam", "", "taking a step failed.*dense gradients"),
        ("SGD", "protocol.optimizer.momentun=0.9", "taking a step failed.*momentun"),
        ("SGD", "protocol.optimizer.lr=1", "set protocol.lr"),
        ("Muon", "model.num_layers=0", "no hidden matrix"),
    ],
)
def test_an_optimizer_that_cannot_train_is_refused_at_once(name, more, message):
    with pytest.raises(SettingError, match=message):
        job_with(name, more)
