"""`model=pretrained`: a causal language model from the hub or a folder, and what is trained on it.

This file holds its settings, and imports neither torch nor transformers until they are needed.

    hub, saved_adapter, in_memory    read a model's or an adapter's files
    census, base                     count its weights, then load and probe it once
    adapter, language_model          the model of one trial
    head, products, shortcuts        what makes it fast
    writing, subjects, rehearsal     the texts that it writes, to rehearse and to measure damage on
"""

import importlib.util
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from memlab.config.settings import Between, added_later, build, not_in_name, suggestion
from memlab.errors import SettingError
from memlab.models.pretrained.hub import CONTEXT_KEYS, GENERATION, TEMPLATE, Source, open_source
from memlab.models.pretrained.saved_adapter import (
    SavedAdapter,
    is_sound,
    saved_adapter,
    write_adapter,
)
from memlab.models.specs import ModelSpec, training_bytes
from memlab.store.files import Store
from memlab.store.trial import digest
from memlab.tasks.base import Shape, Task
from memlab.tasks.encoder import Encoder
from memlab.tasks.text import TextShape, TextTask

if TYPE_CHECKING:
    from torch import Tensor, nn

    from memlab.models.layers import Dropout
    from memlab.models.pretrained.census import Census
    from memlab.models.pretrained.rehearsal import PublishedTexts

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
        """Returns the names of the modules of a `transformers` model that get an adapter."""
        from memlab.models.pretrained.adapter import adaptable

        names = adaptable(model)
        if self.layers:
            layer_of = {name: int(match[1]) for name in names if (match := LAYER.search(name))}
            depth = 1 + max(layer_of.values(), default=-1)
            for layer in self.layers:
                if not -depth <= layer < depth:
                    raise SettingError(
                        f"model.lora.layers={layer}: the layers are 0 to {depth - 1}"
                    )
            wanted = {layer % depth for layer in self.layers}
            names = [name for name, layer in layer_of.items() if layer in wanted]
        if not self.modules:
            return names
        for module in self.modules:
            if not any(f".{name}".endswith(f".{module}") for name in names):
                hint = suggestion(module, sorted({name.rpartition(".")[2] for name in names}))
                raise SettingError(f"model.lora.modules={module}: no such linear layer{hint}")
        endings = tuple(f".{module}" for module in self.modules)
        return [name for name in names if f".{name}".endswith(endings)]

    def add_to(self, model: Any) -> Any:
        """Returns a `transformers` model as one of peft's, with a new adapter of this shape."""
        from memlab.models.pretrained.adapter import add_adapter

        return add_adapter(model, self.adapted(model), self.rank, self.alpha or self.rank)


@dataclass(frozen=True, kw_only=True)
class PretrainedSpec(ModelSpec):
    """The `model.*` settings of a pretrained model, which is built as a `LanguageModel`.

    A trial's name holds the content of the model's files, and not where they were found.
    """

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

    # Before training

    @property
    def usual_lr(self) -> float:  # type: ignore[override]
        """The learning rate that `protocol.lr=null` means."""
        return 1e-3 if self.lora else 1e-4

    @property
    def starts_as_published(self) -> bool:
        """Whether an untrained trial computes just what the published model does."""
        return not self._saved

    def identity(self) -> dict[str, Any]:
        """Returns the values that enter a trial's name, with a hash of the model's files."""
        content = (self._saved or self._files).content
        if self._chat:
            content = digest([content, self._encoder.prompt("")])
        return super().identity() | {"content": content}

    def settings(self) -> dict[str, Any]:
        """Returns every value that a user can set."""
        return {key: value for key, value in super().settings().items() if key != "unused"}

    def task_settings(self, given: Any) -> Any:
        """Has a file read as characters: as words, it would lose its spacing."""
        if isinstance(given, dict) and given.get("tokens") == "words":
            return given | {"tokens": "chars"}
        return given

    def reading(self, task: Task) -> Task:
        """Returns the task in the model's own tokens. Passages are never put in a chat."""
        if task.answer_shape.scores_end:
            return TextTask(task=task, encoder=self._encoder)
        return TextTask(task=task, encoder=replace(self._encoder, chat=False, passages=True))

    def resolve(self, shape: Shape) -> Self:
        """Returns the settings with `chat` decided, and with the rank of any saved adapter."""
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

    def check_rehearsal(self, texts: int) -> None:
        """Accepts any number of texts, since the model writes its own."""

    def notes(self, shape: Shape, without_dropout: bool) -> list[str]:
        """Returns a warning if the softmax is limited to the targets' tokens."""
        assert isinstance(shape, TextShape)
        if not shape.answer_tokens:
            return []
        return [
            f"With model.answers=task the model chooses among the {len(shape.answer_tokens):,} "
            f"tokens that targets use, not all {shape.target_vocabulary:,}, so these numbers "
            "do not describe what it writes unaided."
        ]

    # Its size

    def count_parameters(self, shape: Shape) -> int:
        """Returns the number of weights that are trained."""
        return self._census(shape).trained

    def count_frozen(self, shape: Shape) -> int:
        """Returns the number of weights that are not."""
        return self._census(shape).frozen

    def count_bytes(self, shape: Shape) -> int:
        """Returns its memory. Frozen weights count once, and half as much again to load them."""
        return training_bytes(self.count_parameters(shape)) + 6 * self.count_frozen(shape)

    def passes_per_example(self, shape: Shape) -> int:
        """Returns the positions that the longest example takes."""
        assert isinstance(shape, TextShape)
        return shape.positions

    def size_setting(self, given: Mapping[str, Any]) -> str:
        """Names the source, which alone decides its size."""
        return f"model.source={self.source}"

    # Building and running it

    def build(self, shape: Shape) -> "nn.Module":
        """Returns a new `LanguageModel`, whose frozen weights are shared with every other trial."""
        from memlab.models.pretrained.base import loaded_once
        from memlab.models.pretrained.language_model import LanguageModel, greedy_decoding

        assert isinstance(shape, TextShape)
        base = loaded_once(self._files)
        model = base.copy(frozen=bool(self._adapter))
        model.generation_config = greedy_decoding(shape)
        saved = self._saved
        if adapter := (build(Lora, saved.lora) if saved else self._adapter):
            with self._files.blamed("adding an adapter"):
                model = adapter.add_to(model)
            model.active_peft_config.revision = self._files.commit
        if saved:
            saved.load_into(model)
            if not self.lora:
                model = model.merge_and_unload().requires_grad_(True)
        for name in self._census(shape).unused:
            model.get_parameter(name).requires_grad_(False)
        return LanguageModel(model, shape, base)

    def build_unshared(self, shape: Shape) -> "nn.Module":
        """Returns a new `LanguageModel` with its own copy of the frozen weights."""
        model = self.build(shape)
        for weight in model.parameters():
            if not weight.requires_grad:
                weight.data = weight.data.clone()
        return model

    def prepare(self, model: Any, examples: "Tensor") -> None:
        """Sets up the shortcuts that make training on these examples faster."""
        model.prepare(examples)

    def can_stack(self, shape: Shape) -> bool:
        """Returns False: its trials train one at a time."""
        return False

    def loss(
        self,
        model: Any,
        inputs: "Tensor",
        targets: "Tensor",
        token_weights: "Tensor",
        dropout: "Dropout",
    ) -> "Tensor":
        """Returns the weighted cross-entropy, without holding all of the logits."""
        return model.loss(inputs, targets, token_weights)

    def log_probabilities(self, model: Any, inputs: "Tensor", targets: "Tensor") -> "Tensor":
        """Scores each target token and its likeliest rival, without holding all of the logits."""
        return model.log_probabilities(inputs, targets)

    def scored_logits(
        self, model: Any, shape: Shape, inputs: "Tensor", targets: "Tensor"
    ) -> Iterator[tuple["Tensor", "Tensor"]]:
        """Yields the logits of a few target tokens at a time, and the true tokens' columns."""
        return model.logits_in_parts(inputs, targets)

    def scored_at_once(self, shape: Shape, batch_size: int | None) -> int | None:
        """Returns the batch size, since what fits with gradients also fits without them."""
        return batch_size

    # Text that it writes

    def published_texts(
        self, model: Any, encoder: Encoder, taught: Sequence[tuple[str, str]]
    ) -> "PublishedTexts":
        """Returns the texts that a built `model` rehearses, and on which its damage is measured.

        Args:
            model: A trial's model, on its device.
            encoder: That of the task which `reading` gave.
            taught: The inputs and targets that the trial trains on.
        """
        from memlab.models.pretrained.base import loaded_once
        from memlab.models.pretrained.rehearsal import PublishedTexts

        return PublishedTexts(loaded_once(self._files), encoder, model, taught)

    def ask(self, model: Any, question: str, max_tokens: int) -> str:
        """Returns what a built `model` answers, when it is asked as it was in training."""
        ((prompt, _),) = self._encoder.encode([(question, "?")])
        return self.continuations(model, [prompt], [max_tokens])[0].strip()

    def continuations(
        self, model: Any, prompts: Sequence[list[int]], lengths: Sequence[int]
    ) -> list[str]:
        """Returns what a built `model` writes greedily after each prompt's tokens.

        Each text goes up to the model's end token, or to its number of tokens in `lengths`.
        """
        from memlab.models.pretrained.writing import Draft, write

        encoder = self._encoder
        drafts = [
            Draft(prompt, encoder.room_after(prompt, length))
            for prompt, length in zip(prompts, lengths, strict=True)
        ]
        write(model, drafts, encoder.end_tokens, model.allowed)
        return [encoder.decode_answer(draft.written) for draft in drafts]

    def cannot_learn_to_stop(self) -> bool:
        """Returns whether only an adapter is trained, under a head that never learned to end."""
        from memlab.models.pretrained.base import loaded_once

        if not self.lora or self.answers == "task":
            return False
        return all(map(loaded_once(self._files).is_untrained, self._encoder.end_tokens))

    # Keeping it

    def adapter_files(self, model: Any) -> dict[str, bytes]:
        """Returns a built `model`'s adapter and the settings to decode it with, by file name."""
        from memlab.models.pretrained.adapter import adapter_files
        from memlab.models.pretrained.language_model import greedy_decoding

        files = self._saved.tokenizer_files() if self._saved else {}
        files |= adapter_files(model.model)
        files[GENERATION] = greedy_decoding(model.shape).to_json_string().encode()
        if self._chat:
            files[TEMPLATE] = self._encoder.template.encode()
        if model.shape.answer_tokens:
            files["answer_tokens.json"] = json.dumps(model.shape.answer_tokens).encode()
        return files

    def export(self, model: Any, store: Store, weights: Path) -> None:
        """Writes any adapter as peft reads it, in a folder named like the file of `weights`."""
        if self.lora:
            write_adapter(store, weights.with_suffix(""), self.adapter_files(model))

    def is_exported(self, store: Store, weights: Path) -> bool:
        """Returns whether any adapter's folder is whole. A damaged file is set aside."""
        return not self.lora or is_sound(store, weights.with_suffix(""))

    def change_since(self, identity: Mapping[str, Any]) -> str | None:
        """Says so if the model's files are not those of a stored `identity`; None if they are."""
        is_same = self.identity()["content"] == identity["content"]
        return None if is_same else "its model's files have changed"

    def _census(self, shape: Shape) -> "Census":
        """Counts its trained, frozen and unused weights, without loading them."""
        from memlab.models.pretrained.census import take_census

        positions = min(self.passes_per_example(shape), TRACED_POSITIONS)
        return take_census(self._files, self._adapter, positions)

    @property
    def _chat(self) -> bool:
        """Whether inputs are a user's turns: as set, or else if the model is used as a chat."""
        if self.chat is not None:
            return self.chat
        if self._saved and self._saved.is_for_plain_text:
            return False
        return bool(self._tokenizer.chat_template)

    @property
    def _files(self) -> Source:
        """The published model's files. For a saved adapter, those of the model that it adapts."""
        return self._saved.base if self._saved else open_source(str(self.source))

    @property
    def _saved(self) -> SavedAdapter | None:
        """The adapter that `source` names; None if it names a model."""
        return saved_adapter(open_source(str(self.source)))

    @property
    def _tokenizer(self) -> Any:
        """The saved adapter's tokenizer, or else the model's."""
        return (self._saved or self._files).tokenizer

    @property
    def _adapter(self) -> Lora | None:
        """The shape of the adapter that is trained; None under full fine-tuning."""
        if not self.lora:
            return None
        return build(Lora, self._saved.lora if self._saved else self.lora)

    @property
    def _encoder(self) -> Encoder:
        """How prompts and answers become this model's tokens."""
        if self.chat and not self._tokenizer.chat_template:
            raise SettingError(f"model.chat=true: {self.source} has no chat template")
        config = self._files.config.get_text_config()
        lengths = (getattr(config, key, None) for key in CONTEXT_KEYS)
        return Encoder(
            tokenizer=self._tokenizer,
            vocabulary=config.vocab_size,
            context=next((length for length in lengths if length and length > 0), None),
            chat=self._chat,
            only_answer_tokens=self.answers == "task",
            stop_tokens=(self._saved or self._files).stop_tokens,
        )
