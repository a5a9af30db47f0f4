"""A stack of one, for a stock optimizer or a model that cannot share a weight matrix."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from memlab.errors import SettingError
from memlab.models.layers import Dropout
from memlab.models.probes import random_examples
from memlab.store.trial import TrialSpec
from memlab.training.data import Batch, Segment, Slot
from memlab.training.gradients import batch_loss, micro_batches
from memlab.training.job import Job
from memlab.training.optimizers.hidden import hidden_matrices
from memlab.training.optimizers.stepper import Stepper, Usage
from memlab.training.protocol import Protocol
from memlab.training.stack import Stack, initial_model

log = logging.getLogger("memlab")


class SoloStack(Stack):
    """Each trial gets a new model and optimizer, and each update a newly seeded generator."""

    def allocate(self) -> None:
        self.models = []

    def admit(self, spec: TrialSpec) -> Slot:
        slot = self.data.make_slot(spec)
        self.models = [initial_model(self.job, spec.seed).to(self.data.device)]
        with self._seeded(slot.dropout_seed - 2):  # an optimizer may draw numbers as it is built
            self.steppers = make_steppers(self.job, self.models[0], self.job.protocol_for(spec))
        self.data.slots.append(slot)
        return slot

    def retire(self, slot: Slot) -> None:
        self.data.slots.remove(slot)

    def snapshot(self, slot: Slot) -> dict[str, Any]:
        optimizers = [stepper.state_dict() for stepper in self.steppers]
        return {"model": self.models[0].state_dict(), "optimizers": optimizers}

    def restore(self, slot: Slot, saved: dict[str, Any]) -> None:
        for stepper, state in zip(self.steppers, saved["optimizers"], strict=True):
            stepper.load_state_dict(state)
        self.models[0].load_state_dict(saved["model"])

    def model_of(self, slot: Slot) -> nn.Module:
        """With the weights that the optimizer means to be evaluated."""
        with torch.inference_mode(False):
            self.steppers[0].switch("eval")
        return self.models[0]

    def run(self, segment: Segment) -> None:
        self.steppers[0].switch("train")
        for batch, update, lr in zip(segment, segment.numbers.flat, segment.lr.flat, strict=True):
            self.update(batch, int(update), float(lr))

    def update(self, batch: Batch, update: int, lr: float) -> None:
        (slot,), (model,), clip = self.data.slots, self.models, self.job.protocol.clip

        def backward() -> Tensor:
            loss = self.find_gradients(batch)
            if clip:
                nn.utils.clip_grad_norm_(model.parameters(), clip)
            return loss

        with self._seeded(slot.dropout_seed + update):
            for stepper in self.steppers:
                stepper.step(backward, lr)

    def find_gradients(self, batch: Batch) -> Tensor:
        """Sets each parameter's `grad`, and returns the loss."""
        (model,), losses = self.models, []
        model.zero_grad()
        for part in micro_batches(self.job, batch.counts[0]):
            examples = batch.tokens[0, part], batch.shares[0, part]
            loss = batch_loss(self.job, model, *examples, Dropout(batch.keys[0], part.start))
            loss.backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def log_odds(self, slot: Slot, tokens: Tensor) -> Tensor:
        self.models[0].eval()
        with self._seeded(slot.dropout_seed - 1):
            log_odds = super().log_odds(slot, tokens)
        self.models[0].train()
        return log_odds

    @contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        device = self.data.device
        gpus = [device.index or 0] if device.type == "cuda" else []
        with torch.random.fork_rng(devices=gpus):
            # The CPU's generator reads only the low 32 bits, which are random here too.
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.default_generators[gpu].manual_seed(seed)
            yield


def needs_solo(job: Job) -> bool:
    return bool(job.protocol.optimizer) or not job.model.can_stack(job.task.shape)


def make_steppers(job: Job, model: nn.Module, protocol: Protocol) -> list[Stepper]:
    """One, unless it is Muon: that takes the hidden matrices, and leaves the rest to AdamW."""
    assert protocol.lr is not None
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    findings = protocol.examine_optimizer()
    adamw = Usage(torch.optim.AdamW, protocol.adamw_arguments, spare_vectors=True)
    if not (findings and findings.is_muon):
        return [Stepper(findings.usage if findings else adamw, trained, protocol.lr)]
    hidden = {model.get_parameter(name) for name in hidden_names(job)}
    rest = [p for p in trained if p not in hidden]
    return [
        Stepper(findings.usage, [p for p in trained if p in hidden], protocol.lr),
        Stepper(replace(adamw, backward_first=False), rest, protocol.lr),
    ]


def hidden_names(job: Job) -> list[str]:
    """Traced in a model of its own on the CPU, so that every seed and machine gets the same."""
    model, shape = initial_model(job, 0), job.shape
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        hidden = hidden_matrices(model(*random_examples(shape), Dropout()))
    return [name for name, parameter in model.named_parameters() if parameter in hidden]


def check_optimizer(job: Job) -> None:
    """Refuses, before any training, an optimizer that cannot train the job's model."""
    code, findings = job.protocol.optimizer, job.protocol.examine_optimizer()
    if not (code and findings):
        return
    if findings.is_muon and not hidden_names(job):
        raise SettingError(
            f"{code.key}={code.target}: this model has no hidden matrix, so AdamW would train "
            "all of it; add a layer"
        )
    if not findings.resumable:
        _warn_once(code.target)


@cache
def _warn_once(optimizer: str) -> None:
    log.warning(
        "%s keeps state outside its state_dict, so an interrupted trial will start again", optimizer
    )
