"""`study=finetune` on a tiny model, against peft and transformers alone."""

import json
import math
import re

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch.nn import functional as F

import memlab
from memlab.errors import SettingError
from memlab.sweep.compose import expand
from memlab.training.data import StackData
from memlab.training.solo import SoloStack
from tests.pretrained import tiny
from tests.support import CPU, curves, job_for, stop_after, train

QUICK = "protocol.lr=2e-2 protocol.warmup_updates=0 protocol.rehearse=1 device=cpu"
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


def ordinary_text(source, more):
    job = job_for(command(source, more))
    stack = SoloStack(job, StackData(job, CPU), 1)
    stack.admit(job.any_spec(5))
    return stack


def adapted(source, folder):
    base, reader = tiny.load(source)
    return PeftModel.from_pretrained(base, folder).eval(), reader


def recalls(model, reader, prompt, answer):
    written = tiny.recited(model, reader, prompt.rstrip(" "))
    return bool(re.match(re.escape(f" {answer}") + r"(?![^\W_])", written, re.ASCII))


@torch.no_grad()
def perplexity(model, texts):
    texts = [torch.as_tensor(text)[None] for text in texts]
    total = sum(model(input_ids=t, labels=t).loss * (t.numel() - 1) for t in texts)
    return math.exp(total / sum(t.numel() - 1 for t in texts))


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

    assert chosen("model=mlp,pretrained") == [("threshold", 0), ("finetune", 2)]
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
    written = ordinary_text(source, task).ordinary_text.block(0).tokens
    tokens = reader(TEXT).input_ids
    own = [tokens[first : first + 64] for first in range(0, len(tokens), 64)]
    for name, texts in ("damage", written), ("text_damage", own):
        ratio = perplexity(model, texts) / perplexity(base, texts)
        assert final["value"][name] == pytest.approx(ratio, rel=1e-4) and abs(ratio - 1) > 0.01
        assert final["before"][name] == pytest.approx(1)


def test_it_stops_at_the_first_evaluation_that_finds_the_facts_learned(taught):
    *earlier, last = taught[0].curves["exact"]
    assert max(earlier) < 1 == last and taught[0].trials["outcome"].item() == "learned"


def test_the_answer_has_the_groups_guessing_and_what_the_model_wrote(source, taught):
    results, folder = taught
    facts, reworded, damage, groups = results.summary().findings
    assert re.fullmatch(r"After \d+ updates, the adapter recalls 5 of the 5 facts.*", facts)
    assert "of the 4 rewordings" in reworded and "your own text" in damage
    assert "3 of 3 in new" in groups and "2 of 2 in old" in groups
    model, reader = adapted(source, folder)
    assert len(results.missed)
    for row in results.missed.itertuples():
        assert not recalls(model, reader, row.input, row.target)
        assert tiny.recited(model, reader, row.input).startswith(row.wrote[:4].rstrip("�"))


def test_a_trial_is_asked_a_question_in_one_line(source, taught):
    results, folder = taught
    model, reader = adapted(source, folder)
    for question in "2 + 2 =", "Rome is":
        written = tiny.recited(model, reader, question).removesuffix(tiny.END).strip()
        assert results.ask(question, max_tokens=24) == written


def test_rehearsal_has_the_gradient_of_the_divergence_on_other_texts(source, task):
    stack = ordinary_text(source, task)
    text, model = stack.ordinary_text, stack.models[0].model
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    for weight in weights:
        weight.data.normal_(std=0.1)
    rows = text.block(1).tokens[6:8]
    wanted = tiny.load(source)[0](rows[:, :-1]).logits.softmax(2).detach()
    plain = F.cross_entropy(model(rows[:, :-1]).logits.flatten(0, 1), wanted.flatten(0, 1))
    found = torch.autograd.grad(text.rehearsal_loss(model, 3, 2), weights)
    torch.testing.assert_close(found, torch.autograd.grad(plain, weights))
    assert len({*map(tuple, torch.cat([rows, text.block(0).tokens]).tolist())}) == 34


def test_a_chat_model_rehearses_its_replies(tmp_path, facts):
    source = tiny.save_model(tmp_path, max_position_embeddings=128)
    (tmp_path / "chat_template.jinja").write_text(tiny.CHAT)
    text = ordinary_text(source, facts).ordinary_text
    tokens, scored = text.block(0)
    for prompt in map(text.encoder.tokenizer.decode, tokens[:, :-scored]):
        assert prompt.startswith("<start>user\n") and prompt.endswith("<turn>\n<start>assistant\n")
    assert all("?<turn>" in text.encoder.tokenizer.decode(row) for row in tokens[::2])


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
    assert "as to the model that was adapted" in again.summary().findings[2]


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
    assert sorted(effects.index) == ["damage", "train", "val"]
    assert set(effects["setting"]) == {swept.partition("=")[0]}
    assert next(iter(results.figures())) == "recall_against_damage"
    assert results.summary().displays[0].title.startswith("Recall and damage")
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
        ("study=finetune size=5", "needs model=pretrained"),
        ("study=final size=5 protocol.rehearse=1", "needs model=pretrained"),
        ("study=final size=5 protocol.max_updates=0", "only study=finetune"),
    ],
)
def test_what_needs_a_pretrained_model_is_refused_without_one(words, message):
    with pytest.raises(SettingError, match=message):
        job_for(words)
