"""All of a pass's dropout masks from one hash, since a GPU pays for each operation launched."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from memlab.models.layers import Dropout, hashed
from memlab.training.job import Job


class Masks:
    """Draws a built-in model's masks for several trials, with the bits that `Dropout` gives."""

    def __init__(self, job: Job, plain: nn.Module, device: torch.device) -> None:
        calls, shape = Calls(), job.shape
        lengths = shape.input_length, shape.target_length
        with torch.no_grad():
            plain(*(torch.zeros(1, n, dtype=torch.int64, device=device) for n in lengths), calls)
        self.sizes, self.scale = calls.sizes, 1 / (1 - calls.rate)
        if self.sizes:  # for each element of one example's masks, side by side
            self.salt, self.cutoff, self.size, self.place = torch.cat(calls.tables, 1).to(device)

    def draw(self, keys: Tensor, examples: slice) -> Dropout:
        if not self.sizes:
            return Dropout()
        example = torch.arange(examples.start, examples.stop, dtype=torch.int32, device=keys.device)
        low, high = keys[..., None, None].unbind(-3)
        kept = (
            hashed(example[:, None] * self.size + self.place, low, high + self.salt) >= self.cutoff
        )
        return Drawn(keys, (kept * self.scale).split(self.sizes, -1))


class Calls(Dropout):
    """Notes the masks that one example asks for. A built-in model has one rate for them all."""

    def __init__(self) -> None:
        super().__init__(torch.empty(0))
        self.rate = 0.0
        self.sizes: list[int] = []
        self.tables: list[Tensor] = []

    def __call__(self, x: Tensor, rate: float, relu: bool = False) -> Tensor:
        if rate:
            salt, _, cutoff = self.next_call(rate, size := x.numel())
            constants = torch.tensor([[salt], [cutoff], [size]]).expand(3, size)
            self.tables.append(torch.cat([constants, torch.arange(size)[None]]).int())
            self.rate, self.sizes = rate, [*self.sizes, size]
        return x


class Drawn(Dropout):
    """Applies masks that were drawn beforehand, in order."""

    def __init__(self, keys: Tensor, masks: Sequence[Tensor]) -> None:
        super().__init__(keys)
        self.masks = iter(masks)

    def __call__(self, x: Tensor, rate: float, relu: bool = False) -> Tensor:
        x, mask = x.relu() if relu else x, next(self.masks)
        return (x.reshape(mask.shape) * mask).to(x.dtype).view(x.shape)
