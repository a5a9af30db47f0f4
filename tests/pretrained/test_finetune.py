"""`study=finetune` on a tiny model, against peft and transformers alone."""

import json
import math
import re
import shutil
from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model

import memlab
from memlab.errors import SettingError
from memlab.studies.finetune.answer import is_changed
from memlab.sweep.compose import expand
from memlab.training.data import StackData
from memlab.training.solo import SoloStack
from tests.pretrained import tiny
from tests.support import CPU, advance, curves, job_for, stop_after, train

QUICK = "protocol.lr=2e-2 protocol.warmup_updates=0 protocol.rehearse=2 device=cpu"
REWORDED = {"The capital of France is ": "Paris", "Italy?": "Rome", "2 + 2 is": "4", "A": "4"}
TEXT = f"{tiny.WORDS} and then some more of the same. " * 3


def write(path, pairs, **more):
    rows = (
        {"question": a, "answer": b} | {k: v[a] for k, v in more.items()} for a, b in pairs.items()
    )
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def command(source, more):
    return f"model=pretrained study=finetune model.source={source} {QUICK} {more}"


def finished(source, more, out):
    train(command(source, more), out)
    return memlab.load(out)


def published_texts(source, more):
    job = job_for(command(source, more))
    stack = SoloStack(job, StackData(job, CPU), 1)
    stack.admit(job.any_spec(5))
    return stack.published_texts


def adapted(source, folder):
    base, reader = tiny.load(source)
    return PeftModel.from_pretrained(base, folder).eval(), reader


def recalls(model, reader, prompt, answer):
    written = tiny.recited(model, reader, prompt.rstrip(" "))
    return bool(re.match(re.escape(f" {answer}") + r"(?![^\W_])", written, re.ASCII))


@torch.no_grad()
def perplexity(model, texts):
    """The library's perplexity on the continuation of each prompt."""
    total = 0
    for prompt, continuation in texts:
        labels = torch.tensor([[-100] * len(prompt) + continuation])
        total += (
            len(continuation) * model(torch.tensor([prompt + continuation]), labels=labels).loss
        )
    return math.exp(total / sum(len(continuation) for _, continuation in texts))


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "own.txt").write_text(TEXT)
    groups = dict(zip(tiny.FACTS, ["old", "old", "new", "new", "new"], strict=True))
    reworded = {prompt.strip() + " .": answer for prompt, answer in REWORDED.items()}
    return (
        f"task=file task.path={write(folder / 'facts.jsonl', tiny.FACTS, group=groups)} "
        f"task.validation_path={write(folder / 'reworded.jsonl', reworded)} "
        f"study.text={folder / 'own.txt'}"
    )


@pytest.fixture(scope="module")
def taught(source, task, tmp_path_factory):
    results = finished(source, f"{task}", tmp_path_factory.mktemp("taught"))
    return results, results.folder / "weights" / results.trials["trial"].item()


def test_it_is_the_study_of_a_pretrained_model_unless_another_is_named(tmp_path):
    (tmp_path / "sweep").mkdir()
    preset = "# @package _global_\ndefaults:\n  - override /model: pretrained\n"
    (tmp_path / "sweep" / "mine.yaml").write_text(preset + "  - override /study: threshold\n")

    def chosen(words):
        rows = expand(words.split(), tmp_path).rows
        return [(row.choices["study"], row.config["protocol"].get("rehearse", 0)) for row in rows]

    assert chosen("model=mlp,pretrained") == [("threshold", 0), ("finetune", 12)]
    assert chosen("model=pretrained study=bits") == [("bits", 0)]
    assert chosen("+sweep=mine") == [("threshold", 0)]


def test_recall_and_damage_are_those_of_the_saved_adapter(source, task, taught):
    results, folder = taught
    (model, reader), base = adapted(source, folder), tiny.load(source)[0]
    final = results.final.set_index("measure")
    known = [recalls(model, reader, *fact) for fact in tiny.FACTS.items()]
    reworded = [recalls(model, reader, f"{a.strip()} .", b) for a, b in REWORDED.items()]
    assert final["value"]["train"] == sum(known) / 5 == 1
    assert final["value"]["val"] == sum(reworded) / 4
    published = published_texts(source, task)
    tokens = reader(TEXT).input_ids
    for name, texts in {
        "damage": [written.text for written in published.block("general", 0)],
        "related_damage": [written.text for written in published.block("related", 0)],
        "text_damage": [
            (tokens[n : n + 1], tokens[n + 1 : n + 64]) for n in range(0, len(tokens), 64)
        ],
    }.items():
        ratio = perplexity(model, texts) / perplexity(base, texts)
        assert final["value"][name] == pytest.approx(ratio, rel=1e-4) and abs(ratio - 1) > 0.01
        assert final["before"][name] == pytest.approx(1)


def test_it_stops_at_the_first_evaluation_that_finds_the_facts_learned(taught):
    *earlier, last = taught[0].curves["exact"]
    assert max(earlier) < 1 == last and taught[0].trials["outcome"].item() == "learned"


def test_the_answer_has_the_groups_guessing_and_what_the_model_wrote(source, taught):
    results, folder = taught
    facts, damage, validation = results.summary().findings
    assert re.fullmatch(r"After \d+ updates, the adapter recalls 5 of the 5 facts.*", facts)
    assert re.fullmatch(r"Perplexity .* on general text, .* prompts do and .* own text.", damage)
    assert "of the 4 validation examples (none before; guessing" in validation
    groups = " ".join(results.summary().notes)
    assert "3 of 3 in new" in groups and "2 of 2 in old" in groups
    model, reader = adapted(source, folder)
    assert len(results.missed)
    for row in results.missed.itertuples():
        assert not recalls(model, reader, row.input, row.target)
        assert tiny.recited(model, reader, row.input).startswith(row.wrote[:4].rstrip("�"))


def test_a_trained_model_counts_as_changed_though_general_text_shows_no_damage(taught):
    ((trial,),) = (configuration.trials for configuration in taught[0].configurations.values())
    unharmed = replace(trial, curve=trial.curve | {"damage": [1.0] * len(trial.curve["damage"])})
    assert is_changed(unharmed) and not is_changed(unharmed, 0)


def test_a_trial_is_asked_a_question_in_one_line(source, taught):
    results, folder = taught
    model, reader = adapted(source, folder)
    for question in "2 + 2 =", "Rome is":
        written = tiny.recited(model, reader, question).removesuffix(tiny.END).strip()
        assert results.ask(question, max_tokens=24) == written


@pytest.mark.slow
def test_what_was_known_and_is_lost_is_counted_even_after_a_resume(source, taught, facts, tmp_path):
    edits = write(tmp_path / "edits.jsonl", {"Italy?": "9 9", "2 + 3 =": "7", "Who wrote?": "8"})
    known = facts.partition("path=")[2]
    task = f"task=file task.path={edits} task.validation_path={known} protocol.rehearse=0"
    words = f"{task} protocol.max_updates=20 protocol.eval_every=10 study.stop_at=null"
    assert not train(command(taught[1], words), tmp_path, stop_after(1))
    results = finished(taught[1], words, tmp_path)
    model, reader = adapted(source, tmp_path / "weights" / results.trials["trial"].item())
    kept = sum(recalls(model, reader, *fact) for fact in tiny.FACTS.items())
    assert kept < 5
    assert results.summary().findings[2].endswith(f"lost {5 - kept} of the 5 that it knew before.")


@pytest.mark.slow
def test_a_damaged_adapter_is_set_aside_and_made_again(source, facts, tmp_path):
    words = command(source, f"{facts} protocol.max_updates=1 protocol.rehearse=0")
    (trial,) = train(words, tmp_path)
    folder = tmp_path / "weights" / trial.spec.name
    weights = folder / "adapter_model.safetensors"
    sound = weights.read_bytes()
    for damaged in sound[:-8] + bytes(8), sound[:100]:
        weights.write_bytes(damaged)
        with pytest.raises(SettingError, match=r"adapter_model.safetensors is damaged"):
            tiny.job(folder, facts)
        (folder / ".adapter_model.safetensors.0.partial").touch()
        train(words, tmp_path)
        assert (tmp_path / "damaged" / weights.name).read_bytes() == damaged
        assert weights.read_bytes() == sound and not list(tmp_path.rglob("*.partial"))
    shutil.rmtree(folder)
    train(words, tmp_path)
    assert weights.read_bytes() == sound


@pytest.mark.parametrize("answers", ["all", "task"])
def test_a_validation_file_never_changes_training(source, facts, answers, tmp_path):
    other = write(tmp_path / "other.jsonl", {"Zzz, a much longer question than any ... ?": "Ω~"})
    trained = []
    for validation in "null", other:
        more = f"task.validation_path={validation} protocol.batch_size=2 model.answers={answers}"
        job = tiny.job(source, f"{facts} {more} protocol.rehearse=2")
        stack = SoloStack(job, StackData(job, CPU), 1)
        slot = stack.admit(job.any_spec(5))
        advance(stack, 2)
        trained.append(stack.saved_weights(slot))
    torch.testing.assert_close(*trained, rtol=0, atol=0)
    assert not stack.score(slot, stack.data.on_device(stack.data.held_out)).right.all()


@pytest.mark.slow
def test_an_untrained_end_token_is_named_in_place_of_a_longer_budget(facts, tmp_path):
    model, _ = tiny.load(tiny.save_model(tmp_path / "model"))
    head = model.get_output_embeddings().weight.data
    head[-5:] = head[0] + 1e-5 * torch.randn(5, 32)
    model.save_pretrained(tmp_path / "model")
    more = f"{facts} protocol.max_updates=1 protocol.rehearse=0"
    summary = finished(tmp_path / "model", more, tmp_path / "out").summary()
    assert "its end token is untrained" in summary.warnings[0]
    assert "max_updates=2" not in str(summary)
    assert not tiny.job(tmp_path / "model", f"{facts} model.lora=null").model.cannot_learn_to_stop()
    assert not tiny.job(tiny.save_model(tmp_path / "sound"), facts).model.cannot_learn_to_stop()


@pytest.mark.slow
def test_an_answer_counts_if_the_model_writes_on_but_not_within_a_word(taught, tmp_path):
    starts = {"Italy:": ["Milan", "Rome"], "Who wrote it?": "Nobody kno", "2 + 2 =": "5"}
    starts["The capital of France is"] = ["Lyon", "Par"]
    task = f"task=file task.path={write(tmp_path / 'starts.jsonl', starts)}"
    results = finished(taught[1], f"{task} protocol.max_updates=0", tmp_path)
    assert (
        results.summary().findings[0] == "With no training, the adapter recalls 1 of the 4 facts."
    )
    examples = results.examples(results.trials["trial"].item())
    assert examples.query("recalled")["input"].item() == "Italy:"


@pytest.mark.slow
@pytest.mark.parametrize("more", ["", "model.lora=null"])
def test_a_saved_adapter_is_measured_as_it_ended(task, taught, tmp_path, more):
    again = finished(taught[1], f"{task} protocol.max_updates=0 {more}", tmp_path)
    assert [*again.final["value"]] == pytest.approx([*taught[0].final["value"]], rel=1e-3)
    assert again.summary().findings[1].startswith("Against the model that was adapted")


@pytest.mark.slow
def test_an_adapter_of_pefts_is_trained_further(source, facts, tmp_path):
    base, reader = tiny.load(source)
    config = LoraConfig(
        r=4, lora_alpha=3, use_rslora=True, target_modules=["dense"], init_lora_weights=False
    )
    (model := get_peft_model(base, config)).save_pretrained(tmp_path / "mine")
    results = finished(tmp_path / "mine", f"{facts} protocol.max_updates=5", tmp_path)
    after, _ = adapted(source, tmp_path / "weights" / results.trials["trial"].item())
    first, last = results.curves["loss"] * results.curves["tokens"] * 5
    for loss, own in (first, model), (last, after):
        losses = [tiny.answer_loss(own, reader, *fact).item() for fact in tiny.FACTS.items()]
        assert loss == pytest.approx(sum(losses), rel=1e-4)
    assert last < first
    with pytest.raises(SettingError, match="whose shape cannot change"):
        job_for(command(tmp_path / "mine", f"{facts} model.lora.rank=2"))
    get_peft_model(tiny.load(source)[0], LoraConfig(use_dora=True)).save_pretrained(
        tmp_path / "dora"
    )
    with pytest.raises(SettingError, match="use_dora=True, and memlab reads only plain LoRA"):
        job_for(command(tmp_path / "dora", facts))


@pytest.mark.slow
def test_an_interrupted_trial_rehearses_the_same_texts(source, facts, tmp_path):
    words = command(source, f"{facts} protocol.max_updates=6 protocol.eval_every=2")
    assert not train(words, tmp_path / "a", stop_after(1))
    assert curves(train(words, tmp_path / "a")) == curves(train(words, tmp_path / "b"))


@pytest.mark.slow
@pytest.mark.parametrize("swept", ["protocol.rehearse=0,2", "model.lora.rank=8,null"])
def test_a_sweep_is_compared_on_every_measure(source, task, tmp_path, swept):
    words = f"model=pretrained model.source={source} {task} {swept} seed=[0,1] workers=1"
    more = "protocol.max_updates=30 logger=none" + " protocol.lr=2e-2" * ("rehearse" in swept)
    results = memlab.run([*words.split(), *more.split(), f"out={tmp_path}"])
    effects = results.effects.set_index("measure")
    assert sorted(effects.index) == ["damage", "related_damage", "text_damage", "train", "val"]
    assert set(effects["setting"]) == {swept.partition("=")[0]}
    assert {"recall_against_damage", "curves"} <= set(results.figures())
    assert results.summary().displays[0].title.startswith("Recall of facts")
    if "rehearse" in swept:
        damage = results.final.query("measure == 'damage'").groupby("protocol.rehearse")["value"]
        assert damage.max()[2] < damage.min()[0]
    else:
        whole = sum(weight.numel() for weight in tiny.load(source)[0].parameters())
        assert results.trials["parameters"].min() < results.trials["parameters"].max() == whole


@pytest.mark.slow
def test_a_search_passes_over_rates_that_do_not_learn_the_facts(source, facts, tmp_path):
    words = f"model=pretrained model.source={source} {facts} protocol.lr_search=[1e-5,2e-2,1e4]"
    (trial,) = train(f"{words} study=finetune protocol.rehearse=0", tmp_path)
    assert (trial.spec.protocol["lr"], trial.outcome) == (2e-2, "learned")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("study=finetune size=5", "^study=finetune: needs model=pretrained"),
        ("study=final size=5 protocol.rehearse=1", "needs model=pretrained"),
        ("study=final size=5 protocol.max_updates=0", "only study=finetune"),
    ],
)
def test_what_needs_a_pretrained_model_is_refused_without_one(words, message):
    with pytest.raises(SettingError, match=message):
        job_for(words)
