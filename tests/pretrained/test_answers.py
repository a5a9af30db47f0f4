"""Each study on a pretrained model, and that what the model knew beforehand is not counted."""

import math
import random

import pytest
import torch

import memlab
from memlab.cli import main
from tests.pretrained import tiny

pytestmark = pytest.mark.usefixtures("no_figures")
QUICK = (
    "protocol.lr=1e-2 protocol.warmup_updates=0 protocol.batch_size=null protocol.max_epochs=null "
    "protocol.double_budget=false protocol.plateau_patience=null workers=1 logger=none device=cpu"
)
KNOWN = {"Italy:": "Rome", "France:": "Paris"}
NEW = {"A:": "1 2 3", "B:": "9 4 4", "C:": "0 7 5"}


def words(source, out, more):
    return f"model=pretrained model.source={source} {QUICK} {more} out={out}".split()


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """A model that knows two facts but writes on after them, and a file with three more."""
    folder = tmp_path_factory.mktemp("learned")
    model, reader = tiny.load(tiny.save_model(folder / "blank"))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(20):
        optimizer.zero_grad()
        sum(
            tiny.answer_loss(model, reader, a, f"{b} is", False) for a, b in KNOWN.items()
        ).backward()
        optimizer.step()
    model.save_pretrained(folder / "model")
    reader.save_pretrained(folder / "model")
    (folder / "facts.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in (KNOWN | NEW).items()))
    return folder / "model", f"task=file task.path={folder / 'facts.tsv'}"


@pytest.mark.slow
def test_what_the_model_knew_is_reported_and_not_counted(learned, tmp_path):
    source, task = learned
    model, reader = tiny.load(source)
    bits, unended = (
        [
            tiny.answer_loss(model, reader, *fact, end).item() / math.log(2)
            for fact in (KNOWN | NEW).items()
        ]
        for end in (True, False)
    )
    assert max(unended[:2]) < 1 and min(unended[2:]) > 10
    given = f"{task} study=bits size=5 protocol.max_updates=10"
    results = memlab.run(words(source, tmp_path, given))
    (trial,) = results.trials.itertuples()
    (stored,) = (each.trials[0] for each in results.configurations.values())
    left = stored.last("loss") * stored.last("tokens") * 5 / math.log(2)
    assert (trial.base_known, trial.base_exact_match) == (0.4, 0)
    assert trial.base_code_length == pytest.approx(sum(bits), rel=1e-4)
    assert trial.bits_gained == pytest.approx(sum(bits) - left, rel=1e-4)
    assert "knew 40% of the answers; judging by" in " ".join(results.summary().findings)

    results = memlab.run(words(source, tmp_path, f"{given} task.entropy=10"))
    (trial,) = results.trials.itertuples()
    assert trial.bits_raw == pytest.approx(sum(unended[:2]) + 3 * 10 - left, rel=1e-3)
    assert "judging" not in " ".join(results.summary().findings)


@pytest.mark.slow
@pytest.mark.parametrize("answers", ["towns", "digits"])
def test_learning_what_answers_look_like_is_not_storage(answers, learned, tmp_path):
    draw = random.Random(0)
    towns = ["".join(draw.choices("abcdefghiklmnoprstu", k=6)) for _ in range(16)]
    facts = [
        draw.choice(towns) if answers == "towns" else " ".join(draw.choices("0123456789", k=3))
        for _ in range(40)
    ]
    (tmp_path / "f.tsv").write_text("".join(f"{n}:\t{fact}\n" for n, fact in enumerate(facts)))
    given = f"task=file task.path={tmp_path / 'f.tsv'} study=bits size=40 model.lora=null"
    results = memlab.run(words(learned[0], tmp_path / "out", f"{given} protocol.max_updates=300"))
    (trial,) = results.trials.itertuples()
    truth = 40 * math.log2(16 if answers == "towns" else 1000)
    assert trial.exact_match > 0.9 and trial.bits_stored == pytest.approx(truth, rel=0.25)
    assert trial.bits_gained > 2 * truth


@pytest.mark.slow
def test_a_capacity_counts_only_new_bits_and_trained_parameters(learned, tmp_path):
    source, task = learned
    search = "study.first_size=5 protocol.max_updates=200 protocol.eval_every=10 task.entropy=10"
    results = memlab.run(words(source, tmp_path, f"{task} study=threshold {search}"))
    (row,) = results.thresholds.itertuples()
    assert (row.threshold, row.parameters) == (5, 2 * 8 * (32 + 96 + 32 + 32 + 2 * (32 + 64)))
    assert row.bits_per_parameter * row.parameters == pytest.approx(30, abs=1)


@pytest.mark.slow
def test_a_sweep_of_ranks_gives_a_trend_and_a_plan(source, tmp_path, capsys):
    given = f"{tiny.BOOK} task.digits=2 model.answers=task model.lora.rank=1,2,4 study=bits"
    given += " size=12 seed=[0,1] protocol.max_updates=30 protocol.lr=3e-2 study.quantize=4"
    assert main(["plan", *words(source, tmp_path, given)]) == 0
    assert "768 (and " in " ".join(capsys.readouterr().out.split())
    results = memlab.run(words(source, tmp_path, given))
    (trend,) = results.effects.query("kind == 'trend'").itertuples()
    assert trend.setting == "model.lora.rank" and trend.ratio > 1
    assert results.bits_by_size["share_kept"].between(0.3, 1.1).sum() == 3
    assert (
        "With model.answers=task the model chooses among the 11 " in results.summary().warnings[0]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "table"),
    [
        (
            "capacity study.trials=2 study.overload=2 study.first_size=2 study.max_size=8",
            "capacity",
        ),
        ("crossing size=[4,8] task.zipf=1 metrics=val_loss", "crossings"),
        ("sweet_spot study.max_trials=3 study.min_size=4 study.max_size=16", "crossings"),
    ],
)
def test_the_other_studies_compare_an_adapter_with_the_whole_model(source, study, table, tmp_path):
    given = f"task=modular task.modulus=5 task.held_out=5 study={study}"
    given += " protocol.max_updates=10 protocol.eval_every=5"
    for lora in "model.lora.rank=2", "model.lora=null":
        results = memlab.run(words(source, tmp_path, f"{given} {lora}"))
    assert results.table(table)["configuration"].nunique() == 2
    assert results.trials["parameters"].nunique() == 2 and (results.trials["bits_gained"] > 0).all()
