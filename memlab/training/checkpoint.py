"""A live trial's state on disk. Batches and masks follow from the update count, so this is all."""

import io
from pathlib import Path
from typing import Any

import torch

from memlab.results.store import FORMAT, write_atomically
from memlab.training.data import Slot
from memlab.training.stack import Stack

PROGRESS = ("updates", "next_evaluation", "seconds", "curve")


def save_checkpoint(stack: Stack, slot: Slot) -> None:
    record = {"format": FORMAT, **stack.snapshot(slot)}
    record |= {name: getattr(slot, name) for name in PROGRESS}
    _save(stack.job.store.checkpoint_path(slot.spec.name), record)


def restore_checkpoint(stack: Stack, slot: Slot) -> None:
    store = stack.job.store
    saved = store.read(
        store.checkpoint_path(slot.spec.name),
        lambda record: {name: record[name] for name in (*stack.snapshot(slot), *PROGRESS)},
        lambda content: torch.load(io.BytesIO(content), "cpu", weights_only=True),
    )
    if saved:
        stack.restore(slot, saved)
        for name in PROGRESS:
            setattr(slot, name, saved[name])


def save_weights(stack: Stack, slot: Slot) -> None:
    # Copies, because saving a view would save every trial in the stack.
    weights = {k: v.to("cpu", copy=True) for k, v in stack.model_of(slot).state_dict().items()}
    _save(stack.job.store.weights_path(slot.spec.name), weights)


def _save(path: Path, record: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save(record, buffer)
    write_atomically(path, buffer.getvalue())
