"""Hugging Face's architectures, against the library's own decoding."""

import importlib.util
import logging

import pytest
import torch

import memlab
from memlab.errors import SettingError
from memlab.models import probes
from memlab.models.hf import HFSpec
from memlab.sweep.compose import compose
from memlab.tasks.base import Shape
from memlab.training.data import StackData
from memlab.training.fit import choose_stack
from memlab.training.solo import hidden_names
from memlab.training.stack import initial_model
from tests.support import CPU, advance, job_for, train

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
CONFIGS = {
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2},
    "llama": TINY | {"intermediate_size": 32},
    "gpt_neox": TINY | {"intermediate_size": 32},
    "qwen3": TINY | {"intermediate_size": 32, "num_key_value_heads": 1, "head_dim": 8},
    "mixtral": TINY | {"intermediate_size": 8, "num_key_value_heads": 1},
    "opt": TINY | {"ffn_dim": 32},
    "bloom": TINY,
    "mamba": {"hidden_size": 16, "num_hidden_layers": 1},
    "bert": TINY | {"intermediate_size": 32},
    "roberta": TINY | {"intermediate_size": 32},
}
MAIN = ["gpt2", "llama"]
OTHERS = [pytest.param(name, marks=pytest.mark.slow) for name in CONFIGS if name not in MAIN]
TASK = "task.length=3 task.vocabulary=5 protocol.lr=1e-2"
PADDED = Shape(4, 3, vocabulary=11, target_vocabulary=6, end_token=5)


def tiny(architecture):
    keys = [f"model.config.{key}={value}" for key, value in CONFIGS[architecture].items()]
    return " ".join([f"model=hf model.architecture={architecture}", *keys])


@pytest.mark.parametrize("architecture", [*MAIN, *OTHERS])
def test_exact_match_is_that_of_the_librarys_greedy_decoding(architecture):
    job = job_for(f"{tiny(architecture)} {TASK}")
    kind, width = choose_stack(job, CPU)
    stack = kind(job, StackData(job, CPU), width)
    slot = stack.admit(job.any_spec(32))
    inputs, targets = slot.tokens.long().chunk(2, dim=1)
    shares = []
    for _ in range(3):
        advance(stack, 25)
        right = stack.score(slot, slot.tokens).right.all(1)
        model = stack.model_of(slot).eval()
        written = model.model.generate(
            inputs, attention_mask=torch.ones_like(inputs), max_new_tokens=3, do_sample=False
        )
        model.train()
        assert (written[:, 3:] == targets).all(1).tolist() == right.tolist()
        shares.append(right.mean())
    assert width == 1 and any(0.1 < share < 0.9 for share in shares)


@pytest.mark.parametrize("architecture", MAIN)
def test_padded_targets_with_a_vocabulary_of_their_own_decode_as_in_generate(architecture):
    spec = HFSpec(architecture=architecture, config=CONFIGS[architecture]).resolve(PADDED)
    torch.manual_seed(0)
    model, inputs = spec.build(PADDED).eval(), torch.randint(11, (64, 4))
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter) * (parameter.ndim == 2)
    tied = architecture == "gpt2"  # an untied head is cut down to the target vocabulary
    targets = model.model.generate(
        inputs,
        attention_mask=torch.ones_like(inputs),
        max_new_tokens=3,
        do_sample=False,
        suppress_tokens=list(range(6, 11)) if tied else None,
        pad_token_id=5,
    )[:, 4:]
    logits, scored = model(inputs, targets), PADDED.scored(targets)
    assert logits.shape == (64, 3, 6) and not scored.all()
    assert torch.equal(logits.argmax(2)[scored], targets[scored])
    assert model.model.get_input_embeddings().padding_idx is None
    assert spec.count_parameters(PADDED) == sum(p.numel() for p in model.parameters())


def test_a_trial_is_quiet_resumes_exactly_and_records_the_librarys_version(tmp_path, caplog):
    overrides = (
        f"{tiny('gpt2')} {TASK} study=crossing size=8 protocol.max_updates=4 protocol.eval_every=2"
    )
    library = logging.getLogger("transformers")
    library.addHandler(caplog.handler)
    (whole,) = train(overrides, tmp_path / "whole")
    library.removeHandler(caplog.handler)
    assert not caplog.records and whole.versions["transformers"][0].isdigit()
    assert not train(overrides, tmp_path, lambda study: False)
    assert train(overrides, tmp_path)[0].curve == whole.curve
    assert job_for(overrides, tmp_path).manifest.settings["model.config.n_embd"] == 16


@pytest.mark.parametrize(
    "model",
    [
        tiny("gpt2"),
        f"{tiny('llama')} model.config.rope_parameters.rope_theta=50.0",
        "model._target_=examples.my_model.Recurrent model.width=8",
        "model._target_=examples.my_model.Recurrent model.budget=500",
        f"{tiny('gpt2')} model.budget=2k model.budget_solves=n_inner",
    ],
)
def test_a_kept_model_is_built_again_and_scores_what_its_curve_says(model, tmp_path):
    overrides = (
        f"{model} {TASK} task.target_vocabulary=3 study=crossing size=8 protocol.max_updates=4 "
        "protocol.eval_every=4 protocol.warmup_updates=0 save_weights=true"
    )
    (trial,) = train(overrides, tmp_path)
    examples = job_for(overrides, tmp_path).task.training_set(0, 8)
    inputs, targets = torch.tensor(examples.inputs).long(), torch.tensor(examples.targets).long()
    logits = memlab.load(tmp_path).model(trial.spec.name)(inputs, targets)
    loss = torch.nn.functional.cross_entropy(logits.mT, targets)
    assert loss.item() == pytest.approx(trial.last("loss"), 1e-5)


@pytest.mark.parametrize(
    ("architecture", "left_to_adamw"),
    [("gpt2", ["wte", "wpe"]), ("llama", ["embed_tokens", "lm_head"])],
)
def test_muon_leaves_embeddings_positions_and_head_to_adamw(architecture, left_to_adamw):
    job = job_for(f"{tiny(architecture)} {TASK}")
    hidden = hidden_names(job)
    matrices = [name for name, p in initial_model(job, 0).named_parameters() if p.ndim == 2]
    assert [name.split(".")[-2] for name in matrices if name not in hidden] == left_to_adamw


def built(architecture, **config):
    spec = HFSpec(architecture=architecture, config=TINY | config).resolve(PADDED)
    return spec, spec.build(PADDED)


@pytest.mark.parametrize(
    "architecture",
    ["bart"]
    + [pytest.param(a, marks=pytest.mark.slow) for a in ("marian", "mbart", "pegasus", "whisper")],
)
def test_the_common_keys_shape_the_decoder_and_only_weights_with_a_gradient_count(architecture):
    for depth in (1, 3):
        spec, model = built(architecture, num_hidden_layers=depth, decoder_ffn_dim=8)
        layers = model.model.model.decoder.layers
        assert len(layers) == depth and layers[0].self_attn.num_heads == 2
        model(*probes.random_examples(PADDED)).sum().backward()
        reached = sum(p.numel() for p in model.parameters() if p.grad is not None)
        assert reached == sum(p.numel() for p in model.parameters() if p.requires_grad)
        assert reached == spec.count_parameters(PADDED)
        assert reached + spec.count_frozen(PADDED) == sum(p.numel() for p in model.parameters())
        assert spec.identity()["revision"] == 2


def test_a_model_that_was_counted_rightly_keeps_the_name_of_its_trials():
    spec, _ = built("gpt2")
    assert spec.identity() == {"name": "hf", "revision": 1, "architecture": "gpt2", "config": TINY}


@pytest.mark.parametrize(
    ("architecture", "key"), [("bart", "encoder_layers"), ("qwen2", "sliding_window")]
)
def test_a_key_that_the_model_never_reads_or_discards_is_refused(architecture, key):
    with pytest.raises(SettingError, match=f"model.config.{key}: it changes nothing"):
        built(architecture, **{key: 2})


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3", "gemma", "mistral", "roberta"])
def test_the_manuals_four_keys_suffice(architecture):
    _, model = built(architecture, intermediate_size=32)
    assert model(*probes.random_examples(PADDED)).isfinite().all()
    assert getattr(model.model.config, "num_key_value_heads", 2) == 2


def test_a_protocol_without_dropout_switches_off_the_default_rates_but_not_a_given_one():
    def is_random(job):
        model, examples = initial_model(job, 0).train(), probes.random_examples(job.shape)
        return not torch.equal(model(*examples), model(*examples))

    converged = f"{tiny('gpt2')} protocol=converged"
    job, typed = (
        job_for(converged),
        (f"model.config.{k}_pdrop=0.0" for k in ("attn", "embd", "resid")),
    )
    assert not is_random(job) and not job.notes
    assert job.any_spec() == job_for(f"{converged} {' '.join(typed)}").any_spec()
    assert is_random(job_for(f"{converged} model.config.embd_pdrop=0.5"))
    assert is_random(job_for(f"{tiny('gpt2')} protocol=memorization"))


def test_an_extra_loss_that_is_not_trained_is_noted():
    assert "router_aux_loss_coef" in job_for(tiny("mixtral")).notes[0]


@pytest.mark.parametrize(
    ("architecture", "follows", "step"),
    [("llama", "intermediate_size", 4), ("bart", "decoder_ffn_dim", 2)],
)
def test_a_budget_gives_the_nearest_width_that_runs(architecture, follows, step):
    """Llama's rotary positions need heads of even width. BART's cross-attention does not count."""
    config = {"num_hidden_layers": 1, "num_attention_heads": 2}
    spec = HFSpec(architecture=architecture, config=config, budget=5600).resolve(PADDED)
    width = spec.settings()["config.hidden_size"]
    near = [
        built(architecture, hidden_size=w, **{follows: 4 * w})[0]
        for w in (width - step, width, width + step)
    ]
    assert min(near, key=lambda s: abs(s.count_parameters(PADDED) - 5600)) is near[1]
    assert spec.identity() == near[1].identity() and spec.resolve(PADDED) == spec


@pytest.mark.slow
def test_a_stored_job_is_accepted_though_its_budget_set_a_width_that_no_layer_has():
    config = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_experts": 4}
    config |= {"moe_intermediate_size": 4, "shared_expert_intermediate_size": 4}
    spec = HFSpec(architecture="qwen2_moe", config=config, budget=3000).resolve(PADDED)
    assert "intermediate_size" in spec.config and spec.resolve(PADDED) == spec


def test_a_nested_key_is_used_and_left_as_it_was_given():
    job = job_for(f"{tiny('llama')} model.config.rope_parameters.rope_theta=50.0")
    assert initial_model(job, 0).model.config.rope_parameters["rope_theta"] == 50
    assert job.model.config["rope_parameters"] == {"rope_theta": 50}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=hf", "model.architecture=null: .* such as gpt2"),
        ("model=hf model.architecture=lama", "model.architecture=lama: .* such as llama"),
        ("model=hf model.architecture=t5", "model.architecture=t5: must be .* causal"),
        (f"{tiny('gpt2')} model.config.n_layers=2", "model.config.n_layers: .* mean n_layer"),
        (f"{tiny('llama')} model.config.rope_parameters.rope_teta=5", "mean .*rope_theta"),
        (f"{tiny('gpt2')} model.config.vocab_size=9", "model.config.vocab_size: .* the task"),
        (f"{tiny('gpt2')} model.config.hidden_size=8", "another name for n_embd"),
        (f"{tiny('gpt2')} model.config.n_head=3", "model.config: .* divisible"),
        (f"{tiny('gpt2')} model.config.n_head=many", "model.config: .*n_head"),
        (f"{tiny('gpt2')} model.config.n_layer=1e9", "model.config.n_layer=.* from 1 to 256"),
        (f"{tiny('gpt2')} model.config.n_embd=100000", "model.config.n_embd=100000: .* 6.0 GB"),
        (f"{tiny('gpt2')} model.config.n_embd=8192", "model.config.n_embd=8192: .* 6.0 GB"),
        (f"{tiny('gpt2')} model.config.n_inner=100000000", "model.config.n_inner=100000000: "),
        (f"{tiny('mixtral')} model.config.router_aux_loss_coef=10", "coef: .* cross-entropy alone"),
        (f"{tiny('gpt2')} model.config.summary_type=last", "summary_type: it changes nothing"),
        (f"{tiny('gpt2')} model.budget=9k", "model.config.n_embd=16: model.budget=9000 gives 26"),
        (f"{tiny('gpt2')} model.budget=9k model.budget_solves=n_iner", "mean n_inner"),
        ("model=hf model.architecture=llama", "model.config.hidden_size=4096: .* parameters"),
        pytest.param(
            f"{tiny('bert')} model.config.is_decoder=false",
            "it sees the answer",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_mistake_is_refused_in_one_line(overrides, message, monkeypatch):
    monkeypatch.setattr(probes, "memory_limit", lambda: 6 * 10**9)
    with pytest.raises(SettingError, match=message) as refusal:
        compose(overrides.split())
    assert "\n" not in str(refusal.value)


def test_without_the_library_the_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(SettingError, match=r"memlab\[hf\]"):
        HFSpec(architecture="gpt2", config={}).resolve(PADDED)
