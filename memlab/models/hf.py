"""Causal language models of Hugging Face's `transformers`, built from a config with new weights."""

import copy
import dataclasses
import difflib
import importlib.util
import os
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from memlab.config.settings import convert, suggestion
from memlab.errors import SettingError
from memlab.models.layers import Dropout
from memlab.models.size import Counts, check_size, count_unbuilt
from memlab.models.specs import Depth, ModelSpec
from memlab.models.user import fault_in_logits, shaken
from memlab.tasks.base import Shape

DIMENSIONS = ("hidden_size", "num_hidden_layers")
LENGTHS = ("max_position_embeddings", "max_seq_len", "max_target_positions")


class CausalLM(nn.Module):
    """Reads the input, then predicts the target token by token. `model` is the library's own."""

    def __init__(self, model: Any, shape: Shape) -> None:
        super().__init__()
        self.model, self.width = model, shape.target_vocabulary
        head = model.get_output_embeddings()
        narrower = type(head) is nn.Linear and head.out_features > self.width
        if narrower and head.weight is not model.get_input_embeddings().weight:
            head.out_features = self.width  # rows that no target uses would count as parameters
            for name, parameter in list(head.named_parameters()):
                setattr(head, name, nn.Parameter(parameter.detach()[: self.width].clone()))

    def forward(self, inputs: Tensor, targets: Tensor, dropout: Dropout | None = None) -> Tensor:
        tokens = torch.cat([inputs, targets[:, :-1]], dim=1)
        with _quiet():
            logits = self.model(input_ids=tokens, use_cache=False).logits
        return logits[:, inputs.shape[1] - 1 :, : self.width]


@dataclass(frozen=True, kw_only=True)
class HFSpec(ModelSpec):
    name = "hf"
    libraries = ("transformers",)

    architecture: str | None
    config: dict[str, Any] = dataclasses.field(default_factory=dict)

    def resolve(self, shape: Shape) -> Self:
        if not importlib.util.find_spec("transformers"):
            raise SettingError("model=hf: needs transformers; pip install 'memlab[hf]'")
        self._check_keys()
        self._check_size(shape)
        with self._blamed(), torch.random.fork_rng(devices=[]):
            fault = fault_in_logits(shaken(self, shape), shape)
        if fault:
            raise SettingError(f"model.architecture={self.architecture}: {fault}")
        return self

    def count_parameters(self, shape: Shape) -> int:
        return self._counted(shape).trained

    def count_frozen(self, shape: Shape) -> int:
        return self._counted(shape).frozen

    def _counted(self, shape: Shape) -> Counts:
        if shape not in self._counts:
            with self._blamed():
                self._counts[shape] = count_unbuilt(partial(self._build, shape, self.config))
        return self._counts[shape]

    def build(self, shape: Shape) -> nn.Module:
        with torch.device("cpu"):
            return self._build(shape, self.config)

    def passes_per_example(self, shape: Shape) -> int:
        return shape.input_length + shape.target_length - 1

    def can_stack(self, shape: Shape) -> bool:
        return False  # they hold buffers, use nn.Dropout, and read tensors to build their masks

    @cached_property
    def _counts(self) -> dict[Shape, Counts]:
        return {}

    @cached_property
    def _config_class(self) -> Any:
        with _quiet():
            from transformers.models.auto.configuration_auto import CONFIG_MAPPING
            from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

            if self.architecture in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
                return CONFIG_MAPPING[str(self.architecture)]
        name = (self.architecture or "").lower()
        close = difflib.get_close_matches(name, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, n=1)
        raise SettingError(
            f"model.architecture={self.architecture or 'null'}: must be the model_type of a causal "
            f"language model in transformers, such as {close[0] if close else 'gpt2 or llama'}"
        )

    @cached_property
    def _keys(self) -> list[str]:
        kind = self._config_class
        return [*(field.name for field in dataclasses.fields(kind)), *kind.attribute_map]

    def _check_keys(self) -> None:
        """The library keeps a key that it does not know, and then ignores it."""
        aliases, seen = self._config_class.attribute_map, dict[str, str]()
        if "vocab_size" not in self._keys:
            raise SettingError(
                f"model.architecture={self.architecture}: it has no vocab_size to fill in; "
                "of a model with several parts, name the text part, as in gemma3_text"
            )
        for key, value in self.config.items():
            self._check_known(key, self._keys)
            if isinstance(value, dict):
                self._check_inner_keys(key, value)
            own = aliases.get(key, key)
            if own in (aliases.get("vocab_size", "vocab_size"), "dtype"):
                source = "protocol.precision" if own == "dtype" else "the task"
                raise SettingError(f"model.config.{key}: leave it out; {source} sets it")
            if seen.setdefault(own, key) != key:
                raise SettingError(f"model.config.{key}: is another name for {seen[own]}; set one")
            if own == aliases.get("num_hidden_layers", "num_hidden_layers"):
                convert(value, Depth, f"model.config.{key}")

    def _check_inner_keys(self, key: str, values: dict[str, Any]) -> None:
        from transformers.modeling_rope_utils import RopeParameters

        kinds = {"rope_parameters": RopeParameters, **self._config_class.sub_configs}
        known = [f"{key}.{name}" for name in getattr(kinds.get(key), "__annotations__", ())]
        for name, value in values.items():
            if known and not isinstance(value, dict):
                self._check_known(f"{key}.{name}", known)

    def _check_known(self, key: str, known: list[str]) -> None:
        if key not in known:
            hint = suggestion(key, known)
            raise SettingError(f"model.config.{key}: {self.architecture} has no such key{hint}")

    def _check_size(self, shape: Shape) -> None:
        def lower_bound(given: dict[str, Any]) -> int:
            """Two square matrices a layer. It spares importing the model's code, which is slow."""
            config = self._configure(shape, given)
            width, layers = (getattr(config, key, 0) for key in DIMENSIONS)
            return 0 if "head_dim" in given else 2 * layers * width**2

        aliases = self._config_class.attribute_map
        sizes = {aliases.get(key, key): value for key, value in self.config.items()}
        with self._blamed():
            config = self._configure(shape, sizes)
            # A dimension left at its default is a published model's, and often the one to blame.
            for key in (*DIMENSIONS, "intermediate_size"):
                if key in self._keys:
                    sizes.setdefault(aliases.get(key, key), getattr(config, key))
            check_size(lower_bound(sizes), lower_bound, sizes, "model.config.", "model.config")
            count = partial(self._count, shape)
            check_size(self.count_parameters(shape), count, sizes, "model.config.", "model.config")

    def _configure(self, shape: Shape, given: dict[str, Any]) -> Any:
        kind = self._config_class
        # No token is special: the embedding of a pad token would stay zero.
        filled: dict[str, Any] = {"pad_token_id": None, "bos_token_id": None}
        filled |= {"eos_token_id": shape.end_token, "vocab_size": shape.vocabulary}
        filled |= dict.fromkeys(LENGTHS, self.passes_per_example(shape))
        filled |= {"is_decoder": True}  # BERT and its like are causal only then
        values = {key: value for key, value in filled.items() if key in self._keys}
        values |= copy.deepcopy(given)  # the library edits nested values, which name the trial
        return kind(**{kind.attribute_map.get(key, key): value for key, value in values.items()})

    def _build(self, shape: Shape, given: dict[str, Any]) -> nn.Module:
        with _quiet():
            from transformers import AutoModelForCausalLM

            config = self._configure(shape, given)
            return CausalLM(AutoModelForCausalLM.from_config(config, dtype=torch.float32), shape)

    def _count(self, shape: Shape, given: dict[str, Any]) -> int:
        return count_unbuilt(partial(self._build, shape, given)).trained

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            with _quiet():
                yield
        except SettingError:
            raise
        except Exception as error:
            reason = textwrap.shorten(f"{type(error).__name__}: {error}", 240)
            raise SettingError(
                f"model.config: {self.architecture} does not work with these settings and its "
                f"defaults for the rest: {reason}"
            ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """Hides the library's advice, which is about pretrained models and optional GPU packages."""
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # some architectures would download theirs
    with warnings.catch_warnings(action="ignore"):
        from transformers import logging

        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
