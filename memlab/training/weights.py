"""A trial's model apart from its stack: built from a seed, saved, and loaded again.

Frozen weights are left out of what is saved, since building the model gives them again. A checksum
takes their place, so that a model whose frozen weights have changed is never taken for the same.
"""

import io
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from memlab.errors import StoreError
from memlab.models.layers import Dropout
from memlab.models.probes import checksum
from memlab.models.specs import ModelSpec
from memlab.store.files import Store
from memlab.store.trial import Manifest, Trial
from memlab.tasks.base import Shape
from memlab.tasks.randomness import stream
from memlab.training.components import make_component, make_task, stored_config

FROZEN_CHECKSUM = "memlab.frozen_checksum"  # its key among the saved weights


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Runs the block with PyTorch's generators seeded, and puts them back afterwards."""
    gpus = [device.index or 0] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        # The CPU's generator reads only the low 32 bits, which are random in memlab's seeds too.
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield


def untrained_model(spec: ModelSpec, shape: Shape, seed: int) -> nn.Module:
    """Builds the model that a trial starts from, on the CPU so that every device gets the same."""
    with _seeded_for_weights(seed):
        return spec.build(shape)


def _seeded_for_weights(seed: int) -> AbstractContextManager[None]:
    """Seeds PyTorch, within a block, for drawing the first weights of a trial with this seed."""
    return seeded(int(stream(seed, "weights").integers(2**63)), torch.device("cpu"))


def frozen_checksum(model: nn.Module) -> int:
    """Returns a checksum of the parameters that are not trained; 0 if there are none."""
    summed_once = getattr(model, "base_checksum", None)  # a pretrained base is large and constant
    return checksum(_frozen(model).values()) if summed_once is None else summed_once


def weights_to_save(model: nn.Module, built_with: int) -> dict[str, Tensor]:
    """Returns the `state_dict`, less the frozen weights if their checksum is still `built_with`.

    A model may change them itself, as a moving average does, and then they have to be saved.
    """
    state = model.state_dict()
    frozen = _frozen(model)
    if frozen and frozen_checksum(model) == built_with:
        for name in frozen:
            state.pop(name, None)
        state[FROZEN_CHECKSUM] = torch.tensor(built_with)
    return state


def same_frozen_weights(model: nn.Module, saved: Mapping[str, Tensor]) -> bool:
    """Returns whether the model has the frozen weights that were left out of `saved`, if any."""
    return FROZEN_CHECKSUM not in saved or int(saved[FROZEN_CHECKSUM]) == frozen_checksum(model)


def load_weights(model: nn.Module, saved: Mapping[str, Tensor]) -> None:
    """Loads what `weights_to_save` gave into a model that was built from the same seed."""
    if not same_frozen_weights(model, saved):
        raise StoreError("this model's frozen weights differ from those that it was trained with")
    if FROZEN_CHECKSUM in saved:
        state = model.state_dict()
        kept = {name: state[name] for name in _frozen(model) if name in state}
        saved = kept | {name: value for name, value in saved.items() if name != FROZEN_CHECKSUM}
    model.load_state_dict(saved)


def plain_model(
    spec: ModelSpec, shape: Shape, weights: Mapping[str, Tensor], seed: int, may_share: bool = False
) -> nn.Module:
    """Builds a model with a trial's weights, in evaluation mode, for `model(inputs, targets)`.

    `seed` is the trial's, from which any frozen weights are built again. If it `may_share`, they
    are instead the very tensors of `weights`, a live model's, so that no device holds them twice.
    """
    with _seeded_for_weights(seed):
        model = spec.build(shape) if may_share else spec.build_unshared(shape)
    if may_share:
        shared = {name: weights[name] for name in _frozen(model) if name in weights}
        model.load_state_dict(shared, strict=False, assign=True)
    load_weights(model, weights)
    model.register_forward_pre_hook(_without_dropout, with_kwargs=True)
    for layer in model.modules():
        if isinstance(layer, nn.RNNBase):  # cuDNN refuses their gradients in evaluation mode
            layer.register_forward_pre_hook(_switch_cudnn_off)
            layer.register_forward_hook(_switch_cudnn_back, always_call=True)
    return model.eval()


def stored_spec(manifest: Manifest) -> ModelSpec:
    """Returns the settings of a stored job's model. A user's own model is imported here."""
    return make_component(ModelSpec, "model", stored_config(manifest, "model"))


def stored_model(store: Store, manifest: Manifest, trial: Trial, updates: int | None) -> nn.Module:
    """Builds a stored trial's model again, with its final weights or those kept after `updates`.

    A user's own model is imported here, and must be as it was trained.
    """
    name = trial.spec.name
    final = updates in (None, trial.last("updates"))
    if not (weights := store.weights(name, None if final else updates)):
        kept = [u for u in trial.curve["updates"] if store.weights_path(name, u).exists()]
        missing = "final weights" if final else f"weights at update {updates}"
        if kept:
            missing += f", only at {kept}"
        setting = "save_weights=true" if final else "save_weights=crossings"
        raise StoreError(f"trial {name} has no {missing}; its sweep keeps them with {setting}")
    spec = stored_spec(manifest)
    if manifest.shape:
        shape = spec.shape_type(**manifest.shape)
    else:  # a job's file of format 1 does not hold it
        shape = make_task(stored_config(manifest, "task")).shape
    spec = spec.resolve(shape)
    if change := spec.change_since(trial.spec.recipe["model"]):
        raise StoreError(f"trial {name}: {change} since it was trained")
    saved = torch.load(io.BytesIO(weights), "cpu", weights_only=True)
    return plain_model(spec, shape, saved, trial.spec.seed)


def _frozen(model: nn.Module) -> dict[str, nn.Parameter]:
    """Returns the parameters that are not trained, under each of their names."""
    named = model.named_parameters(remove_duplicate=False)
    return {name: parameter for name, parameter in named if not parameter.requires_grad}


def _without_dropout(_: nn.Module, given: tuple, named: dict[str, Any]) -> tuple[tuple, dict]:
    """Supplies the third argument that every model takes."""
    if len(given) == 3 or "dropout" in named:
        return given, named
    if len(given) == 2:
        return (*given, Dropout()), named
    return given, named | {"dropout": Dropout()}


def _switch_cudnn_off(layer: Any, *_: Any) -> None:
    """Switches cuDNN off before a layer runs, and notes on the layer how it was."""
    layer.cudnn_was_enabled = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = False


def _switch_cudnn_back(layer: Any, *_: Any) -> None:
    """Puts cuDNN back as it was before the layer ran."""
    torch.backends.cudnn.enabled = layer.cudnn_was_enabled
