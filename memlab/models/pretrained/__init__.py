"""The settings of `model=pretrained`: a causal language model, and the adapter that is trained."""

import importlib.util
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from memlab.config.settings import (
    Between,
    added_later,
    build,
    not_in_name,
    suggestion,
)
from memlab.errors import SettingError
from memlab.models.pretrained.hub import CONTEXT_KEYS, Source, open_source, quiet
from memlab.models.pretrained.saved_adapter import SavedAdapter, saved_adapter
from memlab.models.specs import ModelSpec, training_bytes
from memlab.store.files import Store, write_atomically
from memlab.store.trial import digest
from memlab.tasks.base import Shape, Task
from memlab.tasks.encoder import Encoder
from memlab.tasks.text import TextShape, TextTask

if TYPE_CHECKING:
    from torch import nn

    from memlab.models.pretrained.census import Census
    from memlab.models.pretrained.ordinary_text import OrdinaryText

LAYER = re.compile(r"\.(\d+)\.")  # in a module's name
TRACED_POSITIONS = 256  # at most, to find unused weights; a recurrent model loops over them


@dataclass(frozen=True, kw_only=True)
class Lora:
    """The `model.lora.*` settings: a low-rank adapter (Hu et al., arXiv 2106.09685)."""

    rank: Annotated[int, Between(1, 4096)] = 8
    alpha: Annotated[float, Between(1e-6, 1e6)] | None = None
    modules: tuple[str, ...] | None = None
    layers: tuple[Annotated[int, Between(-1024, 1024)], ...] | None = None

    def adapted(self, model: Any) -> list[str]:
        """The names of the modules that get an adapter."""
        from memlab.models.pretrained.adapter import adaptable

        names = adaptable(model)
        if self.layers:
            layer_of = {name: int(found[1]) for name in names if (found := LAYER.search(name))}
            depth = 1 + max(layer_of.values(), default=-1)
            for layer in (layer for layer in self.layers if not -depth <= layer < depth):
                raise SettingError(f"model.lora.layers={layer}: the layers are 0 to {depth - 1}")
            wanted = {layer % depth for layer in self.layers}
            names = [name for name, layer in layer_of.items() if layer in wanted]
        for module in self.modules or ():
            if not any(f".{name}".endswith(f".{module}") for name in names):
                hint = suggestion(module, sorted({name.rpartition(".")[2] for name in names}))
                raise SettingError(f"model.lora.modules={module}: no such linear layer{hint}")
        endings = tuple(f".{module}" for module in self.modules or ())
        return [name for name in names if not endings or f".{name}".endswith(endings)]

    def add_to(self, model: Any) -> Any:
        from memlab.models.pretrained.adapter import add_adapter

        return add_adapter(model, self.adapted(model), self.rank, self.alpha or self.rank)


@dataclass(frozen=True, kw_only=True)
class PretrainedSpec(ModelSpec):
    """A trial's name holds the content of the model's files, and not where they were found."""

    name = "pretrained"
    libraries = ("transformers", "peft")
    pretrained = True
    fused_adamw = True
    shape_type = TextShape

    source: str | None = not_in_name()
    lora: dict[str, Any] | None = field(default=None, hash=False)
    answers: Literal["all", "task"] = "all"
    chat: bool | None = None
    unused: int = added_later(0)  # found by `resolve`: how many tensors no text reaches

    def __post_init__(self) -> None:
        if self.lora and self.lora.get("rank", 0) is None:  # so that one sweep can have both
            object.__setattr__(self, "lora", None)
        if self.lora is not None:  # checked, and with every key
            values = asdict(build(Lora, self.lora, "model.lora."))
            plain = {key: list(v) if isinstance(v, tuple) else v for key, v in values.items()}
            object.__setattr__(self, "lora", plain)
        if not self.source:
            raise SettingError(
                "model.source: give a name on the Hugging Face hub or a folder, "
                "as in model.source=EleutherAI/pythia-14m"
            )
        for library in self.libraries:
            if not importlib.util.find_spec(library):
                raise SettingError(f"model=pretrained: needs {library}; pip install 'memlab[hf]'")

    @property
    def usual_lr(self) -> float:  # type: ignore[override]
        return 1e-3 if self.lora else 1e-4

    def identity(self) -> dict[str, Any]:
        content = (self._saved or self._files).content
        if self._chat:
            content = digest([content, self._encoder.prompt("")])
        return super().identity() | {"content": content}

    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in super().settings().items() if key != "unused"}

    def reading(self, task: Task) -> Task:
        if task.answer_shape.scores_end:
            return TextTask(task=task, encoder=self._encoder)
        return TextTask(task=task, encoder=replace(self._encoder, chat=False, passages=True))

    def resolve(self, shape: Shape) -> Self:
        if self.lora and (saved := self._saved):
            if build(Lora, self.lora) not in (Lora(), Lora(rank=saved.lora["rank"])):
                raise SettingError(
                    f"model.lora: {self.source} is an adapter, whose shape cannot change; "
                    "leave these settings out, or train all weights with model.lora=null"
                )
            self = replace(self, lora={"rank": saved.lora["rank"]})
        census = self._census(shape)
        if not census.trained:
            raise SettingError("model.lora.modules: the model would bypass an adapter on these")
        return replace(self, chat=self._chat and shape.scores_end, unused=len(census.unused))

    def count_parameters(self, shape: Shape) -> int:
        return self._census(shape).trained

    def count_frozen(self, shape: Shape) -> int:
        return self._census(shape).frozen

    def count_bytes(self, shape: Shape) -> int:
        """Trials share the frozen weights, so those count once, and half as much again to load."""
        return training_bytes(self.count_parameters(shape)) + 6 * self.count_frozen(shape)

    def build(self, shape: Shape) -> "nn.Module":
        from memlab.models.pretrained.language_model import (
            LanguageModel,
            greedy_decoding,
            loaded_once,
        )

        assert isinstance(shape, TextShape)
        base = loaded_once(self._files)
        model = base.copy(frozen=bool(self._adapter))
        model.generation_config = greedy_decoding(shape)
        saved = self._saved
        if adapter := (build(Lora, saved.lora) if saved else self._adapter):
            with self._files.blamed("adding an adapter"):
                model = adapter.add_to(model)
        if saved:
            saved.load_into(model)
            model = model if self.lora else model.merge_and_unload().requires_grad_(True)
        for name in self._census(shape).unused:
            model.get_parameter(name).requires_grad_(False)
        return LanguageModel(model, shape, base, self._encoder.template if self._chat else None)

    def ordinary_text(self, model: Any) -> "OrdinaryText":
        """The text to rehearse and to measure damage on, on the device of a built `model`."""
        from memlab.models.pretrained.ordinary_text import OrdinaryText

        return OrdinaryText(self._files, self._encoder, model.model)

    def ask(self, model: Any, question: str, max_tokens: int) -> str:
        """What a built `model` answers, when it is asked as it was in training."""
        encoder = self._encoder
        ((prompt, _),) = encoder.encode([(question, "?")])
        return self.continuation(model, prompt, max_tokens).strip()

    def continuation(self, model: Any, prompt: list[int], max_tokens: int) -> str:
        """The text that a built `model` writes greedily after these tokens, up to its end token."""
        import torch

        encoder, allowed = self._encoder, list(model.shape.answer_tokens)
        given = torch.tensor([prompt], device=model.model.device)
        room = (encoder.context or 2**30) - len(prompt)
        with quiet():
            (tokens,) = model.model.generate(
                input_ids=given, attention_mask=torch.ones_like(given),
                max_new_tokens=min(max_tokens, room),
                prefix_allowed_tokens_fn=(lambda *_: allowed) if allowed else None,
            )  # fmt: skip
        ends = {encoder.end_token, *encoder.other_end_tokens}
        written = [token for token in tokens[len(prompt) :].tolist() if token not in ends]
        return encoder.tokenizer.decode(written, clean_up_tokenization_spaces=False)

    def task_settings(self, given: Any) -> Any:
        if isinstance(given, dict) and given.get("tokens") == "words":
            return given | {"tokens": "chars"}
        return given

    def check_rehearsal(self, texts: int) -> None:
        return

    def size_setting(self, given: Mapping[str, Any]) -> str:
        return f"model.source={self.source}"

    def build_unshared(self, shape: Shape) -> "nn.Module":
        model = self.build(shape)
        for weight in model.parameters():
            if not weight.requires_grad:
                weight.data = weight.data.clone()
        return model

    def loss(self, model: Any, inputs: Any, targets: Any, token_weights: Any, dropout: Any) -> Any:
        return model.loss(inputs, targets, token_weights)

    def log_probabilities(self, model: Any, inputs: Any, targets: Any) -> Any:
        return model.log_odds(inputs, targets)

    def scored_logits(self, model: Any, shape: Shape, inputs: Any, targets: Any) -> Iterator[Any]:
        return model.logits_in_parts(inputs, targets)

    def scored_at_once(self, shape: Shape, batch_size: int | None) -> int | None:
        return batch_size

    def export(self, model: Any, store: Store, weights: Path) -> None:
        for name, content in model.adapter_files().items():
            write_atomically(weights.with_suffix("") / name, content)

    def change_since(self, identity: Mapping[str, Any]) -> str | None:
        same = self.identity()["content"] == identity["content"]
        return None if same else "its model's files have changed"

    def passes_per_example(self, shape: Shape) -> int:
        assert isinstance(shape, TextShape)
        return shape.positions

    def can_stack(self, shape: Shape) -> bool:
        return False

    def notes(self, shape: Shape, without_dropout: bool) -> list[str]:
        assert isinstance(shape, TextShape)
        if not shape.answer_tokens:
            return []
        return [
            f"With model.answers=task the model chooses among the {len(shape.answer_tokens):,} "
            f"tokens that targets use, not all {shape.target_vocabulary:,}, so these numbers "
            "do not describe what it writes unaided."
        ]

    def _census(self, shape: Shape) -> "Census":
        from memlab.models.pretrained.census import take_census

        positions = min(self.passes_per_example(shape), TRACED_POSITIONS)
        return take_census(self._files, self._adapter, positions)

    @property
    def _chat(self) -> bool:
        usual = self._tokenizer.chat_template and not (
            self._saved and self._saved.is_for_plain_text
        )
        return bool(usual) if self.chat is None else self.chat

    @property
    def _files(self) -> Source:
        """The published model's, which for a saved adapter is the one that it adapts."""
        return self._saved.base if self._saved else open_source(str(self.source))

    @property
    def _saved(self) -> SavedAdapter | None:
        return saved_adapter(open_source(str(self.source)))

    @property
    def _tokenizer(self) -> Any:
        return (self._saved or self._files).tokenizer

    @property
    def _adapter(self) -> Lora | None:
        return build(Lora, self._saved.lora if self._saved else self.lora) if self.lora else None

    @property
    def _encoder(self) -> Encoder:
        config, tokenizer = self._files.config.get_text_config(), self._tokenizer
        if self.chat and not tokenizer.chat_template:
            raise SettingError(f"model.chat=true: {self.source} has no chat template")
        lengths = (getattr(config, key, None) for key in CONTEXT_KEYS)
        context = next((length for length in lengths if length and length > 0), None)
        limited, stops = self.answers == "task", self._files.stop_tokens
        return Encoder(tokenizer, config.vocab_size, context, self._chat, limited, stops)
