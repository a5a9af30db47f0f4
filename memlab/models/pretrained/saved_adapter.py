"""Reads an adapter that peft or memlab has saved, as `model.source`."""

import json
import math
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from memlab.models.pretrained.hub import ADAPTER, GENERATION, Source, open_source
from memlab.store.trial import digest

WEIGHTS, TEMPLATE = "adapter_model.safetensors", "chat_template.jinja"
TOKENIZER = "tokenizer_config.json"
MATRIX = re.compile(r"base_model\.model\.(.+)\.lora_[AB]\.weight")
# With any of these, the same matrices would compute something else.
VARIANTS = (
    "use_dora", "rank_pattern", "alpha_pattern", "layer_replication", "target_parameters",
    "alora_invocation_tokens", "use_qalora", "arrow_config",
)  # fmt: skip
BASE_UNCHANGED = (True, False, "gaussian", "eva", "orthogonal")  # of `init_lora_weights`


@lru_cache(maxsize=4)
def saved_adapter(files: Source) -> "SavedAdapter | None":
    """The adapter in these files, read once; None if they are a model's."""
    return SavedAdapter(files) if files.is_adapter else None


@dataclass(eq=False)
class SavedAdapter:
    """A plain LoRA adapter's files, and the model that it adapts."""

    files: Source

    @cached_property
    def config(self) -> dict[str, Any]:
        with self.files.blamed(f"reading its {ADAPTER}"):
            config = dict(json.loads((self.files.folder / ADAPTER).read_bytes()))
        odd = [key for key in VARIANTS if config.get(key)]
        odd += ["peft_type"] * (config.get("peft_type") != "LORA")
        odd += ["init_lora_weights"] * (config.get("init_lora_weights", True) not in BASE_UNCHANGED)
        if odd:
            raise self._not_plain(f"{odd[0]}={config.get(odd[0])}")
        return config

    @cached_property
    def base(self) -> Source:
        if not (name := self.config.get("base_model_name_or_path")):
            raise self.files.refusal(f"its {ADAPTER} has no base_model_name_or_path")
        return open_source(name, f"{self.files.name}, an adapter for {name}")

    @cached_property
    def matrices(self) -> dict[str, Any]:
        """Its weights, under the names that they have in a model of peft's."""
        from safetensors.torch import load_file

        with self.files.blamed("loading its weights"):
            stored = load_file(self._weights)
        for name in (name for name in stored if not MATRIX.fullmatch(name)):
            raise self._not_plain(name)
        return {name.removesuffix("weight") + "default.weight": m for name, m in stored.items()}

    @cached_property
    def lora(self) -> dict[str, Any]:
        """The `model.lora` settings that give an adapter of its shape."""
        names = (name.removeprefix("base_model.model.") for name in self.matrices)
        modules = sorted({name.rpartition(".lora_")[0] for name in names})
        rank, alpha = self.config.get("r", 8), self.config.get("lora_alpha", 8)
        scale = math.sqrt(rank) if self.config.get("use_rslora") else 1
        return {"rank": rank, "alpha": alpha * scale, "modules": modules}

    @cached_property
    def tokenizer(self) -> Any:
        """The one that was saved with it, or else its model's, with any template of its own."""
        own = (self.files.folder / TOKENIZER).is_file()
        tokenizer = (self.files if own else self.base).read_tokenizer(self.base.config)
        if (template := self.files.folder / TEMPLATE).is_file():
            tokenizer.chat_template = template.read_text("utf-8")
        return tokenizer

    @property
    def is_for_plain_text(self) -> bool:
        """Whether memlab saved it without a template, which it leaves only after a chat."""
        present = [(self.files.folder / f).is_file() for f in (GENERATION, TOKENIZER, TEMPLATE)]
        return present == [True, False, False]

    @cached_property
    def content(self) -> str:
        """A hash of it and its model, wherever they are kept."""
        return digest([self.base.content, self.lora, self.files.hashes([self._weights])])

    def load_into(self, model: Any) -> None:
        """Gives its weights to a model that has a new adapter of the same shape."""
        for name in sorted({n for n in model.state_dict() if ".lora_" in n} ^ {*self.matrices}):
            raise self.files.refusal(f"it does not fit {self.base.name}, at {name}")
        with self.files.blamed("loading its weights"):
            model.load_state_dict(self.matrices, strict=False)

    @cached_property
    def _weights(self) -> Path:
        if not (path := self.files.fetched(WEIGHTS) / WEIGHTS).is_file():
            raise self.files.refusal(f"it has no {WEIGHTS}, and memlab reads only safetensors")
        return path

    def _not_plain(self, what: str) -> Exception:
        return self.files.refusal(
            f"it has {what}, and memlab reads only plain LoRA; "
            "merge it with peft's merge_and_unload, and give the model that results"
        )
