"""Training and scoring a pretrained model, against transformers and peft on their own."""

import gc
import json
import math
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import PeftModel

import memlab
from memlab.models import probes
from memlab.models.pretrained import head, hub, language_model, products, shortcuts
from memlab.models.pretrained.head import HeadInPieces
from memlab.store.files import Store
from memlab.store.ledger import merge
from memlab.training.data import StackData
from memlab.training.evaluation import NoListener
from memlab.training.fit import fit
from memlab.training.solo import SoloStack, hidden_names
from memlab.training.stack import initial_model
from memlab.training.weights import FROZEN_CHECKSUM
from tests.pretrained import tiny
from tests.support import CPU, advance, stop_after

RARER = "llama", "phi", "falcon", "phimoe", "mamba", "mamba2", "falcon_mamba", "falcon_h1", "jamba"
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in (*RARER, "mistral")]
READ_IN_A_TREE = "gpt_neox", "gpt2", "llama", "phi", "phimoe"
FIRST_LINEAR = "gpt_neox.layers.0.attention.query_key_value"
ALIKE = {  # they open alike, and one's prompt is the opening of another's
    "The capital of France is": "Paris",
    "The capital of Italy is": "Rome, on the  Tiber",
    "The capital of": "Italy is Rome",
    "Größte Stadt?": "東京",
    "Größte Zahl?": "9",
}


def job_for(source, *words):
    return tiny.job(source, " ".join(words))


def train(job, heartbeat=lambda study: True, device=CPU):
    fit(job, device, NoListener(), heartbeat)
    return job.traces()[0].trials


def started(job, size=5, device=CPU):
    stack = SoloStack(job, StackData(job, device), 1)
    return stack, stack.admit(job.any_spec(size))


def texts(job, size=5):
    """The inputs and targets of seed 0, as the task has them."""
    return job.task.training_texts(0, size)


def with_adapter(job, model, folder):
    """The library's own model, with the adapter of one of memlab's."""
    for name, content in job.model.adapter_files(model).items():
        (folder / name).write_bytes(content)
    base, reader = tiny.load(job.model.source)
    with hub.quiet():
        return PeftModel.from_pretrained(base, folder, is_trainable=True).eval(), reader


@pytest.fixture
def alike(tmp_path):
    rows = (json.dumps({"input": prompt, "target": answer}) for prompt, answer in ALIKE.items())
    (path := tmp_path / "alike.jsonl").write_text("\n".join(rows))
    return f"task=file task.path={path}"


def tokens_read(stack, batch):
    """How many tokens the first layer's first linear map is given in an update."""
    first = stack.models[0].model.get_submodule(f"base_model.model.{FIRST_LINEAR}")
    counts = []
    with first.register_forward_pre_hook(lambda _, given: counts.append(given[0][..., 0].numel())):
        stack.find_gradients(batch)
    return sum(counts)


@settings(max_examples=30)
@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=4), min_size=1, max_size=6))
def test_a_tree_holds_each_opening_once(rows):
    texts = torch.tensor([row + [shortcuts.ENDED] * (4 - len(row)) for row in rows])
    tree = shortcuts.Reading.tree(texts)
    places = zip(tree.text[0].tolist(), tree.place[0].tolist(), strict=True)
    held = [rows[text][: place + 1] for text, place in places]
    openings = {(n, i): row[: i + 1] for n, row in enumerate(rows) for i in range(len(row))}
    assert len(held) == len(set(map(tuple, openings.values())))
    assert all(held[tree.position[where]] == opening for where, opening in openings.items())


@settings(max_examples=30)
@given(
    st.integers(1, 9), st.sampled_from([2, 255, 257, 513, 700]), st.booleans(), st.integers(0, 3)
)
def test_the_head_in_pieces_is_the_plain_softmax(rows, vocabulary, has_bias, power):
    torch.manual_seed(rows)
    sizes = (rows, 4), (vocabulary, 4), (vocabulary,)
    leaves = [
        torch.randn(size, dtype=torch.double).mul_(3**power) for size in sizes[: 2 + has_bias]
    ]
    states, weight, bias = (*(leaf.requires_grad_() for leaf in leaves), None)[:3]
    true, shares = torch.randint(vocabulary, (rows,)), torch.rand(rows)
    true[0] = vocabulary - 1  # which may be alone in its piece
    plain = torch.nn.functional.linear(states, weight, bias).log_softmax(1)
    expected = plain[range(rows), true], plain.scatter(1, true[:, None], -math.inf).amax(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(head.LOGITS_IN_A_PIECE, "cpu", 1)
        found = HeadInPieces.apply(states, weight, bias, true)
        slopes = [torch.autograd.grad((x[0] * shares).sum(), leaves) for x in (found, expected)]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*slopes)


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_the_fast_linear_layer_is_the_plain_one(has_bias, transposed, monkeypatch):
    monkeypatch.setattr(products, "FEWEST_PRODUCTS", 0)
    torch.manual_seed(0)
    weight = torch.randn(7, 9).T if transposed else torch.randn(9, 7)
    leaves = [torch.randn(2, 5, 7), weight, torch.randn(9)][: 2 + has_bias]
    leaves = [leaf.requires_grad_() for leaf in leaves]
    fast, plain = products.linear(*leaves), torch.nn.functional.linear(*leaves)
    assert ("OneDnn" in fast.grad_fn.name()) == products.HAS_ONEDNN
    torch.testing.assert_close(fast, plain)
    outer = torch.randn_like(plain)
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, outer) for y in (fast, plain)))


@pytest.mark.parametrize("lora", ["model.lora.alpha=4", "model.lora.layers=-1", "model.lora=null"])
@pytest.mark.parametrize("architecture", ["gpt_neox", "gpt2", "gemma2", *SLOW])
def test_the_losses_and_gradients_are_the_librarys(
    architecture, lora, alike, tmp_path, monkeypatch
):
    monkeypatch.setattr(products, "FEWEST_PRODUCTS", 0)
    source = tiny.save_model(tmp_path / "model", architecture)
    job = job_for(source, alike, lora)
    stack, slot = started(job)
    *_, batch = advance(stack, 2)  # so that both halves of an adapter have gradients
    (model,), loss = stack.models, stack.find_gradients(batch)
    assert model.plain_head == (architecture != "gemma2")
    assert (model.longest_in_a_tree >= job.shape.positions) == (architecture in READ_IN_A_TREE)
    assert bool(model.lower_layers) == ("layers" in lora)
    if job.model.lora:
        plain, reader = with_adapter(job, model, tmp_path)
    else:
        plain, reader = tiny.load(source)
        plain.load_state_dict(model.model.state_dict())
    expected = torch.stack([tiny.answer_loss(plain, reader, *text) for text in texts(job)])
    score = stack.score(slot, slot.tokens)
    assert score.example_losses == pytest.approx(expected.tolist(), rel=1e-4)
    (mean := expected.sum() / score.tokens).backward()
    assert float(loss) == pytest.approx(mean.item(), rel=1e-4)
    own, theirs = ({n: p.grad for n, p in m.named_parameters()} for m in (model.model, plain))
    torch.testing.assert_close(own, theirs, rtol=1e-3, atol=1e-4)
    assert sum(grad.numel() for grad in own.values() if grad is not None) == job.parameters
    assert sum(p.numel() for p in model.parameters() if p.requires_grad) == job.parameters


def test_an_update_reads_no_opening_twice_and_no_padding(source, alike):
    stack, _ = started(job_for(source, alike))
    whole = [tiny.tokenizer().encode(f"{prompt} {answer}") for prompt, answer in ALIKE.items()]
    openings = {tuple(text[: place + 1]) for text in whole for place in range(len(text))}
    assert tokens_read(stack, *advance(stack, 1)) == len(openings) < sum(map(len, whole))


def test_lower_layers_are_run_again_only_for_new_texts_or_for_want_of_room(
    source, alike, monkeypatch
):
    job = job_for(source, alike, "model.lora.layers=-1 size=3")
    monkeypatch.setattr(language_model, "TOKENS_AT_ONCE", 1)
    kept, slot = started(job, 3)
    monkeypatch.setattr(shortcuts, "KEPT_BYTES", 100)
    plain, _ = started(job, 3)
    assert tokens_read(kept, *advance(kept, 1)) == 0 < tokens_read(plain, *advance(plain, 1))
    for tokens in slot.tokens, kept.data.on_device(job.task.training_set(0, 5)):
        found, expected = (s.score(s.data.slots[0], tokens).example_losses for s in (kept, plain))
        assert found == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_lower_layers_that_hand_on_their_keys_are_not_skipped(alike, tmp_path):
    source = tiny.save_model(tmp_path / "model", "gemma3n_text")
    stack, _ = started(job_for(source, alike, "model.lora.layers=-1"))
    assert stack.models[0].lower_layers is None


@pytest.mark.parametrize("answers", ["all", "task"])
def test_exact_match_is_what_the_model_generates(source, answers, tmp_path):
    job = job_for(
        source,
        tiny.BOOK,
        "task.digits=2",
        f"model.answers={answers} protocol.max_updates=200",
    )
    stack, slot = started(job, 12)
    while (right := stack.score(slot, slot.tokens).right.all(1)).mean() < 0.3:
        advance(stack, 3)
    model, reader = with_adapter(job, stack.models[0], tmp_path)
    allowed = [0, *reader.encode(" 0 1 2 3 4 5 6 7 8 9")]
    limit = {"prefix_allowed_tokens_fn": lambda *_: allowed} if answers == "task" else {}
    written = [tiny.recited(model, reader, a, **limit) == f" {b}<end>" for a, b in texts(job, 12)]
    assert not right.all() and right.tolist() == written


def test_limited_answers_have_the_softmax_of_those_tokens(source):
    job = job_for(source, tiny.BOOK, "task.digits=1", "model.answers=task")
    (stack, slot), (model, reader) = started(job), tiny.load(source)
    allowed, expected = [0, *reader.encode(" 0 1 2 3 4 5 6 7 8 9")], []
    for name, digit in texts(job):
        logits = model(torch.tensor([reader.encode(f"{name} {digit}")])).logits
        log_odds = logits[0, -2:, allowed].log_softmax(1)
        expected.append(-(log_odds[0, 1 + int(digit)] + log_odds[1, 0]).item())
    assert stack.score(slot, slot.tokens).example_losses == pytest.approx(expected, rel=1e-4)
    inputs, targets = slot.tokens.long().tensor_split([job.shape.input_length], 1)
    plain = stack.model_copy(slot)(inputs, targets).log_softmax(2).gather(2, targets[..., None])
    assert (-plain[:, :2].sum((1, 2))).tolist() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("answers", ["all", "task"])
@pytest.mark.parametrize("architecture", ["gpt_neox", "gemma2"])
def test_logits_in_parts_are_the_librarys(architecture, answers, facts, tmp_path, monkeypatch):
    monkeypatch.setattr(language_model, "LOGITS_IN_A_PART", 900)
    job = job_for(tiny.save_model(tmp_path, architecture), facts, f"model.answers={answers}")
    (stack, slot), (model, reader) = started(job), tiny.load(tmp_path)
    choices = torch.tensor(job.shape.answer_tokens or range(model.config.vocab_size))
    logits, true = [], []
    for prompt, answer in texts(job):
        read, whole = len(reader.encode(prompt)), reader.encode(f"{prompt} {answer}")
        logits.append(model(torch.tensor([whole])).logits[0, read - 1 :, choices])
        true += [*whole[read:], reader.eos_token_id]
    examples = slot.tokens.long().tensor_split([job.shape.input_length], 1)
    found, columns = zip(*stack.models[0].logits_in_parts(*examples), strict=True)
    assert max(part.numel() for part in found) <= 900
    torch.testing.assert_close(torch.cat(found), torch.cat(logits), rtol=1e-4, atol=1e-4)
    assert choices[torch.cat(columns)].tolist() == true


@pytest.mark.slow
def test_a_saved_adapter_is_small_and_recites_the_facts_without_memlab(
    source, facts, tmp_path, no_figures
):
    more = f"protocol.max_updates=200 protocol.eval_every=10 save_weights=true out={tmp_path / 'a'}"
    results = memlab.run(f"{tiny.RECIPE} {facts} model.source={source} {more} workers=1".split())
    (trial,) = results.trials.itertuples()
    merge(Store(tmp_path / "merged"), Store(tmp_path / "a"))
    base, reader = tiny.load(source)
    model = PeftModel.from_pretrained(base, tmp_path / "merged" / "weights" / trial.trial)
    written = {prompt: tiny.recited(model, reader, prompt) for prompt in tiny.FACTS}
    assert written == {prompt: f" {answer}<end>" for prompt, answer in tiny.FACTS.items()}
    assert tiny.recited(results.model(trial).model, reader, "2 + 2 =") == " 4<end>"
    saved = [path.stat().st_size for path in (tmp_path / "a" / "weights").rglob("*.*")]
    assert (
        max(saved) < 4 * trial.parameters + 10_000 < (source / "model.safetensors").stat().st_size
    )


@pytest.mark.parametrize(
    "more",
    [
        "model.lora=null",
        pytest.param("protocol.precision=bf16 model.lora.layers=-1", marks=pytest.mark.slow),
        "",
    ],
)
@pytest.mark.slow
def test_a_resumed_trial_is_the_same_and_knows_its_base(source, facts, more, tmp_path):
    at_once, in_parts = (job_for(source, facts, more, f"out={tmp_path / out}") for out in "ab")
    assert not train(in_parts, stop_after(2))
    (whole,), (resumed,) = train(at_once), train(in_parts)
    assert resumed.curve == whole.curve and resumed.final == whole.final
    model, reader = tiny.load(source)
    nats = sum(tiny.answer_loss(model, reader, *fact).item() for fact in tiny.FACTS.items())
    assert whole.final["base"]["code_length"] == pytest.approx(nats / math.log(2), rel=1e-5)
    nats = [tiny.answer_loss(model, reader, *fact, False).item() for fact in tiny.FACTS.items()]
    bits = [mean for count, mean in whole.final["base"]["answer_bits"] for _ in range(count)]
    assert bits == pytest.approx(np.sort(nats) / math.log(2), abs=0.5)
    assert whole.final["code_length"] < 0.95 * whole.final["base"]["code_length"]


def test_bf16_and_micro_batches_change_only_the_rounding(source, facts):
    def losses(more):
        stack, slot = started(job_for(source, facts, more))
        advance(stack, 2)
        return stack.score(slot, slot.tokens).example_losses

    plain, rounded = losses(""), losses("protocol.precision=bf16")
    assert losses("protocol.micro_batch=2") == pytest.approx(plain, rel=1e-3)
    assert rounded == pytest.approx(plain, rel=0.1) and not np.array_equal(rounded, plain)


def test_trials_share_one_copy_of_the_base_which_no_user_gets(facts, tmp_path, monkeypatch):
    loads, load = [], hub.Source.load
    monkeypatch.setattr(hub.Source, "load", lambda self: loads.append(self) or load(self))
    source = tiny.save_model(tmp_path)
    stack, slot = started(job_for(source, facts))
    other = initial_model(job_for(source, facts, "model.lora.rank=1"), 1)
    places = [
        {p.data_ptr() for p in m.parameters() if not p.requires_grad}
        for m in (other, *stack.models)
    ]
    assert places[0] == places[1] and len(loads) == 1

    before = stack.score(slot, slot.tokens).loss
    for weight in stack.model_copy(slot).parameters():
        weight.data.zero_()
    assert stack.score(slot, slot.tokens).loss == before

    old = [weakref.ref(weight) for weight in stack.models[0].parameters()]
    old += [weakref.ref(weight) for weight in stack.published_texts.published.parameters()]
    gc.disable()  # a GPU would hold both trials' models until it next ran
    try:
        stack.retire(slot)
        stack.admit(slot.spec)
        assert not any(weight() is not None for weight in old)
    finally:
        gc.enable()


def test_rounding_and_checkpoints_neither_copy_the_base_nor_sum_it_again(
    source, facts, monkeypatch
):
    stack, slot = started(job_for(source, facts))
    advance(stack, 1)

    def frozen(model):
        return [p for _, p in model.named_parameters(remove_duplicate=False) if not p.requires_grad]

    for weight in frozen(stack.models[0]):
        weight.data = weight.data.clone()  # as moving it to a GPU does
    summed = probes.checksum(frozen(stack.models[0]))
    monkeypatch.setattr(probes, "zlib", None)
    copy = stack.model_copy(slot, may_share=True)
    assert stack.score_copy(slot, copy, slot.tokens).loss == stack.score(slot, slot.tokens).loss
    live, copied = ([p.data_ptr() for p in frozen(model)] for model in (*stack.models, copy))
    assert live == copied and stack.snapshot(slot)["model"][FROZEN_CHECKSUM] == summed


def test_the_settings_choose_the_adapted_layers(source, facts):
    job = job_for(source, facts, "model.lora.layers=-1 model.lora.modules=dense model.lora.rank=3")
    trained = [n for n, p in initial_model(job, 0).named_parameters() if p.requires_grad]
    assert len(trained) == 2 and all(".layers.1.attention.dense.lora_" in n for n in trained)
    assert job.parameters == 2 * 3 * 32 and sorted(hidden_names(job)) == trained


@pytest.mark.cuda
@pytest.mark.parametrize("more", ["", "model.lora=null", "model.answers=task"])
def test_a_gpu_gives_the_losses_of_the_cores(source, facts, more, tmp_path):
    trials = [
        train(job_for(source, facts, more, f"out={tmp_path / device.type}"), device=device)[0]
        for device in (CPU, torch.device("cuda:0"))
    ]
    assert trials[1].curve["loss"] == pytest.approx(trials[0].curve["loss"], rel=1e-2)
