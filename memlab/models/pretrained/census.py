"""Counts a pretrained model's weights without loading them, so one too large is never fetched."""

import copy
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from memlab.config.settings import memory_limit
from memlab.models.pretrained.hub import Source
from memlab.models.probes import unreached


class Census(NamedTuple):
    """A model's numbers of weights, and the names of those that are frozen for want of a use."""

    trained: int
    frozen: int
    unused: list[str]


@lru_cache(maxsize=64)
def take_census(source: Source, adapter: Any, positions: int) -> Census:
    """Counts a model's trained and frozen weights, on an outline that holds no numbers.

    Args:
        source: The model's files.
        adapter: The `Lora` that is trained; None trains every weight.
        positions: The length of the text on which it is traced, to find weights that are unused.
    """
    model = source.outline().eval()
    unused = []
    model.config._experts_implementation = "batched_mm"  # the one that reads no values
    if 4 * model.num_parameters() <= memory_limit():
        _untie_as_stored(source, model)
    with source.blamed("adding an adapter"), torch.device("meta"), torch.enable_grad():
        model = adapter.add_to(model) if adapter else model
        # If a model branches on its values, which an outline lacks, any weight may be reached.
        with suppress(Exception):
            tokens = torch.zeros(1, positions, dtype=torch.long)
            unused = unreached(model, model(input_ids=tokens, use_cache=True).logits)
    sizes = {name: p.numel() for name, p in model.named_parameters() if p.requires_grad}
    trained = sum(sizes.values()) - sum(sizes[name] for name in unused)
    return Census(trained, sum(p.numel() for p in model.parameters()) - trained, unused)


def _untie_as_stored(source: Source, outline: Any) -> None:
    """Gives a tied head a matrix of its own if the files have one, as loading would."""
    head, embedding = outline.get_output_embeddings(), outline.get_input_embeddings()
    if getattr(head, "weight", None) is embedding.weight:
        shape = head.weight.shape
        if source.distinct_matrices(shape) > sum(p.shape == shape for p in outline.parameters()):
            head.weight = copy.deepcopy(head.weight)
