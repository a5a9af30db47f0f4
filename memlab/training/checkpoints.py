"""Saves a live trial's state or its weights, and takes a trial up again from what was saved."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from memlab.store.checks import check_archive
from memlab.store.files import FORMAT, known_format, write_atomically
from memlab.training.data import Slot
from memlab.training.stack import Stack

# What a checkpoint takes from a slot. Batches and dropout masks follow from the count of updates.
CHECKPOINTED = ("updates", "next_evaluation", "seconds", "curve")


def save_checkpoint(stack: Stack, slot: Slot, metrics: dict[str, Any], last: bool = False) -> None:
    """Saves all that is needed to carry on with a live trial.

    Args:
        stack: The stack that trains it.
        slot: The trial.
        metrics: The record of the metrics that it has taken, as in `Trial.metrics`.
        last: Whether it has used up its budget, and is kept for a larger one to carry on from.
    """
    store, name = stack.job.store, slot.spec.name
    record = {"format": FORMAT, "metrics": metrics, **stack.snapshot(slot)}
    record |= {field: getattr(slot, field) for field in CHECKPOINTED}
    _save(store.state_path(name) if last else store.checkpoint_path(name), record)


def restore_checkpoint(stack: Stack, slot: Slot) -> dict[str, Any]:
    """Takes a trial up from its checkpoint, or from its end under a smaller budget, if it has one.

    Returns:
        The record of the metrics that it has taken, which is empty if the trial starts anew.
    """
    job = stack.job
    saved = _usable_checkpoint(stack, slot)
    if not saved:
        return {}
    stack.restore(slot, saved)
    for field in CHECKPOINTED:
        setattr(slot, field, saved[field])
    slot.next_evaluation = min(job.next_evaluation(slot.spec, slot.updates), slot.budget)

    last_scored = slot.curve["updates"][-1] if slot.curve else 0
    if last_scored and last_scored != job.next_evaluation(slot.spec, last_scored - 1):
        # It was scored there only because its smaller budget ended.
        slot.curve = {measure: values[:-1] for measure, values in slot.curve.items()}
    wanted = {metric.name for metric in job.metrics}
    for name in saved["metrics"].keys() - wanted:  # it would be left with half a curve
        for column in saved["metrics"].pop(name)["columns"]:
            del slot.curve[column]
    return dict(saved["metrics"])


def _usable_checkpoint(stack: Stack, slot: Slot) -> dict[str, Any] | None:
    """Reads the state that a trial can carry on from; None if there is none.

    One that lacks a metric or kept weights which are now wanted is passed over.
    """
    job = stack.job
    if not job.protocol.resumable:
        return None

    def parse(content: bytes, path: Path) -> dict[str, Any]:
        record = load_tensors(content)
        known_format(record, path)
        needed = {name: record[name] for name in (*stack.snapshot(slot), *CHECKPOINTED)}
        return needed | {"metrics": record.get("metrics", {})}

    paths = [job.store.checkpoint_path(slot.spec.name)]
    paths += [job.store.state_path(spec.name) for spec in job.beginnings(slot.spec)]
    saved = next(filter(None, (job.store.read(path, parse) for path in paths)), None)
    if not saved or saved["updates"] >= slot.budget or not stack.can_restore(saved):
        return None
    curve = saved["curve"]
    if curve and not job.has_all_wanted(slot.spec, curve, saved["metrics"], job.store):
        return None
    return saved


def save_weights(stack: Stack, slot: Slot, updates: int | None = None) -> None:
    """Saves a trial's weights, as its final ones or as those after `updates`."""
    job = stack.job
    path = job.store.weights_path(slot.spec.name, updates)
    # The export comes first, since the other file says that the weights are kept.
    job.model.export(stack.model_of(slot), job.store, path)
    # They are copied, because saving a view would save every trial in the stack.
    weights = stack.saved_weights(slot)
    _save(path, {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()})


def load_tensors(content: bytes) -> Any:
    """Reads a checkpoint or a file of weights onto the CPU, without running any code in it.

    Raises:
        ValueError: If it is damaged. A lack of memory is not taken for damage.
    """
    check_archive(content)
    try:
        return torch.load(io.BytesIO(content), "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        # PyTorch's reader of archives looks at fields that Python's does not.
        if isinstance(error, RuntimeError) and "PytorchStreamReader" not in str(error):
            raise
        raise ValueError(error) from error


def _save(path: Path, record: dict[str, Any]) -> None:
    """Writes tensors and plain data with `torch.save`, whole or not at all."""
    buffer = io.BytesIO()
    torch.save(record, buffer)
    write_atomically(path, buffer.getvalue())
