"""A pretrained model as memlab trains and scores it, with logits only where a token is scored."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from memlab.models.layers import Dropout
from memlab.models.pretrained.base import Base
from memlab.models.pretrained.head import HeadInPieces
from memlab.models.pretrained.products import linear, speed_up
from memlab.models.pretrained.shortcuts import ENDED, LowerLayers, Reading
from memlab.tasks.text import TextShape

LOGITS_IN_A_PART = 2**22  # of `logits_in_parts`
TOKENS_AT_ONCE = 1024  # in `prepare`


class Text(NamedTuple):
    """A prompt and what follows it, in tokens. Only what follows is scored."""

    prompt: list[int]
    continuation: list[int]


def greedy_decoding(shape: TextShape) -> Any:
    """Returns settings under which `generate` writes what memlab scores: greedy, no penalties."""
    ends = [shape.end_token, *shape.other_end_tokens]
    return GenerationConfig(do_sample=False, eos_token_id=ends, pad_token_id=shape.end_token)


class LanguageModel(nn.Module):
    """Reads a prompt, then predicts its answer.

    `forward` gives plain logits. Training and evaluation use `loss` and `log_probabilities`, which
    give what would follow from those without holding them all. A *state* is what the head is given
    at one position.

    Attributes:
        model: The model of `peft` or `transformers`.
        allowed: The tokens that an answer may have, in order; None if it may have any.
    """

    allowed: Tensor | None

    def __init__(self, model: Any, shape: TextShape, base: Base) -> None:
        super().__init__()
        self.model = model
        self.shape = shape
        self.plain_head = base.plain_head
        self.longest_in_a_tree = base.longest_in_a_tree
        self.lower_layers: LowerLayers | None = None
        self.base_checksum = base.checksum if self.has_adapter else None
        allowed = torch.tensor(shape.answer_tokens) if shape.answer_tokens else None
        self.register_buffer("allowed", allowed, persistent=False)
        self.eval()

    @property
    def has_adapter(self) -> bool:
        """Whether `model` is one of peft's."""
        return hasattr(self.model, "peft_config")

    def train(self, mode: bool = True) -> Self:
        """Stays in evaluation mode, since the dropout of pretraining would hinder memorizing."""
        return super().train(False)

    def prepare(self, examples: Tensor) -> None:
        """Gets ready to train on these rows of input and target tokens.

        It switches to faster linear layers, and runs the layers below the first adapter on the
        examples now and never again.
        """
        speed_up(self.model)
        inputs, targets = examples.long().tensor_split([self.shape.input_length], dim=1)
        texts = self._joined(inputs, targets, self.shape.scored(targets))
        readings = map(self._reading, texts.split(max(1, TOKENS_AT_ONCE // texts.shape[1])))
        self.lower_layers = LowerLayers.of(self.model, readings, int((texts != ENDED).sum()))

    # On a task's examples, where the softmax covers the allowed tokens

    def forward(self, inputs: Tensor, targets: Tensor, dropout: Dropout | None = None) -> Tensor:
        """Returns logits for each target token. Those for the padding after its end are zeros."""
        scored = self.shape.scored(targets)
        logits = self.logits(self._answer_states(inputs, targets, scored))
        if self.allowed is not None:
            barred = torch.ones_like(logits[0], dtype=torch.bool)
            logits = logits.masked_fill(barred.index_fill_(0, self.allowed, False), -torch.inf)
        return logits.new_zeros(*targets.shape, logits.shape[1]).index_put((scored,), logits)

    def loss(self, inputs: Tensor, targets: Tensor, token_weights: Tensor) -> Tensor:
        """Returns the cross-entropy of the target tokens, as a weighted sum."""
        scored = self.shape.scored(targets)
        states = self._answer_states(inputs, targets, scored)
        true, _ = self.predict(states, targets[scored], self.allowed)
        return -(true * token_weights[scored]).sum()

    def log_probabilities(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Returns two rows: each target token's log-probability, and the likeliest wrong token's.

        Where the model would end an answer with another of its end tokens, nothing is wrong.
        """
        scored = self.shape.scored(targets)
        states = self._answer_states(inputs, targets, scored)
        true, rival = self.predict(states, targets[scored], self.allowed)
        if self.shape.other_end_tokens:
            ends = torch.tensor(self.shape.other_end_tokens, device=targets.device)
            (beaten,) = torch.where((targets[scored] == self.shape.end_token) & (true <= rival))
            for part in beaten.split(max(1, LOGITS_IN_A_PART // self.shape.target_vocabulary)):
                chosen = self.logits(states[part]).argmax(1)
                rival[part[torch.isin(chosen, ends)]] = -torch.inf
        rows = torch.zeros(2, *targets.shape, device=targets.device)
        rows[:, scored] = torch.stack([true, rival])
        return rows.flatten(1)

    def logits_in_parts(self, inputs: Tensor, targets: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields the logits of a few scored target tokens at a time, and the true ones' columns.

        There is a column for each token that the model may choose.
        """
        scored = self.shape.scored(targets)
        states = self._answer_states(inputs, targets, scored)
        true = targets[scored]
        width = self.shape.target_vocabulary
        if self.allowed is not None:
            true = torch.searchsorted(self.allowed, true)
            width = len(self.allowed) if self.plain_head else width
        rows = max(1, LOGITS_IN_A_PART // width)
        for part, true_part in zip(states.split(rows), true.split(rows), strict=True):
            yield self.logits(part, self.allowed), true_part

    # On any text

    def states(self, texts: Sequence[Text]) -> Tensor:
        """Returns the state that predicts each token of each text's continuation, in order."""
        device = self.model.device
        rows = [torch.tensor(text.prompt + text.continuation[:-1]) for text in texts]
        predicting = [
            (number, len(text.prompt) - 1 + place)
            for number, text in enumerate(texts)
            for place in range(len(text.continuation))
        ]
        padded = pad_sequence(rows, batch_first=True, padding_value=ENDED).to(device)
        return self._states_at(padded, *torch.tensor(predicting, device=device).T)

    def logits(self, states: Tensor, tokens: Tensor | None = None) -> Tensor:
        """Returns a row of logits for each state: of these `tokens`, or else of every token."""
        if self.plain_head:
            return linear(states, *self._head(tokens))
        # Only the model knows how it scales or caps them, so it is run on a token that is ignored.
        ignored = torch.zeros(1, 1, dtype=torch.long, device=states.device)
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda *_: states[None]):
            logits = self.model(input_ids=ignored, use_cache=False).logits[0]
        return logits if tokens is None else logits[:, tokens]

    def predict(
        self, states: Tensor, true: Tensor, tokens: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns the log-probability of each state's `true` token, and of the likeliest other.

        The softmax covers the sorted `tokens`, or else every token. A true token that is not among
        them gets minus infinity.
        """
        column = true
        if tokens is not None:
            column = torch.searchsorted(tokens, true).clamp(max=len(tokens) - 1)
        if self.plain_head:
            # In float32 at any precision: a logit may be in the hundreds, where bf16 steps by ones.
            with torch.autocast(states.device.type, enabled=False):
                of_true, of_rival = HeadInPieces.apply(states.float(), *self._head(tokens), column)
        else:
            table = self.logits(states, tokens).float().log_softmax(1)
            of_true = table.gather(1, column[:, None])[:, 0]
            of_rival = table.detach().scatter(1, column[:, None], -torch.inf).amax(1)
        if tokens is not None:
            of_true = of_true.masked_fill(tokens[column] != true, -torch.inf)
        return of_true, of_rival

    def _head(self, tokens: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Returns the weight and the bias of a plain head: for these tokens, or else for all."""
        head = self.model.get_output_embeddings()
        if tokens is None:
            return head.weight, head.bias
        return head.weight[tokens], None if head.bias is None else head.bias[tokens]

    def _joined(self, inputs: Tensor, targets: Tensor, scored: Tensor) -> Tensor:
        """Joins each prompt to all but the last token of its answer, and pads on the right."""
        is_real = torch.cat([inputs != self.shape.padding, scored[:, 1:]], dim=1)
        order = (~is_real).argsort(dim=1, stable=True)[:, : int(is_real.sum(1).max())]
        return torch.cat([inputs, targets[:, :-1]], dim=1).where(is_real, ENDED).gather(1, order)

    def _reading(self, texts: Tensor) -> Reading:
        """Lays texts out as a prefix tree if the model can read them so, and else one to a row."""
        fits = texts.shape[1] <= self.longest_in_a_tree
        return Reading.tree(texts) if fits else Reading.padded(texts)

    def _answer_states(self, inputs: Tensor, targets: Tensor, scored: Tensor) -> Tensor:
        """Returns the state that predicts each `scored` target token."""
        example, place = scored.nonzero(as_tuple=True)
        prompt_lengths = (inputs != self.shape.padding).sum(1)
        texts = self._joined(inputs, targets, scored)
        return self._states_at(texts, example, prompt_lengths[example] - 1 + place)

    def _states_at(self, texts: Tensor, text: Tensor, place: Tensor) -> Tensor:
        """Runs the model on `texts`, and returns the state after each `texts[text, place]`."""
        reading = self._reading(texts)
        with self.lower_layers.skipped(reading) if self.lower_layers else nullcontext():
            return reading.head_input(self.model).flatten(0, 1)[reading.position[text, place]]
