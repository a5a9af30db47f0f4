"""Lets a model continue many prompts at once, greedily or by sampling that rounding does not upset.

A sampled token is the one whose logit is highest once Gumbel noise from NumPy is added. Rounding
changes it only if the best two sums are within rounding of each other, so another device or
attention kernel writes the same texts.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from memlab.models.pretrained.hub import quiet
from memlab.models.pretrained.language_model import LanguageModel, Text
from memlab.tasks.encoder import shared_length

LARGEST_BATCH = 64
LENGTH_SPREAD = 16  # tokens by which the prompts of one batch may differ in length
SHORTEST_SHARED = 4  # tokens of a common prefix that are worth computing only once


@dataclass(eq=False)
class Draft:
    """A prompt that is to be continued, and what has been written so far."""

    prompt: list[int]
    length: int  # the most tokens to write
    noise: np.random.Generator | None = None  # to sample with; None writes greedily
    written: list[int] = field(default_factory=list)
    states: list[Tensor] = field(default_factory=list)  # on the CPU; each predicted a token

    @property
    def text(self) -> Text:
        """The prompt, and what was written after it."""
        return Text(self.prompt, self.written)


def write(
    model: LanguageModel,
    drafts: Sequence[Draft],
    ends: Collection[int] = (),
    choices: Tensor | None = None,
) -> None:
    """Continues each draft in place, until it has its length or has written an end token.

    Args:
        model: The model that writes.
        drafts: New drafts. Each must fit the model's context, with all that it may write.
        ends: The tokens after which a draft is finished.
        choices: The tokens that may be written; None allows all.
    """
    library_model = model.model.get_base_model() if model.has_adapter else model.model
    usual = library_model.generation_config
    library_model.generation_config = GenerationConfig(do_sample=False)  # it never stops by itself
    no_autocast = torch.autocast(library_model.device.type, enabled=False)
    try:
        with quiet(), torch.inference_mode(False), torch.no_grad(), no_autocast:
            for batch in _of_like_length([draft for draft in drafts if draft.length > 0]):
                shares_prefix = model.longest_in_a_tree == math.inf
                _Batch(library_model, batch, set(ends), choices).run(shares_prefix)
    finally:
        library_model.generation_config = usual


def _of_like_length(drafts: Sequence[Draft]) -> Iterator[list[Draft]]:
    """Groups drafts whose prompts differ in length by `LENGTH_SPREAD` tokens at most."""
    batch: list[Draft] = []
    for draft in sorted(drafts, key=lambda draft: len(draft.prompt)):
        is_too_long = batch and len(draft.prompt) > len(batch[0].prompt) + LENGTH_SPREAD
        if is_too_long or len(batch) == LARGEST_BATCH:
            yield batch
            batch = []
        batch.append(draft)
    if batch:
        yield batch


@dataclass
class _Batch:
    """Drafts that advance together through `generate`.

    There is no padding, which some architectures cannot mask. `generate` starts where the shortest
    prompt ends, and a longer prompt is given its own tokens until it has ended too.
    """

    model: Any
    drafts: list[Draft]
    ends: set[int]
    choices: Tensor | None
    latest_states: Tensor = field(init=False)  # a row for each draft

    def run(self, shares_prefix: bool) -> None:
        """Writes the drafts. If it `shares_prefix`, what all prompts start with is read once."""
        start = min(len(draft.prompt) for draft in self.drafts)
        end = max(len(draft.prompt) + draft.length for draft in self.drafts)
        given = torch.tensor([d.prompt[:start] for d in self.drafts], device=self.model.device)
        options = {}
        shared = shared_length(given[:, :-1].tolist())
        if shares_prefix and shared >= SHORTEST_SHARED:
            cache = self.model(input_ids=given[:1, :shared], use_cache=True).past_key_values
            cache.batch_repeat_interleave(len(given))
            options["past_key_values"] = cache
        with self.model.get_output_embeddings().register_forward_pre_hook(self._keep_states):
            self.model.generate(
                input_ids=given,
                attention_mask=torch.ones_like(given),
                max_new_tokens=end - start,
                logits_processor=[self._choose],
                stopping_criteria=[self._all_finished],
                **options,
            )

    def _keep_states(self, _: Any, given: tuple[Tensor, ...]) -> None:
        """Keeps what the head is given at the last position. It is a hook on the head."""
        self.latest_states = given[0][:, -1].to("cpu", copy=True)

    def _choose(self, tokens: Tensor, logits: Tensor) -> Tensor:
        """Picks each draft's next token, and returns logits that make `generate` take it."""
        place = tokens.shape[1]
        writing = {
            row: draft
            for row, draft in enumerate(self.drafts)
            if place >= len(draft.prompt) and not self._is_finished(draft)
        }
        for row, draft in writing.items():
            if draft.noise:
                uniform = torch.from_numpy(draft.noise.random(logits.shape[1], np.float32))
                logits[row] -= uniform.to(logits.device).log_().neg_().log_()
        if self.choices is None:
            best = logits.argmax(1).tolist()
        else:
            best = self.choices[logits[:, self.choices].argmax(1)].tolist()
        for row, draft in enumerate(self.drafts):
            if row in writing:
                draft.written.append(best[row])
                draft.states.append(self.latest_states[row])
            elif place < len(draft.prompt):
                best[row] = draft.prompt[place]
        return logits.zero_().scatter_(1, tokens.new_tensor(best)[:, None], 1)

    def _is_finished(self, draft: Draft) -> bool:
        """Returns whether a draft has its length, or has written an end token."""
        return len(draft.written) >= draft.length or not self.ends.isdisjoint(draft.written[-1:])

    def _all_finished(self, tokens: Tensor, *_: Any, **__: Any) -> Tensor:
        """Tells `generate`, with a flag for each row, to stop once every draft is finished."""
        is_over = all(map(self._is_finished, self.drafts))
        return tokens.new_full((len(tokens),), is_over, dtype=torch.bool)
