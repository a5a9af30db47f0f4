"""The settings of `model=pretrained`: a causal language model, and the adapter that is trained."""

import importlib.util
import re
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from memlab.config.settings import Between, build, label, suggestion
from memlab.errors import SettingError
from memlab.models.hub import CONTEXT_KEYS, Source, open_source
from memlab.models.specs import ModelSpec, training_bytes
from memlab.store.trial import digest
from memlab.tasks.base import Shape, Task
from memlab.tasks.text import Encoder, TextShape, TextTask

if TYPE_CHECKING:
    from torch import nn

    from memlab.models.probes import Counts

LAYER = re.compile(r"\.(\d+)\.")  # in a module's name


@dataclass(frozen=True, kw_only=True)
class Lora:
    """The `model.lora.*` settings: a low-rank adapter (Hu et al., arXiv 2106.09685)."""

    rank: Annotated[int, Between(1, 4096)] = 8
    alpha: Annotated[float, Between(1e-6, 1e6)] | None = None
    modules: tuple[str, ...] | None = None
    layers: tuple[Annotated[int, Between(-1024, 1024)], ...] | None = None

    def adapted(self, model: Any) -> list[str]:
        """The names of the modules that get an adapter."""
        from memlab.models.adapter import LINEAR_LAYERS

        # The decoder leaves out any part that reads images, whose weights would count for nothing.
        inside = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
        linear = {module for module in inside if isinstance(module, LINEAR_LAYERS)}
        names = [name for name, module in model.named_modules() if module in linear]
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
        from memlab.models.adapter import add_adapter

        return add_adapter(model, self.adapted(model), self.rank, self.alpha or self.rank)


@dataclass(frozen=True, kw_only=True)
class PretrainedSpec(ModelSpec):
    """A trial's name holds the content of the model's files, and not where they were found."""

    name = "pretrained"
    libraries = ("transformers", "peft")
    pretrained = True

    source: str | None = label()
    lora: dict[str, Any] | None = field(default=None, hash=False)
    answers: Literal["all", "task"] = "all"
    chat: bool = False

    def __post_init__(self) -> None:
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
        content = self._files.content
        if self.chat:  # a template may write today's date
            content = digest([content, self._encoder.prompt("")])
        return super().identity() | {"content": content}

    def reading(self, task: Task) -> Task:
        return TextTask(task=task, encoder=self._encoder)

    def resolve(self, shape: Shape) -> Self:
        return self

    def count_parameters(self, shape: Shape) -> int:
        return _counts(self._files, self._adapter).trained

    def count_frozen(self, shape: Shape) -> int:
        return _counts(self._files, self._adapter).frozen

    def count_bytes(self, shape: Shape) -> int:
        """Trials share the frozen weights, so those count once, and half as much again to load."""
        return training_bytes(self.count_parameters(shape)) + 6 * self.count_frozen(shape)

    def build(self, shape: Shape) -> "nn.Module":
        from memlab.models.language_model import LanguageModel, loaded_once

        assert isinstance(shape, TextShape)
        base = loaded_once(self._files)
        model = base.copy(frozen=bool(self._adapter))
        if self._adapter:
            with self._files.blamed("adding an adapter"):
                model = self._adapter.add_to(model)
        return LanguageModel(model, shape, base.plain_head)

    def passes_per_example(self, shape: Shape) -> int:
        assert isinstance(shape, TextShape)
        return shape.positions

    def can_stack(self, shape: Shape) -> bool:
        return False

    def notes(self, shape: Shape, without_dropout: bool) -> list[str]:
        assert isinstance(shape, TextShape)
        notes = []
        if shape.answer_tokens:
            notes.append(
                f"With model.answers=task the model chooses among the {len(shape.answer_tokens):,} "
                f"tokens that targets use, not all {shape.target_vocabulary:,}, so these numbers "
                "do not describe what it writes unaided."
            )
        if self._files.tokenizer.chat_template and not self.chat:
            notes.append(
                f"{self.source} got plain text, and may know more when asked through its chat "
                "template: model.chat=true."
            )
        return notes

    @property
    def _files(self) -> Source:
        return open_source(str(self.source))

    @property
    def _adapter(self) -> Lora | None:
        return None if self.lora is None else build(Lora, self.lora)

    @property
    def _encoder(self) -> Encoder:
        config, tokenizer = self._files.config.get_text_config(), self._files.tokenizer
        if self.chat and not tokenizer.chat_template:
            raise SettingError(f"model.chat=true: {self.source} has no chat template")
        lengths = (getattr(config, key, None) for key in CONTEXT_KEYS)
        context = next((length for length in lengths if length and length > 0), None)
        return Encoder(tokenizer, config.vocab_size, context, self.chat, self.answers == "task")


@lru_cache(maxsize=64)
def _counts(source: Source, adapter: Lora | None) -> "Counts":
    """Counts the weights without reading them, so that a model too large is never downloaded."""
    import torch

    from memlab.models.probes import Counts

    model = source.outline()
    if adapter:
        with source.blamed("adding an adapter"), torch.device("meta"):
            model = adapter.add_to(model)
    trained = sum(p.numel() for p in model.parameters() if p.requires_grad)
    return Counts(trained, sum(p.numel() for p in model.parameters()) - trained)
