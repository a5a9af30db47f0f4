"""A pretrained model as memlab trains it, with a loss that never holds all of the logits.

For a small model nearly all the work of an update is in the head, which gives a logit for each of
some 50,000 tokens at each position. Here the head runs only where an answer's token is predicted,
on one piece of the vocabulary at a time, so that the logits stay in the processor's cache.
"""

import copy
import json
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import GenerationConfig

from memlab.models.layers import Dropout
from memlab.models.pretrained.adapter import adapter_files
from memlab.models.pretrained.hub import GENERATION, Source, quiet
from memlab.models.pretrained.shortcuts import ENDED, LowerLayers, Reading, longest_in_a_tree
from memlab.models.probes import checksum
from memlab.tasks.text import TextShape

LOGITS_IN_A_PIECE = {"cpu": 2**18, "cuda": 2**25}
LOGITS_IN_A_PART = 2**22  # of `logits_in_parts`
NARROWEST_PIECE = 256  # tokens; a narrower matrix product is slow
TOKENS_AT_ONCE = 1024  # in `keep_lower_layers`


@dataclass(frozen=True)
class Base:
    """A model as it was published, from which each trial's is made."""

    model: Any
    plain_head: bool  # whether the logits are the head's outputs, neither scaled nor capped
    longest_in_a_tree: float  # the tokens of a text that may share its opening with others

    @cached_property
    def checksum(self) -> int:
        """Of its weights, which no trial changes."""
        return checksum(p for _, p in self.model.named_parameters(remove_duplicate=False))

    def copy(self, frozen: bool) -> Any:
        """A model of its own. If `frozen`, its weights take no memory: they are the base's."""
        weights = self.model.parameters() if frozen else ()
        shared = {id(p): nn.Parameter(p.data, requires_grad=False) for p in weights}
        return copy.deepcopy(self.model, shared)


@lru_cache(maxsize=1)
def loaded_once(source: Source) -> Base:
    """Loads a model and tries it on two texts. The cache keeps it for the process's next trials."""
    # Neither the caller's random numbers nor its mode may depend on whether it was loaded before.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.no_grad():
        model = source.load().eval()
        model.name_or_path = str(source.local or source.name)  # an adapter's files name it
        head, outputs = model.get_output_embeddings(), []
        with (
            source.blamed("running it"),
            head.register_forward_hook(lambda _, given, output: outputs.append(output.clone())),
        ):
            tokens = torch.tensor([[5, 6, 7], [5, 6, 8]], device="cpu")
            logits = model(input_ids=tokens, use_cache=False).logits
        with quiet():
            longest = longest_in_a_tree(model)
    if len(outputs) != 1 or not torch.allclose(logits[0, :2], logits[1, :2], 1e-4, 1e-4):
        raise source.refusal("it is not a causal language model: it would see the answer")
    return Base(model, type(head) is nn.Linear and torch.equal(outputs[0], logits), longest)


def greedy_decoding(shape: TextShape) -> Any:
    """The settings under which `generate` writes what memlab scores: no sampling, no penalties."""
    ends = [shape.end_token, *shape.other_end_tokens]
    return GenerationConfig(do_sample=False, eos_token_id=ends, pad_token_id=shape.end_token)


class LanguageModel(nn.Module):
    """Reads a prompt, then predicts its answer. `model` is that of `peft` or `transformers`.

    `forward` gives plain logits. Training and evaluation use `loss` and `log_odds`, which give what
    would follow from those.
    """

    allowed: Tensor | None

    def __init__(self, model: Any, shape: TextShape, base: Base, template: str | None) -> None:
        super().__init__()
        self.model, self.shape, self.template = model, shape, template
        self.plain_head, self.longest_in_a_tree = base.plain_head, base.longest_in_a_tree
        self.lower_layers: LowerLayers | None = None
        self.base_checksum = base.checksum if hasattr(model, "peft_config") else None
        allowed = torch.tensor(shape.answer_tokens) if shape.answer_tokens else None
        self.register_buffer("allowed", allowed, persistent=False)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)  # the dropout of pretraining would only hinder memorizing

    def forward(self, inputs: Tensor, targets: Tensor, dropout: Dropout | None = None) -> Tensor:
        """Logits for each target token. Those for the padding after an answer's end are zeros."""
        scored = self.shape.scored(targets)
        found = self._run(inputs, targets, scored, through_head=True)
        if self.allowed is not None:
            barred = torch.ones_like(found[0], dtype=torch.bool).index_fill_(0, self.allowed, False)
            found = found.masked_fill(barred, -torch.inf)
        return found.new_zeros(*targets.shape, found.shape[1]).index_put((scored,), found)

    def loss(self, inputs: Tensor, targets: Tensor, shares: Tensor) -> Tensor:
        """The cross-entropy of the target tokens, summed with `shares` as their weights."""
        scored = self.shape.scored(targets)
        found = self._run(inputs, targets, scored, through_head=not self.plain_head).float()
        return -(self._predict(found, targets[scored])[0] * shares[scored]).sum()

    def log_odds(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Two rows: each target token's log-probability, and that of the likeliest wrong token.

        Where the model would end an answer with another of its end tokens, nothing is wrong.
        """
        scored = self.shape.scored(targets)
        found = self._run(inputs, targets, scored, through_head=not self.plain_head).float()
        true, rival = self._predict(found, targets[scored])
        if self.shape.other_end_tokens:
            ends = torch.tensor(self.shape.other_end_tokens, device=targets.device)
            (beaten,) = torch.where((targets[scored] == self.shape.end_token) & (true <= rival))
            for part in beaten.split(max(1, LOGITS_IN_A_PART // self.shape.target_vocabulary)):
                logits = self._logits(found[part]) if self.plain_head else found[part]
                rival[part[torch.isin(logits.argmax(1), ends)]] = -torch.inf
        rows = torch.zeros(2, *targets.shape, device=targets.device)
        rows[:, scored] = torch.stack([true, rival])
        return rows.flatten(1)

    def logits_in_parts(self, inputs: Tensor, targets: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The logits of the scored target tokens, row by row, and which of each row is true.

        Each part has a few tokens, and a column for each token that the model may choose.
        """
        scored, allowed = self.shape.scored(targets), self.allowed
        states, true = self._run(inputs, targets, scored, through_head=False), targets[scored]
        if allowed is not None:
            true = torch.searchsorted(allowed, true)
        width = len(allowed) if allowed is not None and self.plain_head else self.shape.padding
        rows = max(1, LOGITS_IN_A_PART // width)
        for part, true_part in zip(states.split(rows), true.split(rows), strict=True):
            yield self._logits(part), true_part

    def keep_lower_layers(self, inputs: Tensor, targets: Tensor) -> None:
        """Runs the layers below the first adapter on these examples now, and never again."""
        texts = self._texts(inputs, targets, self.shape.scored(targets))
        readings = map(self._reading, texts.split(max(1, TOKENS_AT_ONCE // texts.shape[1])))
        self.lower_layers = LowerLayers.of(self.model, readings, int((texts != ENDED).sum()))

    def adapter_files(self) -> dict[str, bytes]:
        """The adapter, if there is one, and the settings to decode it with, by file name."""
        if not hasattr(self.model, "peft_config"):
            return {}
        files = adapter_files(self.model)
        files[GENERATION] = greedy_decoding(self.shape).to_json_string().encode()
        if self.template:
            files["chat_template.jinja"] = self.template.encode()
        if self.shape.answer_tokens:
            files["answer_tokens.json"] = json.dumps(self.shape.answer_tokens).encode()
        return files

    def _predict(self, found: Tensor, true: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probabilities of the `true` tokens, and of the likeliest others.

        `found` is a plain head's input, or any other head's logits.
        """
        allowed = self.allowed
        if allowed is not None:
            true = torch.searchsorted(allowed, true)
        if not self.plain_head:
            log_odds = (found if allowed is None else found[:, allowed]).log_softmax(1)
            others = log_odds.detach().scatter(1, true[:, None], -torch.inf)
            return log_odds.gather(1, true[:, None])[:, 0], others.amax(1)
        # In float32 at any precision: a logit may be in the hundreds, where bf16 steps by ones.
        with torch.autocast(found.device.type, enabled=False):
            return HeadInPieces.apply(found, *self._head(), true)

    def _head(self) -> tuple[Tensor, Tensor | None]:
        """The weight and the bias of a plain head, for the tokens that the model may choose."""
        head, rows = self.model.get_output_embeddings(), self.allowed
        if rows is None:
            return head.weight, head.bias
        return head.weight[rows], None if head.bias is None else head.bias[rows]

    def _logits(self, states: Tensor) -> Tensor:
        """The logits of the tokens that the model may choose, from the head's input."""
        if self.plain_head:
            return F.linear(states, *self._head())
        # Only the model knows how it scales or caps them, so it is run on a token that is ignored.
        token = torch.zeros(1, 1, dtype=torch.long, device=states.device)
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda *_: states[None]):
            logits = self.model(input_ids=token, use_cache=False).logits[0]
        return logits if self.allowed is None else logits[:, self.allowed]

    def _texts(self, inputs: Tensor, targets: Tensor, scored: Tensor) -> Tensor:
        """What the model reads of each example: its prompt and all but the end of its answer."""
        real = torch.cat([inputs != self.shape.padding, scored[:, 1:]], dim=1)
        order = (~real).argsort(dim=1, stable=True)[:, : int(real.sum(1).max())]
        return torch.cat([inputs, targets[:, :-1]], dim=1).where(real, ENDED).gather(1, order)

    def _reading(self, texts: Tensor) -> Reading:
        fits = texts.shape[1] <= self.longest_in_a_tree
        return Reading.tree(texts) if fits else Reading.padded(texts)

    def _run(self, inputs: Tensor, targets: Tensor, scored: Tensor, through_head: bool) -> Tensor:
        """A row for each `scored` target token: the logits that predict it, or the head's input."""
        reading = self._reading(self._texts(inputs, targets, scored))
        example, place = scored.nonzero(as_tuple=True)
        prompt_lengths = (inputs != self.shape.padding).sum(1)
        position = reading.position[example, prompt_lengths[example] - 1 + place]
        with self.lower_layers.skipped(reading) if self.lower_layers else nullcontext():
            if not through_head:
                return reading.head_input(self.model).flatten(0, 1)[position]
            head = self.model.get_output_embeddings()
            with head.register_forward_pre_hook(lambda _, x: x[0].flatten(0, 1)[position][None]):
                return reading.run(self.model)[0]


class Piece(NamedTuple):
    """The logits of some of the vocabulary, with minus infinity in place of the true token's."""

    tokens: slice
    logits: Tensor  # [position, token]
    true: Tensor  # each true token's logit; 0 if it is in another piece


def pieces(states: Tensor, weight: Tensor, bias: Tensor | None, true: Tensor) -> Iterator[Piece]:
    budget = LOGITS_IN_A_PIECE["cuda" if states.is_cuda else "cpu"]
    width = max(NARROWEST_PIECE, budget // len(states) // 64 * 64)
    piece_of, column = (true // width)[:, None], (true % width)[:, None]
    for number, start in enumerate(range(0, len(weight), width)):
        tokens, here = slice(start, start + width), piece_of == number
        logits = F.linear(states, weight[tokens], None if bias is None else bias[tokens])
        index = column * here
        found = logits.gather(1, index)
        logits.scatter_(1, index, found.masked_fill(here, -torch.inf))
        yield Piece(tokens, logits, found.where(here, 0))


class HeadInPieces(torch.autograd.Function):
    """A linear head and its softmax: the true token's log-probability, and the likeliest other's.

    The sum of exponentials is rescaled whenever a larger logit turns up (Milakov and Gimelshein,
    arXiv 1805.02867). So is the sum of the head's rows weighted by them, which is all that the
    gradient of `states` needs. A frozen head is therefore read only once.
    """

    @staticmethod
    def forward(
        context: Any, states: Tensor, weight: Tensor, bias: Tensor | None, true: Tensor
    ) -> tuple[Tensor, Tensor]:
        # Each of these is over the wrong tokens alone, so a loss near zero keeps its digits.
        top = states.new_full((len(states), 1), -torch.inf)
        total, weighted = torch.zeros_like(top), torch.zeros_like(states)
        true_logit = torch.zeros_like(top)
        for piece in pieces(states, weight, bias, true):
            true_logit += piece.true
            before, top = top, torch.maximum(top, piece.logits.amax(1, keepdim=True))
            odds, shrink = piece.logits.sub_(top).exp_(), (before - top).exp_()
            total = odds.sum(1, keepdim=True).addcmul_(total, shrink)
            if context.needs_input_grad[0]:
                weighted.mul_(shrink).addmm_(odds, weight[piece.tokens])
        wrong = top - true_logit + total.log()  # the log-odds against the true token
        log_probability = -F.softplus(wrong)
        rival = (top - true_logit + log_probability)[:, 0]
        context.save_for_backward(states, weight, bias, true, weighted / total, top, total, wrong)
        context.mark_non_differentiable(rival)
        return log_probability[:, 0], rival

    @staticmethod
    def backward(context: Any, outer: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        states, weight, bias, true, mean_row, top, total, wrong = context.saved_tensors
        pull = outer[:, None] * wrong.sigmoid()  # toward the true token, and away from the others
        of_states = pull * (weight[true] - mean_row)
        if not any(context.needs_input_grad[1:]):
            return of_states, None, None, None
        of_weight, of_bias = torch.empty_like(weight), weight.new_empty(len(weight))
        for piece in pieces(states, weight, bias, true):
            push = piece.logits.sub_(top).exp_().mul_(-pull / total)
            of_weight[piece.tokens], of_bias[piece.tokens] = push.T @ states, push.sum(0)
        of_weight.index_add_(0, true, pull * states)
        of_bias.index_add_(0, true, pull[:, 0])
        return of_states, of_weight, None if bias is None else of_bias, None
