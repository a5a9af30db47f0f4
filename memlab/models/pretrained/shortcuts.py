"""Runs a pretrained model on a batch of texts without computing anything twice.

Texts that start alike, as a chat template makes them, have the same states up to where they part.
So a batch is packed as a prefix tree: one row that holds each shared prefix once, and no padding.
Only attention sees whole texts. And layers below the first trained one give a text the same states
at every update, so those are kept.

Neither is exact for every architecture. Each is tried on the model before it is used.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

ENDED = -1  # fills out a text on its right
TREE_ATTENTION = "memlab_tree"
BEYOND_ROUNDING = 1e-3  # a relative error; float32 leaves 1e-6 to 1e-5, and a wrong reading 0.1
KEPT_BYTES = 2**28  # at most, of the lower layers' states


@dataclass(frozen=True)
class Reading:
    """How the tokens of some texts are laid out in a model's input."""

    texts: Tensor  # [text, place]
    text: Tensor  # in the shape of the input: which text each token is from
    place: Tensor  # and its place there
    position: Tensor  # [text, place]: where that token is in the flattened input
    is_tree: bool

    @classmethod
    def padded(cls, texts: Tensor) -> Self:
        """Gives each text a row. A causal model never looks ahead, so padding needs no mask."""
        position = torch.arange(texts.numel(), device=texts.device).view_as(texts)
        return cls(texts, position // texts.shape[1], position % texts.shape[1], position, False)

    @classmethod
    def tree(cls, texts: Tensor) -> Self:
        """Packs the texts into one row as a prefix tree, so shared prefixes are computed once."""
        ordered, rank = texts.unique(dim=0, return_inverse=True)  # like prefixes become neighbours
        is_new = ordered != ENDED
        is_new[1:] &= (ordered[1:] != ordered[:-1]).cumsum(1) > 0
        numbers = is_new.flatten().cumsum(0).view_as(is_new) - 1
        position = (numbers * is_new).cummax(0).values  # a shared token has the number above it
        text, place = is_new.nonzero().T[:, None]
        owner = rank.argsort()[rank.bincount().cumsum(0) - 1]  # a text of each rank
        return cls(texts, owner[text], place, position[rank], True)

    def run(self, model: Any) -> Tensor:
        """Runs a `transformers` model on the input, and returns its logits at each token."""
        tokens = self.texts[self.text, self.place].clamp(min=0)
        if not self.is_tree:
            return model(input_ids=tokens, use_cache=False).logits
        usual = model.config._attn_implementation
        model.config._attn_implementation = TREE_ATTENTION
        try:
            return model(
                input_ids=tokens, position_ids=self.place, use_cache=False, reading=self
            ).logits
        finally:
            model.config._attn_implementation = usual

    def head_input(self, model: Any) -> Tensor:
        """Returns what the model's head is given at each token. No logits are computed."""
        with _inputs_of(model.get_output_embeddings(), cut=True) as given:
            self.run(model)
        return given[0]


def _attend_within_texts(
    layer: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    reading: Reading,
    **options: Any,
) -> tuple[Tensor, None]:
    """Unpacks a prefix tree into its texts, applies causal attention, and packs the result."""
    if attention_mask is not None:
        raise NotImplementedError("the model makes a mask of its own")
    shape = reading.position.shape
    position = reading.position.flatten()
    query, key, value = (
        _rows(part[0].transpose(0, 1), position).unflatten(0, shape).transpose(1, 2)
        for part in (query, key, value)
    )
    mixed, _ = sdpa_attention_forward(layer, query, key, value, None, **options)
    return _rows(mixed.flatten(0, 1), (reading.text * shape[1] + reading.place)[0])[None], None


AttentionInterface.register(TREE_ATTENTION, _attend_within_texts)


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """Returns `table[index]`, with a gradient that is the same on every run."""
    # The gradient of `index_select` is quicker, but a GPU would sum it in no fixed order.
    return table[index] if table.is_cuda else table.index_select(0, index)


def longest_in_a_tree(model: Any) -> float:
    """Returns the most tokens of a text that the model can read in a prefix tree; 0 if none.

    A model fails the probe if its tokens meet outside attention, as in a recurrence or a
    convolution, or if it counts their places itself. A sliding window shows only in longer texts.
    """
    config = model.config.get_text_config()
    if config._attn_implementation != "sdpa" or getattr(config, "attention_chunk_size", None):
        return 0
    texts = torch.tensor(
        [[5, 6, 7, 8, 9, 10], [5, 6, 11, 12, ENDED, ENDED], [13, 6, 7, 14, 15, 5]], device="cpu"
    )
    plain = Reading.padded(texts)
    tree = Reading.tree(texts)
    with suppress(Exception):
        expected = plain.head_input(model)[tree.text, tree.place]
        if (tree.head_input(model) - expected).norm() < BEYOND_ROUNDING * expected.norm():
            return getattr(config, "sliding_window", None) or torch.inf
    return 0


@dataclass(frozen=True)
class LowerLayers:
    """The layers below the first that is trained, and their output for some texts."""

    layers: list[nn.Module]
    above: nn.Module
    starts: dict[tuple[int, ...], int]  # each text's first row of `states`
    states: Tensor  # [token, feature]

    @classmethod
    @torch.no_grad()
    def of(cls, model: Any, readings: Iterable[Reading], tokens: int) -> Self | None:
        """Computes and keeps the lower layers' output for all `tokens` of the readings.

        It returns None if there are no such layers, no room, or skipping them would not be exact.
        """
        layers, above = _split_at_first_trained(model)
        if not layers or 4 * tokens * model.get_input_embeddings().weight.shape[1] > KEPT_BYTES:
            return None
        texts: list[tuple[int, ...]] = []
        states = []
        for reading in readings:
            if not texts and not _can_be_skipped(model, layers, above, reading):
                return None
            with _inputs_of(above) as given:
                reading.head_input(model)
            texts += _unpadded(reading.texts)
            states.append(given[0].flatten(0, 1)[reading.position[reading.texts != ENDED]])
        starts = dict(zip(texts, accumulate(map(len, texts), initial=0), strict=False))
        return cls(layers, above, starts, torch.cat(states))

    @contextmanager
    def skipped(self, reading: Reading) -> Iterator[None]:
        """Replaces these layers by their kept output within the block, if it has every text."""
        starts = [self.starts.get(text) for text in _unpadded(reading.texts)]
        if None in starts:
            yield
            return
        rows = reading.text.new_tensor(starts)[reading.text] + reading.place
        states = self.states[rows.clamp(max=len(self.states) - 1)]  # any state serves for padding
        with _standing_in(self.layers, self.above, states):
            yield


def _split_at_first_trained(model: Any) -> tuple[list[nn.Module], nn.Module]:
    """Returns the layers that come before every trained weight, and the next one."""
    trained = {weight for weight in model.parameters() if weight.requires_grad}
    for stack in model.modules():
        if isinstance(stack, nn.ModuleList) and trained <= set(stack.parameters()):
            for depth, layer in enumerate(stack):
                if not trained.isdisjoint(layer.parameters()):
                    return list(stack)[:depth], layer
    return [], model


def _can_be_skipped(
    model: Any, layers: list[nn.Module], above: nn.Module, reading: Reading
) -> bool:
    """Returns whether `layers` hand on a state for each token and nothing else, such as keys."""
    with suppress(Exception):
        with _inputs_of(above) as given:
            expected = reading.head_input(model)
        (states,) = given
        with _standing_in(layers, above, states):
            same = reading.head_input(model).equal(expected)
        return same and states.shape[:-1] == reading.text.shape
    return False


def _unpadded(texts: Tensor) -> list[tuple[int, ...]]:
    """Returns the tokens of each row, less the padding."""
    lengths = (texts != ENDED).sum(1).tolist()
    return [tuple(text[:length]) for text, length in zip(texts.tolist(), lengths, strict=True)]


@contextmanager
def _inputs_of(layer: nn.Module, cut: bool = False) -> Iterator[list[Tensor]]:
    """Collects a layer's inputs. If `cut`, the layer is given no tokens instead."""
    inputs = []

    def collect(_: nn.Module, given: tuple[Tensor, ...]) -> Tensor | None:
        inputs.append(given[0] if cut else given[0].clone())
        return given[0].detach()[:, :0] if cut else None

    with layer.register_forward_pre_hook(collect):
        yield inputs


@contextmanager
def _standing_in(layers: list[nn.Module], above: nn.Module, states: Tensor) -> Iterator[None]:
    """Skips `layers` within the block, and gives `states` to the layer `above` them."""
    with above.register_forward_pre_hook(lambda _, given: (states.clone(), *given[1:])):
        for layer in layers:
            layer.forward = lambda *_, **__: states
        try:
            yield
        finally:
            for layer in layers:
                del layer.forward
