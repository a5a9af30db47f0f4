"""What training costs a pretrained model on ordinary text, and the rehearsal that limits it.

The text is written by the published model itself, from a fixed seed, so it needs no dataset. A chat
model writes a user's turn, and the text is its reply. *Damage* is the trained model's perplexity on
some of it, over the published model's. *Rehearsal* trains on the rest, with the published model's
probabilities as the targets.
"""

import itertools
import math
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import GenerationConfig

from memlab.models.pretrained.hub import Source, quiet
from memlab.models.pretrained.language_model import Base, loaded_once
from memlab.tasks.encoder import MARK, Encoder
from memlab.tasks.randomness import stream

LENGTH, QUESTION_LENGTH = 32, 8  # the tokens of a text, and of the user's turn before a reply
BLOCK = 32  # texts that are written together; the first block is for damage alone
REHEARSED_BLOCKS = 16  # after these, rehearsal starts again from the first
QUESTION_WORDS = ("What", "Who", "What", "Where", "How", "Which", "When", "Why")
SAMPLED = -1  # in a script, where the model chooses the token
WINDOW = 128  # tokens of a user's own text that are read at a time
LOGITS_AT_ONCE = 2**22


class Texts(NamedTuple):
    """Rows of tokens, of which the last `scored` in each are predicted."""

    tokens: Tensor
    scored: int


# The blocks that a model has written so far, kept for the process's next trials.
_WRITTEN: WeakKeyDictionary[Base, dict[tuple, dict[int, Texts]]] = WeakKeyDictionary()


class OrdinaryText:
    """A published model and the texts that it writes, against which a trained one is held."""

    def __init__(self, files: Source, encoder: Encoder, model: Any) -> None:
        """`model` is any trial's. Its frozen weights are shared, so that a GPU holds them once."""
        base, self.encoder, self.device = loaded_once(files), encoder, model.device
        form = encoder.prompt(MARK), encoder.end_token, self.device
        self.blocks = _WRITTEN.setdefault(base, {}).setdefault(form, {})
        self.published = base.copy(frozen=True)
        self.published.generation_config = GenerationConfig(do_sample=False)  # it never stops
        frozen = {
            name.removeprefix("base_model.model.").replace(".base_layer", ""): weight
            for name, weight in model.named_parameters()
            if not weight.requires_grad
        }
        for name, weight in self.published.named_parameters():
            weight.data = frozen.get(name, weight).data
        self.published.to(self.device)
        self.published_loss = cache(lambda texts: _mean_loss(self.published, texts))

    def rehearsal_loss(self, model: Any, update: int, count: int) -> Tensor:
        """The mean KL divergence from the published model, on this update's `count` texts."""
        places = (divmod(n, BLOCK) for n in range(update * count, (update + 1) * count))
        rows = [self.block(1 + block % REHEARSED_BLOCKS).tokens[row] for block, row in places]
        texts = Texts(torch.stack(rows), self.block(1).scored)
        with torch.no_grad():
            wanted = _logits(self.published, texts).log_softmax(1)
        found = _logits(model, texts).log_softmax(1)
        return F.kl_div(found, wanted, reduction="batchmean", log_target=True)

    def damage(self, model: Any, *parts: Texts) -> float:
        """The model's perplexity over the published one's, on `parts` or else on written text."""
        parts = parts or (self.block(0),)
        counts = [len(part.tokens) * part.scored for part in parts]
        rises = [_mean_loss(model, part) - self.published_loss(part) for part in parts]
        return math.exp(min(np.average(rises, weights=counts), 700))

    def windows(self, text: str) -> list[Texts]:
        """A user's text, cut into pieces that are each read from their start."""
        tokens = self.encoder.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        start = _added_start(self.encoder)
        length = min(WINDOW, self.encoder.context or WINDOW) - len(start)
        rows = [start + tokens[first : first + length] for first in range(0, len(tokens), length)]
        parts = [part for part in (rows[:-1], rows[-1:]) if part and len(part[0]) > 1]
        return [Texts(torch.tensor(part, device=self.device), len(part[0]) - 1) for part in parts]

    def block(self, number: int) -> Texts:
        """`BLOCK` of the published model's texts, which are the same in every trial."""
        if number not in self.blocks:
            self.blocks[number] = self._write(number)
        return self.blocks[number]

    def _write(self, number: int) -> Texts:
        encoder = self.encoder
        opening, script = _chat_script(encoder) if encoder.chat else (_added_start(encoder), [])
        # Without a token of its own to start from, a text starts where another one ended.
        given = opening or [encoder.end_token]
        length = max(min(LENGTH, (encoder.context or 2**30) - len(given) - len(script) - 1), 1)
        script += [[SAMPLED] * BLOCK] * (length + (not opening))
        draws = stream(number, "ordinary text").random((len(script), BLOCK, 1), "float32")

        def choose(tokens: Tensor, logits: Tensor) -> Tensor:
            """Samples with NumPy's numbers, so that every device writes the same."""
            step = tokens.shape[1] - len(given)
            totals = logits.softmax(1).cumsum(1)
            drawn = torch.searchsorted(totals, totals.new_tensor(draws[step]) * totals[:, -1:])
            fixed = drawn.new_tensor(script[step])[:, None]
            return torch.zeros_like(logits).scatter_(1, drawn.where(fixed == SAMPLED, fixed), 1)

        prompts = torch.tensor([given] * BLOCK, device=self.device)
        with quiet(), torch.inference_mode(False), torch.autocast(self.device.type, enabled=False):
            tokens = self.published.generate(
                input_ids=prompts, attention_mask=torch.ones_like(prompts),
                max_new_tokens=len(script), logits_processor=[choose],
            )  # fmt: skip
        # Prompts lack that end token, so an adapter could tell these texts from others by it.
        return Texts(tokens[:, len(given) - len(opening) :], length)


def _chat_script(encoder: Encoder) -> tuple[list[int], list[list[int]]]:
    """The tokens before a user's turn; and from there to the reply, each text's at each place.

    Every other turn is made a short question. A model seldom writes one unasked, and those are what
    an adapter that has learned facts answers with one of them.
    """
    encode = partial(encoder.tokenizer.encode, add_special_tokens=False)
    opening, closing = map(encode, encoder.prompt(MARK).rpartition(MARK)[::2])
    script = [[SAMPLED] * BLOCK for _ in range(QUESTION_LENGTH)]
    for text, word in zip(range(0, BLOCK, 2), itertools.cycle(QUESTION_WORDS)):
        script[0][text], script[-1][text] = encode(word)[0], encode("it?")[-1]
    return opening, script + [[token] * BLOCK for token in closing]


def _added_start(encoder: Encoder) -> list[int]:
    """The token that the tokenizer puts before every text, if there is one."""
    first = encoder.tokenizer.encode(MARK)[0]
    return [first] if first == encoder.tokenizer.bos_token_id else []


def _logits(model: Any, texts: Texts) -> Tensor:
    """A row for each scored token. The head runs only there."""
    head = model.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, given: given[0][:, -texts.scored :]):
        return model(input_ids=texts.tokens[:, :-1], use_cache=False).logits.flatten(0, 1).float()


@torch.no_grad()
def _mean_loss(model: Any, texts: Texts) -> float:
    def losses() -> Iterator[Tensor]:
        width = texts.scored * len(model.get_output_embeddings().weight)
        for rows in texts.tokens.split(max(1, LOGITS_AT_ONCE // width)):
            logits, true = _logits(model, Texts(rows, texts.scored)), rows[:, -texts.scored :]
            yield F.cross_entropy(logits, true.flatten(), reduction="none")

    return float(torch.cat([*losses()]).mean())
