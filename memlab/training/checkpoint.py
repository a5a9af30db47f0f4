"""A live trial's state on disk. Batches and masks follow from the update count, so this is all."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from memlab.store.checks import check_archive
from memlab.store.files import FORMAT, known_format, shorter_specs, write_atomically
from memlab.training.data import Slot
from memlab.training.stack import Stack

PROGRESS = ("updates", "next_evaluation", "seconds", "curve")


def save_checkpoint(stack: Stack, slot: Slot, metrics: dict[str, Any], last: bool = False) -> None:
    """Saves a live trial with the record of its metrics; if `last`, for a larger budget to use."""
    store = stack.job.store
    record = {"format": FORMAT, "metrics": metrics, **stack.snapshot(slot)}
    record |= {name: getattr(slot, name) for name in PROGRESS}
    _save((store.state_path if last else store.checkpoint_path)(slot.spec.name), record)


def restore_checkpoint(stack: Stack, slot: Slot) -> dict[str, Any]:
    """Takes a trial up from its checkpoint or a shorter trial's end; returns its record of metrics.

    A checkpoint that lacks a wanted metric or kept weights is passed over: the trial starts anew.
    """
    job = stack.job
    if not job.protocol.resumable:
        return {}

    def parse(content: bytes, path: Path) -> dict[str, Any]:
        record = _load(content)
        known_format(record, path)
        wanted = {name: record[name] for name in (*stack.snapshot(slot), *PROGRESS)}
        return wanted | {"metrics": record.get("metrics", {})}

    paths = [job.store.checkpoint_path(slot.spec.name)]
    paths += [job.store.state_path(spec.name) for spec in shorter_specs(job.store, slot.spec)]
    saved = next(filter(None, (job.store.read(path, parse) for path in paths)), None)
    if not saved or saved["updates"] >= slot.budget:
        return {}
    measured = bool(saved["curve"])
    if measured and not job.has_all_wanted(slot.spec, saved["curve"], saved["metrics"], job.store):
        return {}
    stack.restore(slot, saved)
    for name in PROGRESS:
        setattr(slot, name, saved[name])
    interval = job.protocol.interval(slot.spec.size)
    slot.next_evaluation = min((slot.updates // interval + 1) * interval, slot.budget)
    if measured and slot.curve["updates"][-1] % interval:  # scored only because its budget ended
        slot.curve = {measure: values[:-1] for measure, values in slot.curve.items()}
    wanted = {metric.name for metric in job.metrics}
    for name in saved["metrics"].keys() - wanted:  # it would be left with half a curve
        for column in saved["metrics"].pop(name)["columns"]:
            del slot.curve[column]
    return dict(saved["metrics"])


def save_weights(stack: Stack, slot: Slot, updates: int | None = None) -> None:
    """Saves a trial's `state_dict`, as its final one or as the one after `updates`."""
    # Copies, because saving a view would save every trial in the stack.
    weights = {k: v.to("cpu", copy=True) for k, v in stack.model_of(slot).state_dict().items()}
    _save(stack.job.store.weights_path(slot.spec.name, updates), weights)


def _save(path: Path, record: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save(record, buffer)
    write_atomically(path, buffer.getvalue())


def _load(content: bytes) -> Any:
    """Raises ValueError if the file is at fault, which it is not when memory runs out."""
    check_archive(content)
    try:
        return torch.load(io.BytesIO(content), "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        # PyTorch's reader of archives looks at fields that Python's does not.
        if isinstance(error, RuntimeError) and "PytorchStreamReader" not in str(error):
            raise
        raise ValueError(error) from error
