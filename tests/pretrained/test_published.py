"""The real pythia-14m, which the first of these tests downloads."""

import pytest
from peft import PeftModel

import memlab
from experiments.adapter_benchmark import PHONE_BOOK, benchmark
from tests.pretrained import tiny

pytestmark = pytest.mark.slow
SOURCE = "EleutherAI/pythia-14m"


def test_its_losses_are_those_of_a_plain_loop_in_float64():
    words = [*PHONE_BOOK.split(), "protocol.max_updates=4", "protocol.batch_size=4"]
    gaps = benchmark(words)["largest gap in loss"]
    assert len(gaps) == 5 and gaps["memlab"] < 1e-3
    assert gaps.drop("memlab, answers=task").max() < 0.05  # so the peers do the same work


def test_its_adapter_recites_the_facts_without_memlab(facts, tmp_path, no_figures):
    more = "protocol.lr=2e-3 protocol.max_updates=100 protocol.eval_every=10 save_weights=true"
    words = f"{tiny.RECIPE} {facts} model.source={SOURCE} {more} workers=1 out={tmp_path}"
    (trial,) = memlab.run(words.split()).trials.itertuples()
    base, reader = tiny.load(SOURCE)
    model = PeftModel.from_pretrained(base, tmp_path / "weights" / trial.trial)
    written = {prompt: tiny.recited(model, reader, prompt) for prompt in tiny.FACTS}
    assert written == {prompt: f" {answer}<|endoftext|>" for prompt, answer in tiny.FACTS.items()}
    assert model.peft_config["default"].base_model_name_or_path == SOURCE
