"""Causal language models of Hugging Face's `transformers`, built from a config with new weights."""

import copy
import dataclasses
import difflib
import importlib.util
import re
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from memlab.config.settings import added_later, convert, not_in_name, suggestion
from memlab.errors import SettingError
from memlab.models import probes
from memlab.models.layers import Dropout
from memlab.models.pretrained.hub import CONTEXT_KEYS, quiet
from memlab.models.probes import Counts, check_size, count_unbuilt
from memlab.models.specs import Budget, Depth, DropoutRate, ModelSpec, fit_budget
from memlab.store import migrations
from memlab.tasks.base import Shape

DIMENSIONS = ("hidden_size", "num_hidden_layers")
FEED_FORWARD = ("intermediate_size", "ffn_dim", "decoder_ffn_dim")
EXTRA_LOSS = re.compile("loss|output_router_logits")  # keys of the library's own training loss
# Code that reads every key of a config, to check, copy or print it.
BOOKKEEPING = re.compile(r"huggingface_hub|transformers\.(configuration_utils|generation)")


class CausalLM(nn.Module):
    """Reads the input, then predicts the target token by token. `model` is the library's own."""

    def __init__(self, model: Any, shape: Shape) -> None:
        super().__init__()
        self.model = model
        self.width = shape.target_vocabulary
        # RoBERTa and its like number the positions by looking for the pad token, and here is none.
        self.needs_positions = getattr(model.config, "pad_token_id", None) is None and any(
            hasattr(part, "create_position_ids_from_input_ids") for part in model.modules()
        )
        head = model.get_output_embeddings()
        narrower = type(head) is nn.Linear and head.out_features > self.width
        if narrower and head.weight is not model.get_input_embeddings().weight:
            head.out_features = self.width  # rows that no target uses would count as parameters
            for name, parameter in list(head.named_parameters()):
                setattr(head, name, nn.Parameter(parameter.detach()[: self.width].clone()))

    def forward(self, inputs: Tensor, targets: Tensor, dropout: Dropout | None = None) -> Tensor:
        """Returns the logits of each target token, given the input and the earlier targets."""
        tokens = torch.cat([inputs, targets[:, :-1]], dim=1)
        extra = {}
        if self.needs_positions:
            positions = torch.arange(tokens.shape[1], device=tokens.device)
            extra["position_ids"] = positions.expand_as(tokens)
        with quiet():
            logits = self.model(input_ids=tokens, use_cache=False, **extra).logits
        return logits[:, inputs.shape[1] - 1 :, : self.width]


@dataclass(frozen=True, kw_only=True)
class HFSpec(ModelSpec):
    """Builds an architecture from the keys in `config`, and refuses those that it would ignore."""

    name = "hf"
    libraries = ("transformers",)

    architecture: str | None
    config: dict[str, Any] = dataclasses.field(default_factory=dict)
    budget: Budget | None = not_in_name(default=None)
    budget_solves: str | None = not_in_name(default=None)
    dropout: DropoutRate | None = not_in_name(default=None)  # `resolve` writes it into `config`
    # Found by `resolve`: the parameters that the logits do not depend on, which `build` freezes.
    unused: tuple[str, ...] = added_later(())

    def resolve(self, shape: Shape) -> "HFSpec":
        """Returns the settings with the budget solved, once the model has been tried out."""
        if not importlib.util.find_spec("transformers"):
            raise SettingError("model=hf: needs transformers; pip install 'memlab[hf]'")
        self._check_keys()
        spec = self._fit_budget(shape)
        spec._check_size(shape)
        with self._blamed(), torch.random.fork_rng(devices=[]), self._keys_read() as read:
            model: Any = probes.shaken(spec, shape)
            noisy = probes.has_dropout(model, shape)  # some keys are read only in training
            fault = probes.fault_in_logits(model, shape)
            unused = _unused(model, shape)
        if fault:
            raise SettingError(f"model.architecture={self.architecture}: {fault}")
        for key, value in self.config.items():
            if self.budget and key in FEED_FORWARD and value == 4 * spec._value("hidden_size"):
                continue  # in a stored job, the budget set it
            dropped = (
                value is not None and getattr(model.model.config, self._native(key), 0) is None
            )
            if dropped or (self._native(key) not in read and not EXTRA_LOSS.search(key)):
                raise SettingError(
                    f"model.config.{key}: it changes nothing in {self.architecture} as a causal "
                    "language model with these settings; leave it out"
                )
        if noisy and self.dropout is not None:
            rates = [key for key in self._default_rates(model, read) if "drop" in key]
            spec = replace(spec, config=spec.config | dict.fromkeys(rates, self.dropout))
        return replace(spec, unused=unused) if unused else spec

    def identity(self) -> dict[str, Any]:
        """Returns the values that enter a trial's name."""
        return migrations.hugging_face_identity(super().identity())

    def settings(self) -> dict[str, Any]:
        """Returns every value that a user can set."""
        return {k: v for k, v in super().settings().items() if k not in ("unused", "dropout")}

    def notes(self, shape: Shape, without_dropout: bool) -> list[str]:
        """Returns a warning if the library would add a loss that memlab leaves out."""
        with self._blamed(), torch.random.fork_rng(devices=[]), self._keys_read() as read:
            model = self.build(shape)
        if keys := [key for key in self._default_rates(model, read) if EXTRA_LOSS.search(key)]:
            return [
                f"{self.architecture} is trained on the cross-entropy alone, without the extra "
                f"loss that {' and '.join(keys)} would add."
            ]
        return []

    def _default_rates(self, model: Any, read: set[str]) -> list[str]:
        """Names the keys that were `read`, and are left at a default fraction above zero."""
        left = sorted(read & set(self._keys) - set(map(self._native, self.config)))
        defaults = {key: getattr(model.model.config, key, None) for key in left}
        return [key for key, rate in defaults.items() if type(rate) is float and rate > 0]

    def count_parameters(self, shape: Shape) -> int:
        """Returns the number of weights that are trained."""
        return self._counted(shape).trained

    def count_frozen(self, shape: Shape) -> int:
        """Returns the number of weights that the logits do not depend on."""
        return self._counted(shape).frozen

    def _counted(self, shape: Shape) -> Counts:
        """Counts the weights for a shape, once."""
        if shape not in self._counts:
            with self._blamed():
                self._counts[shape] = count_unbuilt(partial(self._build, shape, self.config))
        return self._counts[shape]

    def build(self, shape: Shape) -> nn.Module:
        """Returns a new `CausalLM` on the CPU."""
        with torch.device("cpu"):
            return self._build(shape, self.config)

    def passes_per_example(self, shape: Shape) -> int:
        """Returns the positions of an example: its input, and all but the end of its target."""
        return shape.input_length + shape.target_length - 1

    def can_stack(self, shape: Shape) -> bool:
        """Returns False: its trials train one at a time."""
        return False  # they hold buffers, use nn.Dropout, and read tensors to build their masks

    @cached_property
    def _counts(self) -> dict[Shape, Counts]:
        """The counts of weights so far, by shape."""
        return {}

    @cached_property
    def _config_class(self) -> Any:
        """The library's config class for the architecture."""
        with quiet() as transformers:
            from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

            if self.architecture in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
                return transformers.CONFIG_MAPPING[str(self.architecture)]
        name = (self.architecture or "").lower()
        close = difflib.get_close_matches(name, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, n=1)
        raise SettingError(
            f"model.architecture={self.architecture or 'null'}: must be the model_type of a causal "
            f"language model in transformers, such as {close[0] if close else 'gpt2 or llama'}"
        )

    @cached_property
    def _keys(self) -> list[str]:
        """The keys that the config class takes, under any of their names."""
        kind = self._config_class
        return [*(field.name for field in dataclasses.fields(kind)), *kind.attribute_map]

    def _native(self, key: str) -> str:
        """Returns the architecture's name for a key, such as GPT-2's `n_embd` for `hidden_size`."""
        native = self._config_class.attribute_map.get(key, key)
        # In BART and its like the common names stand for the encoder, which is not built.
        in_decoder = native.replace("encoder", "decoder")
        return in_decoder if native != key and in_decoder in self._keys else native

    def _check_keys(self) -> None:
        """Refuses the keys that are wrong whatever the model. The library would ignore them."""
        seen = dict[str, str]()
        if "vocab_size" not in self._keys:
            raise SettingError(
                f"model.architecture={self.architecture}: it has no vocab_size to fill in; "
                "of a model with several parts, name the text part, as in gemma3_text"
            )
        for key, value in self.config.items():
            self._check_known(key, self._keys)
            if isinstance(value, dict):
                self._check_inner_keys(key, value)
            native = self._native(key)
            if native in (self._native("vocab_size"), "dtype"):
                source = "protocol.precision" if native == "dtype" else "the task"
                raise SettingError(f"model.config.{key}: leave it out; {source} sets it")
            if EXTRA_LOSS.search(key) and value:
                raise SettingError(
                    f"model.config.{key}: leave it out; memlab trains on the cross-entropy alone"
                )
            if self.config[seen.setdefault(native, key)] != value:
                raise SettingError(
                    f"model.config.{key}: is another name for {seen[native]}; set one"
                )
            if native == self._native("num_hidden_layers"):
                convert(value, Depth, f"model.config.{key}")

    def _check_inner_keys(self, key: str, values: dict[str, Any]) -> None:
        """Refuses unknown keys among the `values` of a nested setting, such as rope_parameters."""
        from transformers.modeling_rope_utils import RopeParameters

        kinds = {"rope_parameters": RopeParameters, **self._config_class.sub_configs}
        known = [f"{key}.{name}" for name in getattr(kinds.get(key), "__annotations__", ())]
        for name, value in values.items():
            if known and not isinstance(value, dict):
                self._check_known(f"{key}.{name}", known)

    def _check_known(self, key: str, known: list[str]) -> None:
        """Raises SettingError, with a suggestion, if `key` is not among the `known` ones."""
        if key not in known:
            hint = suggestion(key, known)
            raise SettingError(f"model.config.{key}: {self.architecture} has no such key{hint}")

    def _check_size(self, shape: Shape) -> None:
        """Refuses a model that is too large to train, and names the key to lower."""

        def lower_bound(given: dict[str, Any]) -> int:
            """Counts two square matrices a layer, which needs no slow import of the model."""
            config = self._configure(shape, given)
            width, layers = (getattr(config, self._native(key), 0) for key in DIMENSIONS)
            return 0 if "head_dim" in given else 2 * layers * width**2

        sizes = {self._native(key): value for key, value in self.config.items()}
        with self._blamed():
            config = self._configure(shape, sizes)
            # A dimension left at its default is a published model's, and often the one to blame.
            for key in (*DIMENSIONS, "intermediate_size"):
                if key in self._keys:
                    sizes.setdefault(self._native(key), getattr(config, self._native(key)))
            check_size(lower_bound(sizes), lower_bound, sizes, "model.config.", "model.config")
            count = partial(self._count, shape)
            check_size(self.count_parameters(shape), count, sizes, "model.config.", "model.config")

    def _fit_budget(self, shape: Shape) -> "HFSpec":
        """Returns the same model, with the width that `budget` gives added to `config`."""
        if not self.budget:
            return replace(self, budget_solves=None, unused=())
        key = self.budget_solves or "hidden_size"
        if key not in self._keys:
            raise SettingError(
                f"model.budget_solves={key}: {self.architecture} has no such key"
                + suggestion(key, self._keys)
            )
        key = next((name for name in self.config if self._native(name) == self._native(key)), key)
        given = self.config.get(key)
        step = 1
        followers = []  # feed-forward widths that stay four times the width
        if self._native(key) == self._native("hidden_size"):
            with self._blamed():
                step = int(self._value("num_attention_heads") or 1)
            # A stored job holds the widths that were solved, and must give them again.
            fixed = {self._native(k) for k, v in self.config.items() if v != 4 * (given or 0)}
            followers = [
                name
                for name in FEED_FORWARD
                if self._default(name) and self._native(name) not in fixed
            ]
        unused: tuple[str, ...] | None = None  # a model too large to run takes a narrower one's

        def with_width(width: int) -> HFSpec:
            config = self.config | {key: width} | dict.fromkeys(followers, 4 * width)
            return replace(self, config=config, budget_solves=key, unused=unused or ())

        def run(width: int, limit: int | None = None) -> None:
            """Rotary positions fail for a head of odd width, but only in the forward pass."""
            nonlocal unused
            spec = replace(with_width(width), unused=())
            if spec.count_parameters(shape) <= (limit or probes.parameter_limit()):
                with self._blamed(), torch.random.fork_rng(devices=[]):
                    unused = _unused(spec.build(shape), shape)

        def count(width: int) -> int:
            if unused != ():
                run(width, probes.SMALL)
            return with_width(width).count_parameters(shape)

        width = fit_budget(count, self.budget, f"config.{key}", given, step, check=run)
        return replace(with_width(width or 0), unused=())

    def _default(self, key: str) -> Any:
        """Returns the library's default for a key; None if it has none."""
        return getattr(self._config_class, self._native(key), None)

    def _value(self, key: str) -> Any:
        """Returns a key's value in `config`, under any of its names, or else its default."""
        given = {self._native(name): value for name, value in self.config.items()}
        return given.get(self._native(key), self._default(key))

    def _configure(self, shape: Shape, given: dict[str, Any]) -> Any:
        """Returns the library's config: the given keys, and those that follow from the task."""
        # No token is special: the embedding of a pad token would stay zero.
        filled: dict[str, Any] = {"pad_token_id": None, "bos_token_id": None}
        filled |= {"eos_token_id": shape.end_token, "vocab_size": shape.vocabulary}
        filled |= dict.fromkeys(CONTEXT_KEYS, self.passes_per_example(shape))
        filled |= {"is_decoder": True}  # BERT and its like are causal only then
        heads = self._value("num_attention_heads")
        shared = self._default("num_key_value_heads")
        if type(heads) is int and shared and heads % shared:  # the default fits its own model only
            filled["num_key_value_heads"] = heads
        values = {key: value for key, value in filled.items() if key in self._keys}
        values |= copy.deepcopy(given)  # the library edits nested values, which name the trial
        return self._config_class(**{self._native(key): value for key, value in values.items()})

    def _build(self, shape: Shape, given: dict[str, Any]) -> nn.Module:
        """Builds the model with the `given` keys in its config, and freezes its unused weights."""
        with quiet() as transformers:
            config = self._configure(shape, given)
            built = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
            model = CausalLM(built, shape)
        for name, parameter in model.named_parameters():
            if name in self.unused:
                parameter.requires_grad_(False)
        return model

    def _count(self, shape: Shape, given: dict[str, Any]) -> int:
        """Counts the trained weights of the model with the `given` keys in its config."""
        return count_unbuilt(partial(self._build, shape, given)).trained

    @contextmanager
    def _keys_read(self) -> Iterator[set[str]]:
        """Collects the config's keys that the architecture's code reads inside the block."""
        kind = self._config_class
        read: set[str] = set()
        look_up = kind.__getattribute__

        def record(config: Any, key: str) -> Any:
            if not BOOKKEEPING.match(sys._getframe(1).f_globals.get("__name__", "")):
                read.add(kind.attribute_map.get(key, key))
            return look_up(config, key)

        with mock.patch.object(kind, "__getattribute__", record):
            yield read

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """Turns whatever the library raises into one line about `model.config`."""
        try:
            with quiet():
                yield
        except SettingError:
            raise
        except Exception as error:
            reason = textwrap.shorten(f"{type(error).__name__}: {error}", 240)
            raise SettingError(
                f"model.config: {self.architecture} does not work with these settings and its "
                f"defaults for the rest: {reason}"
            ) from error


def _unused(model: nn.Module, shape: Shape) -> tuple[str, ...]:
    """Names the parameters that get no gradient, less experts, which other examples may reach."""
    names = probes.without_gradient(model.eval(), shape)
    return tuple(name for name in names if "expert" not in name)
