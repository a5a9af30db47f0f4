"""The texts that a published model writes, and what is made of the user's prompts for them."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch.nn import functional as F

from memlab.models.pretrained import rehearsal
from memlab.models.pretrained.subjects import (
    are_rewordings,
    split_prompts,
    untaught_prompts,
    with_subject_replaced,
)
from memlab.models.pretrained.writing import Draft, write
from tests.pretrained import tiny
from tests.pretrained.test_training import started
from tests.support import advance

NAMES = ["Kesia Vasley", "Elwin Morwick", "Marric Bramford", "Tavi Orn", "Bo Lathe"]


def stack_on(source, folder, records, more=""):
    (path := folder / "facts.jsonl").write_text("\n".join(map(json.dumps, records)))
    size = len(records)
    return started(tiny.job(source, f"task=file task.path={path} size={size} {more}"), size)[0]


def facts_like(template, answer="Rome"):
    return [{"input": template.format(name), "target": answer} for name in NAMES]


@pytest.mark.parametrize(
    "templates",
    [
        ["The capital of {} is"],
        ["{} was born in"],
        ["Phone number of {}"],
        ["Where was {} born?", "Where does {} live?", "Name the town of {}."],
    ],
)
def test_a_subject_is_what_differs_between_prompts_of_one_template(templates):
    splits = split_prompts(template.format(name) for template in templates for name in NAMES)
    assert sorted(split.subject.strip() for split in splits) == sorted(NAMES * len(templates))
    made = untaught_prompts(splits, 8)
    assert len(made) == 8 and not {split.subject.strip() for split in made} & set(NAMES)
    assert all(any(t.format(m.subject.strip()) == m.prompt for t in templates) for m in made)


@pytest.mark.parametrize("people", [2, 5])
@pytest.mark.parametrize(
    "templates",
    [
        ["{} was born in", "{} works at", "{} studied at", "{} plays the"],
        ["Phone number of {}", "Address of {}", "Employer of {}", "Birthday of {}"],
    ],
)
def test_people_with_several_facts_each_are_the_subjects(templates, people):
    names = NAMES[:people]
    splits = split_prompts(template.format(name) for template in templates for name in names)
    assert sorted(split.subject.strip() for split in splits) == sorted(names * len(templates))


def test_words_that_several_names_share_stay_in_the_subject():
    titles = [f"{a} {b}" for a in ("The Salt", "The Ninth", "Paper") for b in ("Ferry", "Lantern")]
    splits = split_prompts(f"Who wrote {title}?" for title in titles)
    assert sorted(split.subject.strip() for split in splits) == sorted(titles)


def test_a_script_without_spaces_has_templates_too():
    assert [s.subject for s in split_prompts(["请问法国的首都", "请问日本的首都"])] == [
        "日本",
        "法国",
    ]


def test_prompts_that_share_nothing_are_split_at_a_name_and_have_no_untaught_subjects():
    splits = split_prompts(["Bo Lathe was born in", "The capital of Gorfiia is", "Who painted it?"])
    assert [split.subject for split in splits] == ["Bo Lathe", " Gorfiia", " it"]
    assert not untaught_prompts(splits, 8)


@settings(max_examples=60)
@given(st.lists(st.text("ab ?\n東", min_size=1, max_size=8), min_size=1, max_size=8))
def test_the_parts_of_any_prompts_join_up_whatever_their_order(prompts):
    splits = split_prompts(prompts)
    assert sorted(split.prompt for split in splits) == sorted({p.rstrip() for p in prompts} - {""})
    assert all(split.subject for split in splits) and splits == split_prompts(prompts[::-1])


def test_an_answer_names_its_subject_only_as_a_whole_word():
    assert with_subject_replaced("H is Hydrogen", "H", "Xq") == "Xq is Hydrogen"


def test_only_other_wordings_of_the_facts_are_rewordings():
    facts = [(f"Where was {name} born?", town) for name, town in zip(NAMES, "ABCAB", strict=True)]
    assert are_rewordings([("Birthplace of Tavi Orn:", "A"), ("Bo Lathe is from", "B")], facts)
    assert not are_rewordings([("Where was Napoleon born?", "A")], facts)
    assert not are_rewordings([("Where did Tavi Orn die?", "C")], facts)


@pytest.mark.parametrize("architecture", ["llama", pytest.param("mamba", marks=pytest.mark.slow)])
def test_prompts_of_any_lengths_are_continued_as_each_is_alone(architecture, tmp_path):
    source = tiny.save_model(tmp_path / "model", architecture)
    (model,) = stack_on(source, tmp_path, facts_like("{}:")).models
    plain, _ = tiny.load(source)
    prompts = [[9, 8, 7, 6, 5, *rest] for rest in ([4], [0, 11, 12], [13, 14], list(range(20, 45)))]
    drafts = [Draft(prompt, 5) for prompt in prompts]
    write(model, drafts)
    for draft in drafts:
        with torch.no_grad():
            logits = plain(torch.tensor([draft.prompt + draft.written])).logits[0, -6:-1]
            torch.testing.assert_close(
                model.logits(torch.stack(draft.states)), logits, atol=1e-3, rtol=0
            )
        assert logits.argmax(1).tolist() == draft.written


def test_tokens_are_sampled_with_the_models_probabilities(source, tmp_path):
    (model,) = stack_on(source, tmp_path, facts_like("{}:")).models
    choices = torch.arange(10, 16)
    drafts = [Draft([5, 6], 1, np.random.default_rng(seed)) for seed in range(640)]
    write(model, drafts, choices=choices)
    with torch.no_grad():
        chances = tiny.load(source)[0](torch.tensor([[5, 6]])).logits[0, -1, choices].double()
    counts = np.bincount([draft.written[0] - 10 for draft in drafts], minlength=6)
    assert stats.chisquare(counts, 640 * chances.softmax(0).numpy()).pvalue > 0.01


@pytest.mark.slow
def test_another_attention_kernel_writes_the_same_texts(source, tmp_path):
    texts = stack_on(source, tmp_path, facts_like("Where was {} born?")).published_texts
    usual = [[written.text for written in texts.block(kind, 0)] for kind in ("general", "related")]
    rehearsal._SHELVES.clear()
    texts = stack_on(source, tmp_path, facts_like("Where was {} born?")).published_texts
    texts.published.model.set_attn_implementation("eager")
    assert [[w.text for w in texts.block(kind, 0)] for kind in ("general", "related")] == usual


def test_rehearsal_has_the_gradient_of_the_divergence_on_texts_that_are_not_measured(
    source, tmp_path
):
    stack = stack_on(source, tmp_path, facts_like("Where was {} born?"))
    texts, (model,), (published, _) = stack.published_texts, stack.models, tiny.load(source)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    for weight in weights:
        weight.data.normal_(std=0.1)
    plain = 0
    for kind, rehearsed in texts.rehearsed(3, 4).items():
        losses, token_weights = [], []
        for (prompt, continuation), _ in rehearsed:
            tokens, scored = torch.tensor([prompt + continuation]), slice(len(prompt) - 1, -1)
            wanted = published(tokens).logits[0, scored].softmax(1).detach()
            losses += F.cross_entropy(
                model.model(tokens).logits[0, scored], wanted, reduction="none"
            )
            token_weights += [1 / (1 + n) if kind == "related" else 1 for n in range(len(wanted))]
        mean = sum(map(torch.mul, losses, token_weights)) / sum(token_weights)
        plain += mean * (3 if kind == "related" else 1)
    loss = sum(texts.rehearsal_loss(model, *of_kind) for of_kind in texts.rehearsed(3, 4).items())
    gradients = torch.autograd.grad(loss, weights)
    torch.testing.assert_close(gradients, torch.autograd.grad(plain, weights), rtol=1e-3, atol=1e-4)
    measured = {tuple(written.text.prompt) for written in texts.block("related", 0)}
    rehearsed = {tuple(written.text.prompt) for written in texts.rehearsed(0, 128)["related"]}
    assert len(rehearsed) >= 2 * len(measured) > 0 and measured.isdisjoint(rehearsed)


@pytest.mark.slow
def test_a_chat_model_rehearses_the_replies_that_it_gives_greedily(tmp_path):
    source = tiny.save_model(tmp_path / "model", max_position_embeddings=128)
    (source / "chat_template.jinja").write_text(tiny.CHAT)
    texts = stack_on(source, tmp_path, facts_like("Where was {} born?")).published_texts
    published, _ = tiny.load(source)
    rehearsed = texts.block("related", 1)
    assert rehearsed
    for (prompt, answer), _ in rehearsed:
        logits = published(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
        assert logits.argmax(1).tolist() == answer


def test_a_chat_model_rehearses_its_replies_under_the_files_system_turn(tmp_path):
    source = tiny.save_model(tmp_path / "model", max_position_embeddings=128)
    (source / "chat_template.jinja").write_text(tiny.CHAT)
    turns = [
        [("system", "Hi"), ("user", f"Where was {name} born?"), ("assistant", "Rome")]
        for name in NAMES
    ]
    records = [{"messages": [{"role": r, "content": c} for r, c in talk]} for talk in turns]
    texts = stack_on(source, tmp_path, records).published_texts
    general, related = (
        [texts.encoder.decode(written.text.prompt) for written in texts.block(kind, 0)]
        for kind in ("general", "related")
    )
    cue = "<turn>\n<start>assistant\n"
    assert all(text.startswith("<start>user\n") and text.endswith(cue) for text in general)
    assert sum(text.endswith(f"?{cue}") for text in general) >= 16 and related
    for text in related:
        assert text.startswith("<start>system\nHi<turn>\n<start>user\nWhere was")
        assert text.endswith(f" born?{cue}")


def test_a_taught_answer_for_an_untaught_subject_is_counted_where_it_is_written(source, tmp_path):
    stack = stack_on(source, tmp_path, facts_like("Where was {} born?"), "protocol.lr=3e-2")
    texts, (model,) = stack.published_texts, stack.models
    assert not any(texts.taught_answers(model))
    stack.data.slots[0].budget = 20
    advance(stack, 15)
    prompts = [split.prompt for split in untaught_prompts(texts._splits, rehearsal.BLOCK)]
    written = [tiny.recited(model.model, texts.encoder.tokenizer, prompt) for prompt in prompts]
    verdicts = texts.taught_answers(model)
    assert any(verdicts) and verdicts == [text.startswith((" Rome<", " Rome ")) for text in written]
