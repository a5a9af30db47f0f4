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
NUMBERS_AT_ONCE = 2**19


def calibrated_length(parts: Iterable[tuple[Tensor, Tensor]]) -> float | None:
    """The length in bits of the shortest such code; None if a logit is not a number.

    Each part is the logits of some target tokens, as [token, choice], and the true choices.
    """
    nats = torch.zeros(len(GUESSING), len(TEMPERATURES), dtype=torch.float64)
    for logits, true in parts:
        rows = max(1, NUMBERS_AT_ONCE // len(TEMPERATURES) // max(logits.shape[1], len(GUESSING)))
        for piece in zip(logits.float().split(rows), true.split(rows), strict=True):
            nats += _losses(*piece).cpu()
    bits = nats / math.log(2)
    # One bit says whether the model is used as it is. If not, the pair has to be named.
    as_it_is = bits[0, TEMPERATURES == 1].item()
    length = 1 + min(as_it_is, bits.min().item() + math.log2(bits.numel()))
    return length if math.isfinite(length) else None


def _losses(logits: Tensor, true: Tensor) -> Tensor:
    """The total loss in nats, for each share of guessing and each temperature."""
    coldness, guessing = 1 / TEMPERATURES.to(logits.device), GUESSING.to(logits.device)[1:, None]
    # The choices go first because reductions over a short last axis are slow.
    below_top = (logits - logits.amax(1, keepdim=True)).T.contiguous()
    # Numbers too small for float32 take a slow path, and change nothing here.
    odds = (coldness[:, None, None] * below_top).clamp_(min=-60).exp_()
    plain = coldness[:, None] * below_top.gather(0, true[None]) - odds.sum(1).log_()
    chances = plain.clamp(min=-60).exp_().flatten()
    mixed = torch.addcmul(guessing / len(below_top), 1 - guessing, chances).log_()
    return -torch.cat([plain.sum(1)[None], mixed.view(-1, *plain.shape).sum(2)])
