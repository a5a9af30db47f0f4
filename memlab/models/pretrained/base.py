"""Loads a published model once in each process, and finds out how it may be run."""

import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import torch
from torch import nn

from memlab.models.pretrained.hub import Source, quiet
from memlab.models.pretrained.shortcuts import longest_in_a_tree
from memlab.models.probes import checksum, one_thread

LEAST_LEAK = 1e-6  # of the gradient that earlier tokens get; a causal model's is exactly 0
TWINS = 0.02  # two rows of a head are alike within this share of the rows' usual spread


@dataclass(frozen=True)
class Base:
    """A model as it was published, from which each trial's is made."""

    model: Any
    plain_head: bool  # whether the logits are the head's outputs, neither scaled nor capped
    longest_in_a_tree: float  # the tokens of a text that may share its prefix with others

    @cached_property
    def checksum(self) -> int:
        """A checksum of its weights, which no trial changes."""
        return checksum(p for _, p in self.model.named_parameters(remove_duplicate=False))

    def copy(self, frozen: bool) -> Any:
        """Returns a copy of the model. If `frozen`, it shares the weights, and takes no memory."""
        weights = self.model.parameters() if frozen else ()
        shared = {id(p): nn.Parameter(p.data, requires_grad=False) for p in weights}
        return copy.deepcopy(self.model, shared)

    @torch.no_grad()
    def is_untrained(self, token: int) -> bool:
        """Returns whether the head's row for a token has a twin, as rows that no text used do.

        No change below the head can make the model prefer such a token to its twins.
        """
        rows = self.model.get_output_embeddings().weight
        points = torch.stack([rows.mean(0), rows[token]])
        # The other way loses small distances to rounding, and copies the head.
        from_mean, from_token = torch.cdist(
            points, rows, compute_mode="donot_use_mm_for_euclid_dist"
        )
        return bool((from_token < TWINS * from_mean.median()).sum() > 1)


@lru_cache(maxsize=1)
def loaded_once(source: Source) -> Base:
    """Loads a model and probes it. The cache keeps it for the process's next trials.

    Raises:
        SettingError: If the model does not run, or is not a causal language model.
    """
    # Neither the caller's random numbers nor its mode may depend on whether it was loaded before.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), one_thread():
        model = source.load().eval()
        model.name_or_path = str(source.local or source.name)  # an adapter's files name it
        with source.blamed("running it"), torch.enable_grad():
            is_causal, plain_head = _probe(model)
        if not is_causal:
            raise source.refusal("it is not a causal language model: it would see the answer")
        with quiet(), torch.no_grad():
            return Base(model, plain_head, longest_in_a_tree(model))


def _probe(model: Any) -> tuple[bool, bool]:
    """Runs three tokens; returns whether the model is causal, and whether its head is plain.

    It is causal if the first two positions' logits have no gradient in the third token's
    embedding. Unlike a comparison of logits, that does not depend on rounding.
    """
    head = model.get_output_embeddings()
    embedded, head_outputs = [], []

    def track(_: nn.Module, given: Any, output: torch.Tensor) -> torch.Tensor:
        embedded.append(output.detach().requires_grad_())
        return embedded[-1].clone()

    with (
        model.get_input_embeddings().register_forward_hook(track),
        head.register_forward_hook(lambda _, given, output: head_outputs.append(output.clone())),
    ):
        logits = model(input_ids=torch.tensor([[5, 6, 7]], device="cpu"), use_cache=False).logits
    if len(head_outputs) != 1:
        return False, False
    (gradient,) = torch.autograd.grad(logits[0, :2, 5].sum(), embedded[0])
    by_token = gradient.reshape(3, -1).norm(dim=1)
    is_causal = not by_token[2] > LEAST_LEAK * by_token[:2].sum()
    return is_causal, type(head) is nn.Linear and torch.equal(head_outputs[0], logits)
