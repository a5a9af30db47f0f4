"""Calibrated bits, against a plain optimizer and against what a model is known to hold."""

import math

import numpy as np
import pytest
import torch
from scipy import optimize, special

import memlab
from memlab.training.calibration import GUESSING, TEMPERATURES, calibrated_length
from tests.support import train


def best_length(logits, true):
    """The shortest code at any temperature and share of guessing, which are not paid for."""

    def length(point):
        chances = special.softmax(logits / math.exp(point[0]), 1)[np.arange(len(true)), true]
        guessing = special.expit(point[1])
        return -np.log2((1 - guessing) * chances + guessing / logits.shape[1]).sum()

    return min(optimize.minimize(length, [t, -2], method="Nelder-Mead").fun for t in (0, 2))


@pytest.mark.parametrize(("known", "confidence"), [(0.1, 30), (0.6, 30), (0.9, 3), (1, 1)])
def test_it_is_just_above_the_best_code_in_any_parts(known, confidence):
    rng = np.random.default_rng(0)
    true, logits = rng.integers(12, size=2000), rng.normal(size=(2000, 12))
    logits[np.arange(2000), true] += 3 * (rng.random(2000) < known)
    logits = torch.tensor(logits * confidence)
    found = calibrated_length(zip(logits.split(700), torch.tensor(true).split(700), strict=True))
    best, entropy = best_length(logits.numpy(), true), 2000 * math.log2(12)
    assert best < found < best + 10 + 0.03 * (entropy - best)


@pytest.mark.parametrize("choices", [5, 5000])
def test_it_is_the_length_that_a_softmax_at_each_temperature_gives(choices):
    torch.manual_seed(0)
    logits = 9 * torch.randn(40, choices)
    true = logits.argmax(1).where(torch.rand(40) < 0.7, 0)
    chances = (logits.double() / TEMPERATURES[:, None, None]).softmax(2)[:, range(40), true]
    mixed = GUESSING[:, None, None] / choices + (1 - GUESSING[:, None, None]) * chances
    shortest = 1 + 9 - mixed.log2().sum(2).max().item()
    assert calibrated_length([(logits, true)]) == pytest.approx(shortest, rel=1e-5)


def test_a_model_that_knows_nothing_saves_nothing():
    torch.manual_seed(0)
    for _ in range(20):
        assert calibrated_length([(5 * torch.randn(30, 4), torch.randint(4, (30,)))]) > 60


@pytest.mark.slow
def test_rounded_weights_and_rare_examples_no_longer_hide_what_is_stored(tmp_path):
    """The expected figures are those of a plain PyTorch loop."""
    model = "study=bits model.hidden_size=24 protocol.lr=0.03"
    train(f"{model} size=[300,750] study.quantize=[4,3]", tmp_path / "rounded")
    table = memlab.load(tmp_path / "rounded").bits_by_size.dropna(subset="weight_bits")
    assert table["bits_per_parameter"].tolist() == pytest.approx([0.82, 0.37, 0.37, 0.1], abs=0.1)
    assert (table["bits_raw"] < 0).all()
    train(f"{model} size=3k task.zipf=1.5 protocol.max_epochs=250", tmp_path / "zipf")
    (row,) = memlab.load(tmp_path / "zipf").bits_by_size.itertuples()
    assert row.bits_raw < 0 and row.bits_per_parameter == pytest.approx(0.37, abs=0.08)
