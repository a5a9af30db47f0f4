"""Trains one trial at a time: for `protocol.optimizer`, or a model that cannot be stacked."""

import logging
import re
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from memlab.errors import SettingError
from memlab.models.layers import Dropout
from memlab.models.pretrained import PretrainedSpec
from memlab.models.probes import random_examples
from memlab.store.trial import TrialSpec
from memlab.tasks.text import TextTask
from memlab.training.data import Batch, Segment, Slot
from memlab.training.job import Job
from memlab.training.optimizers import Stepper, Usage
from memlab.training.protocol import Protocol
from memlab.training.stack import Stack, initial_model
from memlab.training.update import batch_loss, micro_batches
from memlab.training.weights import (
    frozen_checksum,
    load_weights,
    same_frozen_weights,
    seeded,
    weights_to_save,
)

if TYPE_CHECKING:  # it needs the hf extra
    from memlab.models.pretrained.rehearsal import PublishedTexts

log = logging.getLogger("memlab")
# Names of autograd's nodes.
PRODUCT = re.compile(r"(mm|mv|linear|rnnlayer)backward", re.IGNORECASE)
LOOKUP_OR_SUM = re.compile(r"(Embedding|EmbeddingBag|Index|IndexSelect|Gather|Add)Backward")


class SoloStack(Stack):
    """A stack of one plain model with its own optimizer, both built anew for each trial.

    Each update seeds PyTorch's generator, so that a resumed trial draws the same numbers.
    """

    @property
    def code_path(self) -> str:
        """The code that makes its updates: plain PyTorch."""
        return "eager"

    def allocate(self) -> None:
        """Drops all that belongs to the last trial. Memory is taken when the next is admitted."""
        self.models = []
        self.steppers: list[Stepper] = []
        self.all_weights: list[nn.Parameter] = []  # a large model is slow to walk at each update
        self._published_texts: PublishedTexts | None = None

    def admit(self, spec: TrialSpec) -> Slot:
        """Builds a trial's model and optimizer, and returns its slot."""
        slot = self.data.make_slot(spec)
        SoloStack.allocate(self)
        model = initial_model(self.job, spec.seed)
        self.frozen_checksum = frozen_checksum(model)
        self.models = [model.to(self.data.device)]
        self.all_weights = list(model.parameters())
        self.job.model.prepare(model, slot.drawn_from)
        self._build_optimizer(slot)
        self.data.slots.append(slot)
        return slot

    def start_from(self, slot: Slot, weights: dict[str, Tensor]) -> None:
        """Gives a trial that was just admitted the `saved_weights` of another."""
        load_weights(self.models[0], weights)
        self._build_optimizer(slot)  # it may keep a copy of the weights that it was built on

    def _build_optimizer(self, slot: Slot) -> None:
        """Gives the trial's model a new optimizer."""
        protocol = self.job.protocol_for(slot.spec)
        with seeded(slot.dropout_seed - 2, self.data.device):  # it may draw numbers as it is built
            self.steppers = make_steppers(self.job, self.models[0], protocol)

    def retire(self, slot: Slot) -> None:
        """Drops a trial."""
        self.data.slots.remove(slot)

    def snapshot(self, slot: Slot) -> dict[str, Any]:
        """Returns a trial's weights and optimizer state, for a checkpoint."""
        optimizers = [stepper.state_dict() for stepper in self.steppers]
        weights = weights_to_save(self.models[0], self.frozen_checksum)
        return {"model": weights, "optimizers": optimizers}

    def saved_weights(self, slot: Slot) -> dict[str, Tensor]:
        """Returns the weights from which `plain_model` gives a trial's model again."""
        return weights_to_save(self.model_of(slot), self.frozen_checksum)

    def can_restore(self, saved: dict[str, Any]) -> bool:
        """Returns whether a snapshot was taken with the frozen weights that are here now."""
        return same_frozen_weights(self.models[0], saved["model"])

    def restore(self, slot: Slot, saved: dict[str, Any]) -> None:
        """Takes a trial's weights and optimizer state from a snapshot."""
        for stepper, state in zip(self.steppers, saved["optimizers"], strict=True):
            stepper.load_state_dict(state)
        load_weights(self.models[0], saved["model"])

    def model_of(self, slot: Slot) -> nn.Module:
        """Returns the model, with the weights that a schedule-free optimizer evaluates."""
        with torch.inference_mode(False):
            self.steppers[0].switch("eval")
        return self.models[0]

    def run(self, segment: Segment) -> None:
        """Makes the segment's updates, one after another."""
        self.steppers[0].switch("train")
        for batch, update, lr in zip(segment, segment.numbers.flat, segment.lr.flat, strict=True):
            self.update(batch, int(update), float(lr))

    def update(self, batch: Batch, update: int, lr: float) -> None:
        """Makes one update on a batch. `update` counts those that came before it."""
        (slot,) = self.data.slots
        protocol = self.job.protocol

        def backward() -> Tensor:
            loss = self.find_gradients(batch)
            if protocol.rehearse:
                loss = loss + self.rehearse(update)
            if protocol.clip:
                nn.utils.clip_grad_norm_(self.all_weights, protocol.clip)
            return loss

        with seeded(slot.dropout_seed + update, self.data.device):
            for stepper in self.steppers:
                stepper.step(backward, lr)

    def find_gradients(self, batch: Batch) -> Tensor:
        """Sets each parameter's `grad`, and returns the loss."""
        for weight in self.all_weights:
            weight.grad = None
        losses = []
        for part in micro_batches(self.job.trained_at_once, batch.counts[0]):
            examples = batch.tokens[0, part], batch.token_weights[0, part]
            dropout = Dropout(batch.keys[0], part.start)
            loss = batch_loss(self.job, self.models[0], *examples, dropout)
            loss.backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    @property
    def published_texts(self) -> "PublishedTexts":
        """What the pretrained model in training rehearses, and is measured on for damage."""
        if self._published_texts is None:
            model, task = self.job.model, self.job.task
            assert isinstance(model, PretrainedSpec) and isinstance(task, TextTask)
            (slot,) = self.data.slots
            further = len(slot.drawn_from) - slot.spec.size
            taught = task.taught_texts(slot.spec.seed, slot.spec.size, further)
            self._published_texts = model.published_texts(self.models[0], task.encoder, taught)
        return self._published_texts

    def rehearse(self, update: int) -> Tensor:
        """Adds the gradients of an update's rehearsal to those of its batch; returns its loss."""
        protocol = self.job.protocol
        model: Any = self.models[0]
        is_bf16 = protocol.precision == "bf16"
        total = torch.zeros((), device=self.data.device)
        # A kind at a time, so that memory holds the activations of only one.
        for kind, texts in self.published_texts.rehearsed(update, protocol.rehearse).items():
            with torch.autocast(self.data.device.type, torch.bfloat16, is_bf16):
                loss = self.published_texts.rehearsal_loss(model, kind, texts)
            loss.backward()
            total += loss.detach()
        return total

    def log_probabilities(self, slot: Slot, tokens: Tensor) -> Tensor:
        """Scores some examples as `Stack` does, in evaluation mode and under a fixed seed."""
        self.models[0].eval()
        with seeded(slot.dropout_seed - 1, self.data.device):
            scores = super().log_probabilities(slot, tokens)
        self.models[0].train()
        return scores


def make_steppers(job: Job, model: nn.Module, protocol: Protocol) -> list[Stepper]:
    """Returns the model's optimizer; or two, Muon for hidden matrices and AdamW for the rest."""
    assert protocol.lr is not None
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    traits = protocol.examine_optimizer()
    fused = {"fused": True} if job.model.fused_adamw else {}
    adamw = Usage(torch.optim.AdamW, protocol.adamw_arguments | fused, spare_vectors=True)
    if not (traits and traits.is_muon):
        return [Stepper(traits.usage if traits else adamw, trained, protocol.lr)]
    hidden = {model.get_parameter(name) for name in hidden_names(job)}
    rest = [p for p in trained if p not in hidden]
    return [
        Stepper(traits.usage, [p for p in trained if p in hidden], protocol.lr),
        Stepper(replace(adamw, backward_first=False), rest, protocol.lr),
    ]


def hidden_names(job: Job) -> list[str]:
    """Names the matrices for Muon. They are found on the CPU, so every machine gets the same."""
    model = initial_model(job, 0)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        hidden = hidden_matrices(model(*random_examples(job.shape), Dropout()))
    return [name for name, parameter in model.named_parameters() if parameter in hidden]


def check_optimizer(job: Job) -> None:
    """Refuses, before any training, an optimizer that cannot train the job's model."""
    code = job.protocol.optimizer
    traits = job.protocol.examine_optimizer()
    if not (code and traits):
        return
    if traits.is_muon and not hidden_names(job):
        raise SettingError(
            f"{code.key}={code.target}: this model has no hidden matrix, so AdamW would train "
            "all of it; add a layer"
        )
    if not traits.resumable:
        _warn_once(code.target)


@cache
def _warn_once(optimizer: str) -> None:
    """Warns, once for each optimizer, that a trial cannot be resumed with it."""
    log.warning(
        "%s keeps state outside its state_dict, so an interrupted trial will start again", optimizer
    )


def hidden_matrices(logits: Tensor) -> set[Tensor]:
    """Finds the matrices that multiply activations on the way to `logits`, but not as the last.

    That leaves out the head, and embeddings and positions, which are looked up or added. It reads
    the autograd graph, so neither the names nor the classes of the layers matter.
    """
    inner: set[Tensor] = set()
    last: set[Tensor] = set()
    seen = set()
    pending: list[tuple[Any, bool]] = [(logits.grad_fn, False)]
    while pending:
        visit = pending.pop()
        node, before_head = visit
        if node is None or visit in seen:
            continue
        seen.add(visit)
        if product := bool(PRODUCT.search(node.name())):
            matrices = [m for m in map(_matrix, _operands(node)) if m is not None]
            # Of two, the first is the input: learned queries, say. A fused LSTM has two weights.
            weights = matrices if "Rnn" in node.name() else matrices[-1:]
            (inner if before_head else last).update(weights)
        pending += [(operand, before_head or product) for operand in _operands(node)]
    return inner - last


def _operands(node: Any) -> list[Any]:
    """Returns the nodes of the autograd graph that gave `node` its inputs."""
    return [operand for operand, _ in node.next_functions if operand is not None]


def _matrix(node: Any) -> Tensor | None:
    """Returns the matrix that `node` is a transposed, reshaped or rescaled form of, or None."""
    while not hasattr(node, "variable"):
        name = node.name()
        operands = _operands(node)
        if len(operands) != 1 or PRODUCT.search(name) or LOOKUP_OR_SUM.match(name):
            return None
        (node,) = operands
    return node.variable if node.variable.ndim == 2 else None
