"""Builds a stored trial's model again, with its weights."""

import io
from typing import Any

import torch
from torch import nn

from memlab.answers.tables import Tables
from memlab.errors import SettingError, StoreError
from memlab.models.specs import ModelSpec
from memlab.store.files import Store
from memlab.tasks.base import Shape
from memlab.tasks.text import TextShape
from memlab.training.components import make_component, make_task, stored_config
from memlab.training.weights import plain_model


def stored_model(results: Tables, wanted: Any, updates: int | None) -> nn.Module:
    """See `Results.model`. A user's own model is imported here, and must be as it was trained."""
    name = wanted if isinstance(wanted, str) else getattr(wanted, "trial", None)
    found = [
        (configuration.manifest, trial)
        for configuration in results.configurations.values()
        for trace in configuration.traces
        for trial in trace.every_trial
        if isinstance(name, str) and trial.spec.name == name
    ]
    if not found:
        raise SettingError("trial: give one row of `trials`, or the name in its `trial` column")
    (manifest, trial), store = found[0], Store(results.folder)
    final = updates in (None, trial.last("updates"))
    if not (weights := store.weights(trial.spec.name, None if final else updates)):
        kept = [
            u for u in trial.curve["updates"] if store.weights_path(trial.spec.name, u).exists()
        ]
        raise StoreError(
            f"trial {name} has no {'final weights' if final else f'weights at update {updates}'}"
            + (f", only at {kept}" if kept else "")
            + f"; its sweep keeps them with save_weights={'true' if final else 'crossings'}"
        )
    spec = make_component(ModelSpec, "model", stored_config(manifest, "model"))
    if manifest.shape:
        shape = (TextShape if spec.pretrained else Shape)(**manifest.shape)
    else:  # a job's file of format 1 does not hold it
        shape = make_task(stored_config(manifest, "task")).shape
    spec = spec.resolve(shape)
    if spec.identity() != trial.spec.recipe["model"]:
        changed = "files have" if spec.pretrained else "code has"
        raise StoreError(f"trial {name}: its model's {changed} changed since it was trained")
    saved = torch.load(io.BytesIO(weights), "cpu", weights_only=True)
    return plain_model(spec, shape, saved, trial.spec.seed)
