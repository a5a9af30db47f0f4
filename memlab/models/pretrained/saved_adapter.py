"""Adapters on disk: reads one that peft or memlab has saved, and keeps memlab's own ones sound."""

import json
import math
import re
import zlib
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

from memlab.models.pretrained.hub import (
    ADAPTER,
    ADAPTER_WEIGHTS,
    GENERATION,
    TEMPLATE,
    TOKENIZER_FILES,
    Source,
    open_source,
)
from memlab.store.checks import require
from memlab.store.files import Store, write_atomically
from memlab.store.trial import digest

TOKENIZER = "tokenizer_config.json"
CHECKSUMS = "checksums.json"  # of the other files of an adapter that memlab saved
MATRIX = re.compile(r"base_model\.model\.(.+)\.lora_[AB]\.weight")
# Keys of peft's config that memlab follows, or that do not change what the matrices compute. Any
# other must be unset, so that a variant of LoRA which peft adds later is refused too.
UNDERSTOOD = {
    *("r", "lora_alpha", "use_rslora", "base_model_name_or_path", "revision", "peft_type"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("task_type", "peft_version", "auto_mapping", "inference_mode", "runtime_config"),
    *("lora_dropout", "fan_in_fan_out", "bias", "init_lora_weights", "eva_config"),
    *("megatron_core", "qalora_group_size"),
}
BASE_UNCHANGED = (True, False, "gaussian", "eva", "orthogonal")  # of `init_lora_weights`


def write_adapter(store: Store, folder: Path, files: dict[str, bytes]) -> None:
    """Writes an adapter's files into a folder of the store, and then their checksums."""
    for unfinished in folder.glob(".*.partial"):  # of a process that was killed here
        unfinished.unlink(missing_ok=True)
    for name, content in files.items():
        write_atomically(folder / name, content)
    store.write_record(folder / CHECKSUMS, {name: zlib.crc32(c) for name, c in files.items()})


def is_sound(store: Store, folder: Path) -> bool:
    """Returns whether a folder has all that `write_adapter` wrote. Damaged files are set aside."""

    def check(checksum: int, content: bytes, _: Path) -> bool:
        require(zlib.crc32(content) == checksum, "its checksum is wrong")
        return True

    checksums = store.record(folder / CHECKSUMS) or {}
    verdicts = [store.read(folder / name, partial(check, c)) for name, c in checksums.items()]
    return bool(verdicts) and all(verdicts)


@lru_cache(maxsize=4)
def saved_adapter(files: Source) -> "SavedAdapter | None":
    """Returns the adapter in these files, read once; None if they are a model's."""
    return SavedAdapter(files) if files.is_adapter else None


@dataclass(eq=False)
class SavedAdapter:
    """A plain LoRA adapter's files, and the model that it adapts.

    Whatever memlab would not compute as peft does is refused with a SettingError.
    """

    files: Source

    @cached_property
    def config(self) -> dict[str, Any]:
        """The content of its `adapter_config.json`."""
        with self.files.blamed(f"reading its {ADAPTER}"):
            config = dict(json.loads((self.files.folder / ADAPTER).read_bytes()))
        if config.get("peft_type") != "LORA":
            raise self._not_plain(f"peft_type={config.get('peft_type')}")
        if config.get("init_lora_weights", True) not in BASE_UNCHANGED:
            raise self._not_plain(f"init_lora_weights={config['init_lora_weights']}")
        for key, value in config.items():
            if value and key not in UNDERSTOOD:
                raise self._not_plain(f"{key}={value}")
        return config

    @cached_property
    def base(self) -> Source:
        """The files of the model that it adapts, at the revision that it names."""
        if not (name := self.config.get("base_model_name_or_path")):
            raise self.files.refusal(f"its {ADAPTER} has no base_model_name_or_path")
        shown = f"{self.files.name}, an adapter for {name}"
        return open_source(name, shown, self.config.get("revision"))

    @cached_property
    def matrices(self) -> dict[str, Any]:
        """Its weights, under the names that they have in a model of peft's."""
        from safetensors.torch import load_file

        with self.files.blamed("loading its weights"):
            stored = load_file(self._weights)
        for name in stored:
            if not MATRIX.fullmatch(name):
                raise self._not_plain(name)
        return {name.removesuffix("weight") + "default.weight": m for name, m in stored.items()}

    @cached_property
    def lora(self) -> dict[str, Any]:
        """The `model.lora` settings that give an adapter of its shape."""
        from peft import LoraConfig
        from peft.tuners.tuners_utils import check_target_module_exists

        names = (name.removeprefix("base_model.model.") for name in self.matrices)
        modules = sorted({name.rpartition(".lora_")[0] for name in names})
        with self.files.blamed(f"reading its {ADAPTER}"):
            config = LoraConfig.from_pretrained(self.files.folder)
            is_listed = config.target_modules not in (None, "all-linear")
            for module in modules:
                if is_listed and not check_target_module_exists(config, module):
                    raise self.files.refusal(f"its {ADAPTER} leaves out its weights for {module}")
        scale = math.sqrt(config.r) if config.use_rslora else 1
        return {"rank": config.r, "alpha": config.lora_alpha * scale, "modules": modules}

    @cached_property
    def tokenizer(self) -> Any:
        """The tokenizer that was saved with it, or else its model's, with any template it has."""
        owner = self.files if self._has(TOKENIZER) else self.base
        tokenizer = owner.read_tokenizer(self.base.config)
        if self._has(TEMPLATE):
            tokenizer.chat_template = (self.files.folder / TEMPLATE).read_text("utf-8")
        return tokenizer

    @cached_property
    def stop_tokens(self) -> tuple[int, ...]:
        """The tokens that end a reply: those that it or its model names, and its tokenizer's."""
        stops = self.base.stop_tokens
        if self._has(GENERATION):
            stops = self.files.listed_stop_tokens(len(self.tokenizer)) or stops
        end_of_text = self.tokenizer.eos_token_id
        if end_of_text not in (None, self.base.tokenizer.eos_token_id, *stops):
            return end_of_text, *stops
        return stops

    def tokenizer_files(self) -> dict[str, bytes]:
        """Returns the files of any tokenizer of its own, which an adapter made from it needs."""
        paths = {path for pattern in TOKENIZER_FILES for path in self.files.folder.glob(pattern)}
        return {path.name: path.read_bytes() for path in sorted(paths)}

    @property
    def is_for_plain_text(self) -> bool:
        """Whether memlab saved it without a template, which it leaves only after a chat."""
        return self._has(GENERATION) and not self._has(TOKENIZER) and not self._has(TEMPLATE)

    @cached_property
    def content(self) -> str:
        """A hash of it and its model, wherever they are kept."""
        return digest([self.base.content, self.lora, self.files.hashes([self._weights])])

    def load_into(self, model: Any) -> None:
        """Gives its weights to a model that has a new adapter of the same shape."""
        expected = {name for name in model.state_dict() if ".lora_" in name}
        if unmatched := expected ^ set(self.matrices):
            raise self.files.refusal(f"it does not fit {self.base.name}, at {min(unmatched)}")
        with self.files.blamed("loading its weights"):
            model.load_state_dict(self.matrices, strict=False)

    @cached_property
    def _weights(self) -> Path:
        """The file of its matrices, checked against any checksum that memlab saved with it."""
        path = self.files.fetched(ADAPTER_WEIGHTS) / ADAPTER_WEIGHTS
        if not path.is_file():
            raise self.files.refusal(
                f"it has no {ADAPTER_WEIGHTS}, and memlab reads only safetensors"
            )
        if self._has(CHECKSUMS):
            with self.files.blamed(f"reading its {CHECKSUMS}"):
                saved = json.loads((self.files.folder / CHECKSUMS).read_bytes())[path.name]
            if saved != zlib.crc32(path.read_bytes()):
                raise self.files.refusal(
                    f"its {path.name} is damaged; run the command that trained it again, "
                    f"or delete {CHECKSUMS} if you changed the weights yourself"
                )
        return path

    def _has(self, name: str) -> bool:
        """Returns whether its folder has a file of this name."""
        return (self.files.folder / name).is_file()

    def _not_plain(self, what: str) -> Exception:
        """Returns the error for an adapter that has `what`, which plain LoRA does not."""
        return self.files.refusal(
            f"it has {what}, and memlab reads only plain LoRA; "
            "merge it with peft's merge_and_unload, and give the model that results"
        )
