"""Builds a stored trial's model again, with its weights."""

import io
from typing import Any

import torch
from torch import nn

from memlab.answers.tables import Tables
from memlab.errors import StoreError
from memlab.models.specs import ModelSpec
from memlab.store.files import Store
from memlab.tasks.base import Shape
from memlab.tasks.text import TextShape
from memlab.training.components import make_component, make_task, stored_config
from memlab.training.weights import plain_model


def stored_model(results: Tables, wanted: Any, updates: int | None) -> nn.Module:
    """See `Results.model`. A user's own model is imported here, and must be as it was trained."""
    (manifest, trial), store = results.find_trial(wanted), Store(results.folder)
    name = trial.spec.name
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
