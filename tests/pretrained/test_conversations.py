"""Conversations, several right answers and passages, against the library's own functions."""

import shutil

import pytest
import torch

from memlab.errors import SettingError
from memlab.models.pretrained.hub import quiet
from memlab.training.final_scores import base_scores
from tests.pretrained import tiny
from tests.pretrained.test_serving import TURN, serve, started, teach, template
from tests.tasks.test_published_data import lines, said

TALK = [{"role": "system", "content": "Be brief."}, *said("Hi", "Hello", "Ava?", "Paris")]


@pytest.fixture
def job_on(source, tmp_path):
    """Makes a job on these records, for a model with this chat template."""
    folder = shutil.copytree(source, tmp_path / "model")

    def make(records, chat=tiny.CHAT, more=""):
        (path := tmp_path / "data.jsonl").write_text(lines(records))
        serve(folder, chat, [TURN] if chat else [0])
        return tiny.job(folder, f"task=file task.path={path} size={len(records)} {more}")

    make.folder = folder
    return make


def tokens_of(job):
    """Each example's prompt and scored answer, the shortest prompt first."""
    examples, shape = job.task.draw(0, job.task.total()), job.shape
    rows = zip(examples.inputs, examples.targets, strict=True)
    pairs = [(a[a != shape.padding].tolist(), b[shape.scored(b)].tolist()) for a, b in rows]
    return sorted(pairs, key=lambda pair: len(pair[0]))


def generated(model, prompt, length):
    with quiet():
        whole = model.generate(torch.tensor([prompt]), max_new_tokens=length, do_sample=False)
    return whole[0, len(prompt) :].tolist()


def test_each_turn_goes_through_the_models_own_template(job_on):
    job = job_on(
        [{"messages": TALK}], chat=tiny.CHAT.replace("assistant", "a").replace("role", "role[0]")
    )
    apply = tiny.load(job_on.folder)[1].apply_chat_template
    for (read, written), place in zip(tokens_of(job), (2, 4), strict=True):
        assert read == apply(TALK[:place], add_generation_prompt=True)["input_ids"]
        assert read + written == apply(TALK[: place + 1])["input_ids"][:-1]  # but for a newline
    assert "System: Be brief.\nUser: Hi\nAssistant:" in job.task.as_columns(0, 2)["input"]


def test_a_reply_keeps_its_form_where_the_template_drops_the_system_turn(job_on):
    as_mistrals = (
        "{% for m in messages %}{% if m.role == 'user' %}<start>"
        "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }} {% endif %}"
        "{{ m.content }}:{% elif m.role == 'assistant' %}{{ ' ' + m.content }}<turn>"
        "{% endif %}{% endfor %}"
    )
    talks = [said("Bo?", "Paris"), [TALK[0], *said("Ava?", "Paris")]]
    pairs = tokens_of(job_on([{"messages": talk} for talk in talks], as_mistrals))
    decode = tiny.tokenizer().decode
    assert [decode(written) for _, written in pairs] == [" Paris<turn>"] * 2
    assert decode(pairs[1][0]) == "<start>Be brief. Ava?:"


def test_a_model_without_a_template_reads_the_turns_as_lines(job_on):
    read, written = tokens_of(job_on([{"messages": TALK[1:]}], chat=None))[1]
    whole = "User: Hi\nAssistant: Hello\nUser: Ava?\nAssistant: Paris<end>"
    assert read + written == tiny.tokenizer().encode(whole) and len(written) == 2


@pytest.mark.parametrize(
    ("chat", "records", "fault"),
    [
        (tiny.CHAT, said("a", "b", "c " * 80, "d"), "the model's context holds 64"),
        (template(content="''"), TALK, "leaves out the assistant's answer"),
        (
            "{{ raise_exception('no system') if messages[0].role == 'system' }}" + tiny.CHAT,
            TALK,
            r"failed \(no system\); model.chat=false",
        ),
    ],
    ids=["too long", "no answer", "no system"],
)
def test_what_the_model_cannot_be_shown_is_refused(job_on, chat, records, fault):
    with pytest.raises(SettingError, match=fault):
        job_on([{"messages": records}], chat)


def test_only_the_context_limits_an_examples_length(tmp_path):
    roomy = tiny.save_model(tmp_path / "model", max_position_embeddings=1024)
    (path := tmp_path / "long.jsonl").write_text(lines([said("a" + " capital" * 600, "Rome")]))
    assert tiny.job(roomy, f"task=file task.path={path} size=1").shape.input_length == 601


@pytest.mark.slow
def test_any_answer_counts_where_generate_writes_it(job_on):
    teach(serve(job_on.folder, template()), ["Paris, France<turn>", "Rome<turn>"])
    model, reader = tiny.load(job_on.folder)
    for ava, bo, share, known in [
        (["Lyon", "Paris, France"], ["Rome", "Roma"], 1, 1),
        (["Lyon", "Paris", "Nice"], ["Roma", "Rome, Italy"], 0, 0.5),  # it runs on after Paris
        (["Paris", "Rome"], ["Ro", "Oslo", "Rome"], 0.5, 1),
    ]:
        accepted = {"Ava?": ava, "Bo?": bo}
        job = job_on([{"question": q, "answers": a} for q, a in accepted.items()], template())
        stack, slot = started(job, 2)
        scores = stack.score(slot, slot.tokens).right.all(1)
        for question, right in zip(job.task.as_columns(0, 2)["input"], scores, strict=True):
            written = tiny.recited(model, reader, f"<start>{question}B:\n")
            assert right == (written.removesuffix("<turn>") in accepted[question])
        base = base_scores(stack, slot)[0]["base"]
        assert (base["exact_match"], base["known"]) == (share, known)


def test_a_passage_counts_where_generate_continues_it(job_on):
    model, reader = tiny.load(job_on.folder)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(20):
        optimizer.zero_grad()
        tiny.answer_loss(model, reader, "Paris", tiny.WORDS[6:], with_end=False).backward()
        optimizer.step()
    with quiet():
        model.save_pretrained(job_on.folder)
    texts = ["Paris is the capital of", "Paris is the capital of France. Rome is the 7"]
    job = job_on([{"text": text} for text in texts], more="task.prefix=50%")
    pairs = tokens_of(job)
    assert [read + written for read, written in pairs] == [reader.encode(t) for t in texts]
    assert [generated(model, a, len(b)) == b for a, b in pairs] == [True, False]
    summary, columns = base_scores(*started(job, 2))
    assert summary["base"]["exact_match"] == summary["base"]["known"] == 0.5
    nats = tiny.answer_loss(model, reader, "Paris is", "the capital of", with_end=False)
    assert columns["base_loss"][columns["base_known"]] == pytest.approx(nats.item(), abs=1e-3)
    assert job.model.chat is False
