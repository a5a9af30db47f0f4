"""A model is scored as it would be served: what memlab counts is what `generate` writes."""

import datetime
import json
import math
import shutil

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import GenerationConfig
from transformers.utils import chat_template_utils

import memlab
from memlab.errors import SettingError
from memlab.models.pretrained.hub import quiet
from memlab.training.data import StackData
from memlab.training.final_scores import base_scores
from memlab.training.solo import SoloStack
from memlab.training.stack import initial_model
from tests.pretrained import tiny
from tests.support import CPU, advance

TOWNS = {"Ava?": "Paris", "Bo?": "Rome"}
END, START, TURN = range(3)  # the tiny tokenizer's special tokens


def template(before="B:\n", after="<turn>\n", cue="B:\n", content="m.content", opening=""):
    """A chat template that puts `before` and `after` around an answer, and asks with `cue`."""
    return (
        f"{opening}{{% for m in messages %}}{{% if m.role == 'user' %}}<start>{{{{ m.content }}}}"
        f"{{% else %}}{{{{ {before!r} + ({content}) + {after!r} }}}}{{% endif %}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{{{ {cue!r} }}}}{{% endif %}}"
    )


def serve(folder, chat, stops=(TURN,), **decoding):
    """Gives the model in `folder` a chat template and the settings of its `generate`."""
    if chat:
        (folder / "chat_template.jinja").write_text(chat)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops, **decoding}))
    return folder


def task_of(folder, facts):
    path = folder / "facts.jsonl"
    path.write_text("\n".join(json.dumps({"input": a, "target": b}) for a, b in facts.items()))
    return f"task=file task.path={path}"


@pytest.fixture(scope="module")
def towns(tmp_path_factory):
    return task_of(tmp_path_factory.mktemp("towns"), TOWNS) + " size=2"


@pytest.fixture
def folder(source, tmp_path):
    return shutil.copytree(source, tmp_path / "model")


def job_for(folder, task, more=""):
    return tiny.job(folder, f"{task} {more}")


def started(job, size):
    stack = SoloStack(job, StackData(job, CPU), 1)
    return stack, stack.admit(job.any_spec(size))


def asked(reader, question):
    turn = [{"role": "user", "content": question}]
    return reader.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)


def teach(folder, written):
    """Trains the model to write these after `TOWNS`' prompts. It returns their bits."""
    model, reader = tiny.load(folder)
    prompts = [asked(reader, question) for question in TOWNS]
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for last in [False] * 20 + [True]:
        optimizer.zero_grad()
        nats = sum(
            tiny.answer_loss(model, reader, prompt, answer, with_end=False, joint="")
            for prompt, answer in zip(prompts, written, strict=True)
        )
        if not last:
            nats.backward()
            optimizer.step()
    assert [tiny.recited(model, reader, prompt) for prompt in prompts] == written
    with quiet():
        model.save_pretrained(folder)
    return nats.item() / math.log(2)


# A template, the tokens that `generate` stops at, and what the served model writes.
FORMS = {
    "bare": (template(), [TURN], "{}<turn>"),
    "space": (template("B: ", cue="B:"), [TURN], " {}<turn>"),
    "thought": (template("B:\n<t>\n\n</t>\n\n"), [TURN], "<t>\n\n</t>\n\n{}<turn>"),
    "open thought": (template(cue="B:\n<t>"), [TURN], "{}<turn>"),
    "spaces after": (template(after="  <end>"), [END], "{}  <end>"),
    "no closing": (template(after=""), [END, START], "{}<start>"),
    "no stop at the turn": (template(), [END], "{}<end>"),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_answer_is_all_that_the_served_model_writes(folder, towns, form):
    chat, stops, written = FORMS[form]
    task = job_for(serve(folder, chat, stops), towns).task
    reader = task.encoder.tokenizer
    shown = {a.replace("│", ""): b.replace("│", "") for a, b in task.as_text(task.draw(0, 2))}
    assert shown == {asked(reader, a): written.format(b) for a, b in TOWNS.items()}
    assert ("answer_form" in task.identity()) == (form not in ("bare", "open thought"))


@pytest.mark.parametrize("form", ["space", pytest.param("thought", marks=pytest.mark.slow)])
def test_facts_that_the_served_model_recites_are_known(folder, towns, form):
    chat, stops, written = FORMS[form]
    bits = teach(serve(folder, chat, stops), [written.format(town) for town in TOWNS.values()])
    base = base_scores(*started(job_for(folder, towns), 2))[0]["base"]
    assert base["known"] == base["exact_match"] == 1
    assert base["code_length"] == pytest.approx(bits, abs=1e-3) and bits < 2


def test_an_answer_may_end_with_any_token_that_generate_stops_at(folder, towns):
    teach(serve(folder, template(), [END, TURN]), ["Paris<end>", "Rome<turn>"])
    for stops, share in ([END, TURN], 1), ([START, TURN], 0.5):
        stack, slot = started(job_for(serve(folder, None, stops), towns), 2)
        assert stack.score(slot, slot.tokens).right.all(1).mean() == share


def test_an_adapter_ends_its_replies_with_the_end_token_of_its_own_tokenizer(
    source, towns, tmp_path
):
    base, reader = tiny.load(source)
    reader.eos_token, reader.chat_template = tiny.TURN_END, template()
    get_peft_model(base, LoraConfig()).save_pretrained(tmp_path)
    reader.save_pretrained(tmp_path)
    job = job_for(tmp_path, towns)
    assert (job.shape.end_token, job.shape.other_end_tokens) == (TURN, (END,))
    files = job.model.adapter_files(initial_model(job, 0))
    assert files["tokenizer_config.json"] == (tmp_path / "tokenizer_config.json").read_bytes()


def test_a_template_that_trims_an_answer_is_followed(folder, tmp_path):
    serve(folder, template(content="m.content | trim"))
    task = job_for(folder, task_of(tmp_path, {"A?": " Paris", "B?": "Rome"}), "size=2").task
    answers = {answer.replace("│", "") for _, answer in task.as_text(task.draw(0, 2))}
    assert answers == {"Paris<turn>", "Rome<turn>"}


def test_a_template_is_used_if_there_is_one_and_the_name_says_which_was(source, folder, towns):
    serve(folder, template())
    for model, chat in (source, "false"), (folder, "true"):
        assert (
            job_for(model, towns).any_spec()
            == job_for(model, towns, f"model.chat={chat}").any_spec()
        )
    plain = job_for(folder, towns, "model.chat=false")
    assert plain.any_spec() != job_for(folder, towns).any_spec() and not plain.notes


def test_a_template_that_fails_is_refused_with_a_way_round(folder, towns):
    serve(folder, "{{ raise_exception('needs a system turn') }}")
    with pytest.raises(SettingError, match=r"failed \(needs a system turn\); model.chat=false"):
        job_for(folder, towns)
    assert job_for(folder, towns, "model.chat=false")


def test_the_clock_never_enters_a_trial(folder, towns, monkeypatch):
    serve(folder, template(opening="{{ strftime_now('%d %b %Y') }}"))
    seen = []
    for day in 1, 2:
        clock = type("Clock", (), {"now": lambda day=day: datetime.datetime(2030, 1, day)})
        monkeypatch.setattr(chat_template_utils, "datetime", clock)
        job = job_for(folder, towns)
        assert asked(job.task.encoder.tokenizer, "").startswith(f"0{day} Jan 2030")
        seen.append((job.any_spec().name, job.task.draw(0, 2).inputs.tolist()))
    assert seen[0] == seen[1]
    saved = job.model.adapter_files(initial_model(job, 0))["chat_template.jinja"]
    reader = tiny.load(serve(folder, saved.decode()))[1]
    assert asked(reader, "Bo?") == "26 Jul 2024<start>Bo?B:\n" == job.task.encoder.prompt("Bo?")


def test_generate_agrees_under_the_saved_settings_whatever_the_models_own(folder, tmp_path):
    facts = {f"{name} 7 is ": "7 7 7" for name in "ABC"}
    serve(folder, None, [TURN], repetition_penalty=50.0, no_repeat_ngram_size=2, do_sample=True)
    job = job_for(folder, task_of(tmp_path, facts), "size=3 protocol.max_updates=200")
    stack, slot = started(job, 3)
    while not stack.score(slot, slot.tokens).right.all():
        advance(stack, 5)
    (saved := tmp_path / "saved").mkdir()
    for name, content in job.model.adapter_files(stack.models[0]).items():
        (saved / name).write_bytes(content)
    base, reader = tiny.load(folder)
    assert "7 7 7" not in tiny.recited(PeftModel.from_pretrained(base, saved), reader, "A 7 is")

    base, reader = tiny.load(folder)  # and now as the manual has it
    base.generation_config = GenerationConfig.from_pretrained(saved)
    for model in PeftModel.from_pretrained(base, saved), stack.model_copy(slot).model:
        assert {tiny.recited(model, reader, a.rstrip(" ")) for a in facts} == {" 7 7 7<end>"}
    assert "was moved to its answer" in job.notes[0]


@pytest.mark.slow
def test_a_stored_trial_without_the_template_opens_as_it_was(folder, facts, tmp_path, no_figures):
    more = f"model.chat=false save_weights=true workers=1 out={tmp_path / 'out'}"
    words = f"{tiny.RECIPE} {facts} model.source={serve(folder, template())} {more}"
    results = memlab.run(words.split())
    assert results.model(results.trials.iloc[0]).shape.end_token == END
