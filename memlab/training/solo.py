"""A stack of one, for a stock optimizer or a model that cannot share a weight matrix."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from memlab.job import Job
from memlab.models.layers import Dropout
from memlab.protocol import Protocol
from memlab.results.trial import TrialSpec
from memlab.training.data import Batch, Segment, Slot
from memlab.training.gradients import batch_loss, micro_batches
from memlab.training.stack import Stack, initial_model


class SoloStack(Stack):
    """Each trial gets a new model and optimizer, and each update a newly seeded generator."""

    def allocate(self) -> None:
        self.models = []

    def admit(self, spec: TrialSpec) -> Slot:
        slot = self.data.make_slot(spec)
        self.models = [initial_model(self.job, spec.seed).to(self.data.device)]
        self.steppers = make_optimizers(self.models[0], self.job.protocol_for(spec))
        self.data.slots.append(slot)
        return slot

    def retire(self, slot: Slot) -> None:
        self.data.slots.remove(slot)

    def snapshot(self, slot: Slot) -> dict[str, Any]:
        optimizers = [optimizer.state_dict() for optimizer in self.steppers]
        return {"model": self.models[0].state_dict(), "optimizers": optimizers}

    def restore(self, slot: Slot, saved: dict[str, Any]) -> None:
        self.models[0].load_state_dict(saved["model"])
        for optimizer, state in zip(self.steppers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)

    def run(self, segment: Segment) -> None:
        for batch, update, lr in zip(segment, segment.numbers.flat, segment.lr.flat, strict=True):
            self.update(batch, int(update), float(lr))

    def update(self, batch: Batch, update: int, lr: float) -> None:
        (slot,), (model,), protocol = self.data.slots, self.models, self.job.protocol

        def backward() -> Tensor:
            model.zero_grad()
            losses = []
            for part in micro_batches(self.job, batch.counts[0]):
                examples = batch.tokens[0, part], batch.shares[0, part]
                loss = batch_loss(self.job, model, *examples, Dropout(batch.keys[0], part.start))
                loss.backward()
                losses.append(loss.detach())
            if protocol.clip:
                nn.utils.clip_grad_norm_(model.parameters(), protocol.clip)
            return torch.stack(losses).sum()

        with self._seeded(slot.dropout_seed + update):
            for optimizer in self.steppers:
                for group in optimizer.param_groups:
                    group["lr"] = lr
                optimizer.step(backward if optimizer is self.steppers[0] else None)  # type: ignore[arg-type]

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


def make_optimizers(model: nn.Module, protocol: Protocol) -> list[torch.optim.Optimizer]:
    """One, unless it is Muon: that takes matrices alone, and leaves the rest to AdamW."""
    code = protocol.optimizer
    kind, arguments = (code.found, code.arguments) if code else (torch.optim.AdamW, {})
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    shares = [(kind, trained, arguments)]
    if kind is torch.optim.Muon:
        shares = [
            (kind, [p for p in trained if p.ndim == 2], arguments),
            (torch.optim.AdamW, [p for p in trained if p.ndim != 2], {}),
        ]
    return [_optimizer(protocol, *share) for share in shares if share[1]]


def _optimizer(
    protocol: Protocol, kind: Any, parameters: list[Any], arguments: dict[str, Any]
) -> torch.optim.Optimizer:
    accepted = inspect.signature(kind).parameters
    usual: dict[str, Any] = {"lr": protocol.lr}
    if "betas" in accepted:
        usual |= {"betas": (protocol.beta1, protocol.beta2), "eps": protocol.eps}
    if "weight_decay" in accepted:
        usual["weight_decay"] = protocol.weight_decay
        groups: list[dict[str, Any]] = [
            {"params": [p for p in parameters if p.ndim >= 2]},
            {"params": [p for p in parameters if p.ndim < 2], "weight_decay": 0.0},
        ]
        parameters = [group for group in groups if group["params"]]
    return kind(parameters, **usual | arguments)


def check_optimizer(job: Job) -> None:
    """One step on a stand-in, so that a wrong argument is refused before any training."""
    assert job.protocol.optimizer
    with job.protocol.optimizer.blamed("taking a step"), torch.random.fork_rng(devices=[]):
        model, losses = nn.Linear(2, 2), []

        def backward() -> Any:
            losses.append(model(torch.ones(2)).square().sum())
            losses[-1].backward()
            return losses[-1]

        make_optimizers(model, job.protocol_for(job.any_spec()))[0].step(backward)
        if not losses:  # it would leave every trial untrained, without a word
            raise TypeError("step(closure) must call closure(), which computes the gradients")
