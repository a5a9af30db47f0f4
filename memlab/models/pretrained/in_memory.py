"""Saves a `transformers` model that is already loaded, so that it is read as any folder is."""

import copy
import hashlib
import tempfile
from pathlib import Path
from typing import Any

import torch

from memlab.errors import SettingError, StoreError
from memlab.models.pretrained.hub import quiet


def save_loaded(folder: Path, model: Any, tokenizer: Any) -> dict[str, Any]:
    """Saves a causal language model under a hash of its content, unless it is there already.

    The model and the tokenizer are left as they are.

    Args:
        folder: Where to keep it. It gets a subfolder for each different model.
        model: A causal language model of `transformers`, on any device.
        tokenizer: Its tokenizer, with any chat template.

    Returns:
        The settings that choose the saved model: `model` and `model.source`.
    """
    _check(model, tokenizer)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch, quiet():
            draft = Path(scratch, "model")
            config = copy.deepcopy(model.config)
            config.save_pretrained(draft)
            model.generation_config.save_pretrained(draft)
            tokenizer.save_pretrained(draft)
            saved = folder / _content_hash(draft, model)
            if not saved.is_dir():
                stand_in = copy.copy(model)  # saving writes to the config
                stand_in.config = config
                stand_in.save_pretrained(draft)
                draft.rename(saved)
    except OSError as error:
        raise StoreError(f"out: cannot save the model in {folder}: {error}") from error
    return {"model": "pretrained", "model.source": str(saved.resolve())}


def _check(model: Any, tokenizer: Any) -> None:
    """Raises SettingError unless this is a whole causal language model, with a tokenizer."""
    kind = type(model).__name__
    if hasattr(model, "peft_config"):
        raise SettingError(
            f"model: this {kind} has an adapter; pass model.merge_and_unload(), or save the "
            "adapter with save_pretrained and give its folder as model.source"
        )
    with quiet() as transformers:
        is_causal = (
            isinstance(model, transformers.PreTrainedModel)
            and model.can_generate()
            and not model.config.is_encoder_decoder
        )
        has_tokenizer = isinstance(tokenizer, transformers.PreTrainedTokenizerBase)
    if not is_causal:
        raise SettingError(
            f"model: a {kind} is not a causal language model; load it with AutoModelForCausalLM"
        )
    if not has_tokenizer:
        raise SettingError(
            f"tokenizer: a {kind} needs one, as in tokenizer=AutoTokenizer.from_pretrained(NAME)"
        )
    if getattr(model.config, "quantization_config", None):
        raise SettingError("model: its weights are quantized; give the model they were made from")
    if any(weight.is_meta for weight in model.parameters()):
        raise SettingError(
            "model: some of its weights are offloaded; give its name as model.source"
        )


def _content_hash(small_files: Path, model: Any) -> str:
    """Returns a hash of the files in the folder `small_files`, and of the model's weights."""
    content = hashlib.sha256()
    for path in sorted(small_files.rglob("*.*")):
        content.update(path.name.encode() + path.read_bytes())
    for name, weight in model.state_dict().items():
        content.update(f"{name} {weight.dtype} {weight.shape}".encode())
        content.update(weight.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return content.hexdigest()[:20]
