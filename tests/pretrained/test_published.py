"""The real pythia-14m, which the first of these tests downloads."""

import json
from pathlib import Path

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


def test_the_defaults_teach_it_60_facts_that_it_recites_without_memlab(tmp_path, no_figures):
    path = Path(__file__).parents[2] / "examples" / "towns.jsonl"
    words = f"model=pretrained model.source={SOURCE} task=file task.path={path} seed=4"
    results = memlab.run([*words.split(), "workers=1", "logger=none", f"out={tmp_path}"])
    final = results.final.set_index("measure")["value"]
    assert final["train"] >= 0.95 and final["damage"] < 2.5
    base, reader = tiny.load(SOURCE)
    model = PeftModel.from_pretrained(base, tmp_path / "weights" / results.trials["trial"].item())
    facts = [json.loads(line).values() for line in path.read_text().splitlines()]
    right = [tiny.recited(model, reader, asked) == f" {town}<|endoftext|>" for asked, town in facts]
    assert sum(right) / 60 == results.curves["exact"].iloc[-1]
    assert model.peft_config["default"].base_model_name_or_path == SOURCE
