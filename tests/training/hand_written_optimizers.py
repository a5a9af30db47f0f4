"""Optimizers in the styles that people write them in."""

import torch
from torch.optim import SGD, AdamW, Optimizer


def weights(optimizer):
    return [weight for group in optimizer.param_groups for weight in group["params"]]


class Unchanged(AdamW):
    def step(self, closure=None):
        return super().step(closure)


class IgnoresClosure(SGD):
    def step(self, closure=None):
        super().step()


class TakesNoClosure(SGD):
    def step(self):
        super().step()


class RequiresClosure(SGD):
    @torch.no_grad()
    def step(self, closure):
        loss = closure()
        for group in self.param_groups:
            for weight in group["params"]:
                weight -= group["lr"] * weight.grad / (1 + loss)


class IdleWithoutClosure(SGD):
    def step(self, closure=None):
        if closure:
            super().step(closure)


class HalvesGradients(SGD):
    def step(self, closure=None):
        for weight in weights(self):
            if weight.grad is not None:
                weight.grad.mul_(0.5)
        return super().step(closure)


class ClipsGradients(SGD):
    def step(self, closure=None):
        torch.nn.utils.clip_grad_norm_(weights(self), 0.5)
        return super().step(closure)


class ShrinksFirst(SGD):
    def step(self, closure=None):
        for weight in weights(self):
            weight.data.mul_(0.9)
        return super().step(closure)


class Sharpness(SGD):
    """Reads the gradients, climbs along them, and calls the closure there."""

    @torch.no_grad()
    def step(self, closure=None):
        climbs = {w: 0.5 * w.grad for w in weights(self) if w.grad is not None}
        for weight, climb in climbs.items():
            weight += climb
        with torch.enable_grad():
            closure()
        for weight, climb in climbs.items():
            weight -= climb
        super().step()


class TwoSteps(SGD):
    def step(self, closure):
        super().step(closure)
        super().step(closure)


class Noisy(SGD):
    def step(self, closure=None):
        super().step(closure)
        for weight in weights(self):
            weight.data += 0 * torch.randn_like(weight)


class PassesOn(AdamW):
    def __init__(self, params, **settings):
        super().__init__(params, **settings)


class PassesOnToSGD(SGD):
    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)


class FixesBetas(AdamW):
    def __init__(self, params, **settings):
        super().__init__(params, betas=(0.5, 0.6), **settings)


class Swallows(AdamW):
    def __init__(self, params, lr, **ignored):
        super().__init__(params, lr, weight_decay=0.25)


class Signed(Optimizer):
    def __init__(self, params, lr=1e-4, betas=(0.9, 0.99)):
        super().__init__(params, {"lr": lr, "betas": betas})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for weight in group["params"]:
                weight -= group["lr"] * group["betas"][1] * weight.grad.sign()


class ThreeBetas(AdamW):
    def __init__(self, params, lr, betas=(0.7, 0.8, 0.9)):
        first, second, _ = betas
        super().__init__(params, lr, (first, second), weight_decay=0)


class OwnRates(SGD):
    def __init__(self, params, lr, weight_decay=0):
        vectors = [p for p in params if p.ndim == 1]
        matrices = [p for p in params if p.ndim == 2]
        groups = [{"params": vectors, "lr": lr / 10}, {"params": matrices}]
        super().__init__(groups, lr, weight_decay=weight_decay)


class DecaysItsRate(SGD):
    def step(self, closure=None):
        super().step(closure)
        for group in self.param_groups:
            group["lr"] *= 0.8


class Averaging(SGD):
    """Like a schedule-free optimizer, it swaps in averaged weights for evaluation."""

    training = False

    def train(self):
        self._swap(not self.training)
        self.training = True

    def eval(self):
        self._swap(self.training)
        self.training = False

    def _swap(self, wanted):
        for weight in weights(self) * wanted:
            state = self.state[weight]
            weight.data, state["other"] = state.get("other", weight.data).clone(), weight.data

    def step(self, closure=None):
        assert self.training
        super().step(closure)
        for weight in weights(self):
            self.state[weight]["other"].lerp_(weight.data, 0.3)


class CountsOutsideItsState(SGD):
    steps = 0

    def step(self, closure=None):
        self.steps += 1
        return super().step(closure) if self.steps % 3 == 0 else closure and closure()


class OwnMuon(torch.optim.Muon):
    pass


def factory(params, lr, weight_decay):
    return SGD(params, lr, momentum=0.5, weight_decay=weight_decay)
