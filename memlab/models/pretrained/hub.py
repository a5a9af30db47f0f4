"""Reads a pretrained model from the Hugging Face hub or a folder, once in each process.

Only data is read: settings, the tokenizer's files and safetensors. No code of the model's
repository is downloaded or run, and no pickled weights are opened.
"""

import copy
import hashlib
import json
import logging
import os
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from memlab.errors import MemlabError, SettingError
from memlab.store.trial import digest

log = logging.getLogger("memlab")
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
SHARDS = "model*.safetensors"
GENERATION = "generation_config.json"
TEMPLATE = "chat_template.jinja"
ADAPTER = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
TOKENIZER_FILES = (
    "tokenizer*.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "*.model",
)
SMALL_FILES = ("config.json", *TOKENIZER_FILES, TEMPLATE)  # with the weights, they decide a model
CONTEXT_KEYS = ("max_position_embeddings", "max_seq_len", "max_target_positions")  # of a config
FLOATS = ("F64", "F32", "F16", "BF16")  # as safetensors names them
QUANTIZED = "its weights are quantized{}; give the model they were made from"


def open_source(name: str, shown: str | None = None, revision: str | None = None) -> "Source":
    """Returns the model in the folder of this name if there is one, and otherwise the hub's.

    Args:
        name: A folder, or a name on the hub.
        shown: What errors call it, if not `name`.
        revision: A branch, tag or commit on the hub; None is the main branch. A folder has none.
    """
    shown = shown or name
    if (folder := Path(name).expanduser()).is_dir():
        files = [(p.name, p.stat()) for p in sorted(folder.iterdir()) if p.is_file()]
        state = tuple((file, status.st_size, status.st_mtime_ns) for file, status in files)
        return _opened(name, shown, folder.resolve(), None, state)
    if name.startswith((".", "/", "~")) or name.count("/") > 1 or folder.exists():
        raise SettingError(f"model.source={shown}: no such folder")
    return _opened(name, shown, None, revision, ())


@lru_cache(maxsize=4)
def _opened(
    name: str, shown: str, local: Path | None, revision: str | None, state: tuple
) -> "Source":
    """Returns one `Source` for each `state`, its files' sizes and times, so edits are noticed."""
    return Source(name, shown, local, revision)


@dataclass(eq=False)
class Source:
    """A model's files. Each part is read when it is first needed, so the weights come last."""

    name: str
    shown: str
    local: Path | None  # None for a model of the hub
    revision: str | None  # that was asked of the hub

    @cached_property
    def folder(self) -> Path:
        """The folder that holds its settings and its tokenizer."""
        return self.fetched(*SMALL_FILES, GENERATION, ADAPTER)

    @property
    def commit(self) -> str | None:
        """The commit on the hub that its files are from; None for a folder."""
        return None if self.local else self.folder.name

    @property
    def is_adapter(self) -> bool:
        """Whether it is an adapter. On the hub, a merged model may keep its adapter's settings."""
        merged = not self.local and (self.folder / "config.json").is_file()
        return (self.folder / ADAPTER).is_file() and not merged

    @cached_property
    def config(self) -> Any:
        """Its `transformers` config, if that is of a causal language model that memlab reads."""
        if not (self.folder / "config.json").is_file():
            raise self.refusal("it has no config.json, so it is not a model for transformers")
        with self.blamed("reading its config.json") as transformers:
            written = json.loads((self.folder / "config.json").read_bytes())
            if (
                "auto_map" in written
                and written.get("model_type") not in transformers.CONFIG_MAPPING
            ):
                raise self.refusal("it needs code from its repository, which memlab never runs")
            if written.get("quantization_config"):  # known before the weights are downloaded
                raise self.refusal(QUANTIZED.format(""))
            config = transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
        if (
            type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
            or config.is_encoder_decoder
        ):
            raise self.refusal(f"a {config.model_type} is not a causal language model")
        # These could name code on the hub, or another file of weights.
        config._attn_implementation = config._experts_implementation = None
        vars(config).pop("transformers_weights", None)
        vars(config).pop("quantization_config", None)
        return config

    @cached_property
    def tokenizer(self) -> Any:
        """Its tokenizer."""
        return self.read_tokenizer(self.config)

    def read_tokenizer(self, config: Any) -> Any:
        """Returns a new copy of the tokenizer in its folder, for a model with this config."""
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # a worker has one core
        with self.blamed("reading its tokenizer") as transformers:
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                self.folder, config=config, trust_remote_code=False
            )
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder):  # the library's empty stand-in
            raise self.refusal("it has no tokenizer; save one beside it with save_pretrained")
        return tokenizer

    @cached_property
    def stop_tokens(self) -> tuple[int, ...]:
        """The tokens at which its `generate` stops."""
        return self.listed_stop_tokens(len(self.tokenizer))

    def listed_stop_tokens(self, vocabulary: int) -> tuple[int, ...]:
        """Returns the end tokens that its settings list, less any beyond a `vocabulary`'s size."""
        with self.blamed(f"reading its {GENERATION}") as transformers:
            if (self.folder / GENERATION).is_file():
                ends = json.loads((self.folder / GENERATION).read_bytes()).get("eos_token_id")
            else:
                ends = transformers.GenerationConfig.from_model_config(self.config).eos_token_id
            listed = ends if isinstance(ends, list) else [ends]
            return tuple(token for token in listed if token in range(vocabulary))

    @cached_property
    def weight_files(self) -> list[Path]:
        """The safetensors files of its weights, downloaded if need be, and not quantized."""
        if not (self.local or any(self.folder.glob(SHARDS))):
            log.warning("downloading the weights of %s", self.name)
        if (folder := self.fetched(SHARDS, INDEX)) != self.folder:
            raise self.refusal("it changed on the hub while it was read; run this again")
        names = {WEIGHTS}
        if not (folder / WEIGHTS).is_file() and (folder / INDEX).is_file():
            with self.blamed(f"reading its {INDEX}"):
                names = set(json.loads((folder / INDEX).read_bytes())["weight_map"].values())
        for name in sorted(names):
            if not name.endswith(".safetensors") or not (folder / name).is_file():
                missing = name if name.endswith(".safetensors") else WEIGHTS
                raise self.refusal(f"it has no {missing}, and memlab reads only safetensors")
        files = [folder / name for name in sorted(names)]
        for name, tensor in self._stored(files):
            # Masks and tables of positions are whole numbers too, but are not named weights.
            kind = tensor.get_dtype()
            if kind not in FLOATS and ("weight" in name or kind.startswith(("F", "I8"))):
                raise self.refusal(QUANTIZED.format(f" ({name} is {kind})"))
        return files

    @cached_property
    def content(self) -> str:
        """A hash of the weights, the settings and the tokenizer, wherever they are kept."""
        return digest(self.hashes(self.weight_files))

    def hashes(self, weights: list[Path]) -> dict[str, str]:
        """Returns a hash of each of its `SMALL_FILES`, and of each file of `weights`."""
        small = {path for pattern in SMALL_FILES for path in self.folder.glob(pattern)}
        hashes = {}
        for path in [*small, *weights]:
            with self.blamed(f"reading {path.name}"), path.open("rb") as file:
                hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
        return hashes

    def outline(self) -> Any:
        """Returns the model on the meta device: its layers, without the memory for weights."""
        import torch

        with self.blamed("building it") as transformers, torch.device("meta"):
            config = copy.deepcopy(self.config)
            return transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)

    def distinct_matrices(self, shape: Sequence[int]) -> int:
        """Counts the different matrices of this shape that its files hold."""
        stored = [t for _, t in self._stored(self.weight_files) if t.get_shape() == list(shape)]
        return sum(
            not any(tensor[:].equal(earlier[:]) for earlier in stored[:place])
            for place, tensor in enumerate(stored)
        )

    def load(self) -> Any:
        """Returns the model with its weights, in float32 on the CPU."""
        import torch

        with self.blamed("loading its weights") as transformers, torch.device("cpu"):
            model, report = transformers.AutoModelForCausalLM.from_pretrained(
                self.weight_files[0].parent,
                config=copy.deepcopy(self.config),
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
        if missing := sorted(report["missing_keys"]):  # the library would draw them at random
            raise self.refusal(f"its files lack some of the weights, such as {missing[0]}")
        layers = {name for name, layer in model.named_modules() if hasattr(layer, "weight")}
        for name in sorted(report["unexpected_keys"]):  # the library would leave them out
            if name.rpartition(".")[0] in layers:
                raise self.refusal(f"its files have {name}, which its config.json has no place for")
        return model

    def refusal(self, reason: str) -> SettingError:
        """Returns the error that refuses this model for a `reason`."""
        return SettingError(f"model.source={self.shown}: {reason}")

    @contextmanager
    def blamed(self, doing: str) -> Iterator[Any]:
        """Acts as `quiet`, and turns what the libraries raise into a line on `model.source`."""
        try:
            with quiet() as transformers:
                yield transformers
        except (MemlabError, MemoryError):
            raise
        except Exception as error:
            reason = textwrap.shorten(f"{type(error).__name__}: {error}", 240)
            raise self.refusal(f"{doing} failed: {reason}") from error

    def _stored(self, files: list[Path]) -> list[tuple[str, Any]]:
        """Returns the name of each tensor in these files, and a slice that reads it on demand."""
        with self.blamed("loading its weights"):
            from safetensors import safe_open

            opened = [safe_open(path, "pt") for path in files]
            return [(name, file.get_slice(name)) for file in opened for name in file.keys()]  # noqa: SIM118

    def fetched(self, *patterns: str) -> Path:
        """Returns its folder, once that has these files. Without a network it is the cache's."""
        if self.local:
            return self.local
        from huggingface_hub import errors, snapshot_download

        with self.blamed("downloading it"):
            try:
                wanted = {"allow_patterns": list(patterns), "ignore_patterns": ["*/*"]}
                return Path(snapshot_download(self.name, revision=self.revision, **wanted))
            except errors.RevisionNotFoundError:
                reason = f"the hub has no revision {self.revision} of it"
            except errors.GatedRepoError:
                reason = "it is gated; accept its terms on its page, then run `hf auth login`"
            except (errors.RepositoryNotFoundError, errors.HFValidationError):
                reason = "no folder has this name, nor any model that you can see on the hub"
            except errors.LocalEntryNotFoundError as error:
                status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
                fault = f"answered with error {status}" if status else "cannot be reached"
                reason = f"the hub {fault}, and this model is neither in its cache nor a folder"
        raise self.refusal(reason)


@contextmanager
def quiet() -> Iterator[Any]:
    """Yields `transformers`, which is slow to import, with its advice and progress bars hidden."""
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # some architectures would download theirs
    with warnings.catch_warnings(action="ignore"):
        import transformers

        library = transformers.logging
        verbosity, bars = library.get_verbosity(), library.is_progress_bar_enabled()
        library.set_verbosity_error()
        library.disable_progress_bar()
        try:
            yield transformers
        finally:
            library.set_verbosity(verbosity)
            if bars:
                library.enable_progress_bar()
