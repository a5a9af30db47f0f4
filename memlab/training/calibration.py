"""The bits that a model needs to write its training targets, once it is no longer overconfident.

A model's plain loss charges it for every confident mistake, so it can seem to hold nothing while
it recites. Here its logits are divided by a temperature, and mixed with a share of guessing. Both
are fitted to the targets, and naming them is paid for in bits, so the result is the length of a
real code: what it saves on the targets' entropy is a lower bound on what the model holds.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

TEMPERATURES = 2 ** (torch.arange(-4, 28) / 4)  # from a half to 108
GUESSING = torch.tensor([0, *(2.0**-k for k in range(9, 1, -1)), 0.4, 0.55, 0.7, 0.8, 0.9, 0.96, 1])
STEPS_TO_DOUBLE = 4  # of `TEMPERATURES`
NUMBERS_AT_ONCE = 2**19
FEW_CHOICES = 64  # a reduction over a last axis this short is slow


def calibrated_length(parts: Iterable[tuple[Tensor, Tensor]]) -> float | None:
    """Returns the length in bits of the shortest such code; None if a logit is not a number.

    Each part is the logits of some target tokens, as [token, choice], and the true choices.
    """
    nats = torch.zeros(len(GUESSING), len(TEMPERATURES), dtype=torch.float64)
    for logits, true in parts:
        per_token = max(STEPS_TO_DOUBLE * logits.shape[1], nats.numel())
        rows = max(1, NUMBERS_AT_ONCE // per_token)
        for piece in zip(logits.float().split(rows), true.split(rows), strict=True):
            nats += _losses(*piece).cpu()
    bits = nats / math.log(2)
    # One bit says whether the model is used as it is. If not, the pair has to be named.
    as_it_is = bits[0, TEMPERATURES == 1].item()
    length = 1 + min(as_it_is, bits.min().item() + math.log2(bits.numel()))
    return length if math.isfinite(length) else None


def _losses(logits: Tensor, true: Tensor) -> Tensor:
    """Returns the total loss in nats, for each share of guessing and each temperature."""
    coldness = 1 / TEMPERATURES.to(logits.device)
    guessing = GUESSING.to(logits.device)[1:, None]
    below_top = (logits - logits.amax(1, keepdim=True)).T  # [choice, token]
    if len(below_top) <= FEW_CHOICES:
        below_top = below_top.contiguous()
    plain = coldness[:, None] * below_top.gather(0, true[None]) - _log_sums(below_top, coldness)
    chances = plain.clamp(min=-60).exp_().flatten()
    mixed = torch.addcmul(guessing / len(below_top), 1 - guessing, chances).log_()
    return -torch.cat([plain.sum(1)[None], mixed.view(-1, *plain.shape).sum(2)])


def _log_sums(below_top: Tensor, coldness: Tensor) -> Tensor:
    """Returns the softmax's log-normalizer for each inverse temperature and each token.

    Halving a temperature squares its exponentials, so only the highest few need `exp`.
    """
    # Numbers too small for float32 take a slow path, and change nothing here.
    odds = (coldness[-STEPS_TO_DOUBLE:, None, None] * below_top).clamp_(min=-60).exp_()
    sums = [odds.sum(1)]
    for _ in range(len(coldness) // STEPS_TO_DOUBLE - 1):
        sums.append(odds.mul_(odds).sum(1))
    return torch.cat(sums[::-1]).log_()
