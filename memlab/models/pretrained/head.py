"""A language model's head and its softmax, computed without ever holding all of the logits.

For a small model nearly all the work of an update is in the head, which gives a logit for each of
some 50,000 tokens. Here it runs on one piece of the vocabulary at a time, so that the logits stay
in the processor's cache.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from memlab.models.pretrained.products import linear

LOGITS_IN_A_PIECE = {"cpu": 2**18, "cuda": 2**25}
NARROWEST_PIECE = 256  # tokens; a narrower matrix product is slow


class Piece(NamedTuple):
    """The logits of some of the vocabulary, with minus infinity in place of the true token's."""

    tokens: slice
    logits: Tensor  # [position, token]
    true: Tensor  # each true token's logit; 0 if it is in another piece


def pieces(states: Tensor, weight: Tensor, bias: Tensor | None, true: Tensor) -> Iterator[Piece]:
    """Yields the logits of `states` under a linear head, a piece of the vocabulary at a time."""
    budget = LOGITS_IN_A_PIECE["cuda" if states.is_cuda else "cpu"]
    width = max(NARROWEST_PIECE, budget // len(states) // 64 * 64)
    piece_of_true = (true // width)[:, None]
    column_of_true = (true % width)[:, None]
    for number, start in enumerate(range(0, len(weight), width)):
        tokens = slice(start, start + width)
        logits = linear(states, weight[tokens], None if bias is None else bias[tokens])
        is_here = piece_of_true == number
        column = column_of_true.where(is_here, 0)
        at_column = logits.gather(1, column)
        logits.scatter_(1, column, at_column.masked_fill(is_here, -torch.inf))
        yield Piece(tokens, logits, at_column.where(is_here, 0))


class HeadInPieces(torch.autograd.Function):
    """A linear head and its softmax: the true token's log-probability, and the likeliest other's.

    The sum of exponentials is rescaled whenever a larger logit turns up (the online softmax of
    Milakov and Gimelshein, arXiv 1805.02867). So is the sum of the head's rows weighted by them,
    which is all that the gradient of `states` needs. A frozen head is therefore read only once.
    """

    @staticmethod
    def forward(
        context: Any, states: Tensor, weight: Tensor, bias: Tensor | None, true: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns two log-probabilities for each row of `states`: of `true`, and of its rival."""
        # Each of these is over the wrong tokens alone, so a loss near zero keeps its digits.
        top = states.new_full((len(states), 1), -torch.inf)
        total = torch.zeros_like(top)
        weighted_rows = torch.zeros_like(states)
        true_logit = torch.zeros_like(top)
        for piece in pieces(states, weight, bias, true):
            true_logit += piece.true
            new_top = torch.maximum(top, piece.logits.amax(1, keepdim=True))
            shrink = (top - new_top).exp_()
            top = new_top
            odds = piece.logits.sub_(top).exp_()
            total = odds.sum(1, keepdim=True).addcmul_(total, shrink)
            if context.needs_input_grad[0]:
                weighted_rows.mul_(shrink).add_(linear(odds, weight[piece.tokens].T))
        log_odds_against = top - true_logit + total.log()
        log_probability = -F.softplus(log_odds_against)
        rival = (top - true_logit + log_probability)[:, 0]
        mean_row = weighted_rows / total
        context.save_for_backward(
            states, weight, bias, true, mean_row, top, total, log_odds_against
        )
        context.mark_non_differentiable(rival)
        return log_probability[:, 0], rival

    @staticmethod
    def backward(context: Any, outer: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        """Returns the gradients of `states`, `weight` and `bias`, from that of the first output."""
        states, weight, bias, true, mean_row, top, total, log_odds_against = context.saved_tensors
        # The pull is toward the true token, and the push away from the others.
        pull = outer[:, None] * log_odds_against.sigmoid()
        of_states = pull * (weight[true] - mean_row)
        if not any(context.needs_input_grad[1:]):
            return of_states, None, None, None
        of_weight = torch.empty_like(weight)
        of_bias = weight.new_empty(len(weight))
        for piece in pieces(states, weight, bias, true):
            push = piece.logits.sub_(top).exp_().mul_(-pull / total)
            of_weight[piece.tokens] = push.T @ states
            of_bias[piece.tokens] = push.sum(0)
        of_weight.index_add_(0, true, pull * states)
        of_bias.index_add_(0, true, pull[:, 0])
        return of_states, of_weight, None if bias is None else of_bias, None
