"""Which model a source names, and the line that refuses one. The hub is a server of the test's."""

import importlib.util
import json
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from huggingface_hub import constants
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from memlab.cli import main
from memlab.errors import SettingError
from memlab.models.pretrained.in_memory import save_loaded
from memlab.training.device import place
from memlab.training.stack import initial_model
from tests.pretrained import tiny


def job_at(source, *words):
    return tiny.job(source, " ".join([tiny.BOOK, *words]))


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_adapter(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def copied(source, tmp_path):
    return shutil.copytree(source, tmp_path / "copy")


@pytest.fixture
def use_hub(monkeypatch, tmp_path):
    def use(port):
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{port}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)

    return use


def test_a_trial_is_named_by_the_models_content_and_not_its_place(source, copied):
    name = job_at(source).any_spec().name
    assert job_at(copied).any_spec().name == name
    assert job_at(copied, "model.answers=task").any_spec().name != name
    tiny.save_model(copied, seed=1)
    assert job_at(copied).any_spec().name != name


def test_weights_in_several_files_give_the_same_model(source, tmp_path):
    model, reader = tiny.load(source)
    model.save_pretrained(tmp_path, max_shard_size="40KB")
    reader.save_pretrained(tmp_path)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    whole, split = (initial_model(job_at(path), 0).state_dict() for path in (source, tmp_path))
    torch.testing.assert_close(whole, split, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (404, "RepoNotFound", "no folder has this name, nor any model that you can see on the hub"),
        (403, "GatedRepo", "it is gated; accept its terms on its page"),
        (403, "", "the hub answered with error 403"),
    ],
)
def test_a_model_that_the_hub_withholds_gets_one_line(use_hub, status, code, message):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        use_hub(server.server_port)
        with pytest.raises(SettingError, match=f"^model.source=lab/model: {message}[^\n]*$"):
            job_at("lab/model")
        server.shutdown()


def test_without_a_network_a_model_comes_from_the_cache_or_is_refused(use_hub, source, tmp_path):
    cached, commit = tmp_path / "cache" / "models--lab--seen", "a" * 40
    shutil.copytree(source, cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        use_hub(deaf.getsockname()[1])
        assert job_at("lab/seen").any_spec().name == job_at(source).any_spec().name
        with pytest.raises(SettingError, match=r"^model.source=lab/new: the hub cannot be reached"):
            job_at("lab/new")


def test_an_adapter_gets_the_revision_of_its_base_that_it_names(use_hub, source, tmp_path):
    cached = tmp_path / "cache" / "models--lab--steps"
    (cached / "refs").mkdir(parents=True)
    commits = {"main": "a" * 40, "step1000": "b" * 40}
    for seed, (branch, commit) in enumerate(commits.items()):
        tiny.save_model(cached / "snapshots" / commit, seed=seed)
        (cached / "refs" / branch).write_text(commit)
    adapter = get_peft_model(tiny.load(source)[0], LoraConfig(), revision="step1000")
    adapter.save_pretrained(tmp_path / "adapter")
    edit_adapter(tmp_path / "adapter", base_model_name_or_path="lab/steps")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        use_hub(deaf.getsockname()[1])
        job = job_at(tmp_path / "adapter")
        model = initial_model(job, 0)
        saved = json.loads(job.model.adapter_files(model)["adapter_config.json"])
    wanted, _ = tiny.load(cached / "snapshots" / commits["step1000"])
    assert model.model.get_input_embeddings().weight.equal(wanted.get_input_embeddings().weight)
    assert saved["revision"] == commits["step1000"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"use_a_later_variant": True}, "use_a_later_variant=True, and memlab reads only plain"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights=pissa, and memlab reads only plain"),
        ({"target_modules": ["dense"]}, "leaves out its weights for gpt_neox.layers.0.attention"),
    ],
)
def test_an_adapter_that_peft_would_load_otherwise_is_refused(source, tmp_path, change, message):
    get_peft_model(tiny.load(source)[0], LoraConfig()).save_pretrained(tmp_path)
    edit_adapter(tmp_path, **change)
    with pytest.raises(SettingError, match=message):
        job_at(tmp_path)


@pytest.mark.parametrize("threads", [2, 3])
def test_rounding_does_not_decide_what_a_model_is_taken_for(tmp_path, threads):
    """Its logits are small differences of large numbers, as pythia's are."""
    tiny.save_model(tmp_path)
    edit_weights(tmp_path, lambda old: {NORM: 1e4 + old[NORM]})
    torch.set_num_threads(threads)
    try:
        model = initial_model(job_at(tmp_path), 0)
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(1)
    assert model.plain_head and model.longest_in_a_tree > 0


def test_code_in_a_models_folder_is_never_run(copied, tmp_path):
    (copied / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edit_config(copied, auto_map=classes)
    assert type(initial_model(job_at(copied), 0).model.config).__name__ == "GPTNeoXConfig"
    edit_config(copied, model_type="own")
    with pytest.raises(SettingError, match="it needs code from its repository"):
        job_at(copied)
    assert not (tmp_path / "ran").exists()


def pickle_weights(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def edit_weights(folder, change):
    """Saves the weights again, with those that `change` gives. None removes one."""
    weights = load_file(folder / "model.safetensors")
    weights = {name: w for name, w in (weights | change(weights)).items() if w is not None}
    save_file(weights, folder / "edited")
    (folder / "edited").replace(folder / "model.safetensors")


def drop_a_weight(folder):
    edit_weights(folder, lambda _: {"gpt_neox.final_layer_norm.weight": None})


def stored_as(dtype):
    return lambda folder: edit_weights(folder, lambda old: {DENSE: (100 * old[DENSE]).to(dtype)})


def add_a_scale(folder):
    edit_weights(folder, lambda _: {f"{DENSE}_scale": torch.ones(1)})


DENSE = "gpt_neox.layers.0.attention.dense.weight"
NORM = "gpt_neox.final_layer_norm.bias"
FAULTS = {
    "no such folder": shutil.rmtree,
    "it has no config.json": lambda folder: (folder / "config.json").unlink(),
    "it has no model.safetensors, and memlab reads only safetensors": pickle_weights,
    "its files lack some of the weights": drop_a_weight,
    "quantized .* is I8": stored_as(torch.int8),
    "quantized .* is U8": stored_as(torch.uint8),
    "quantized .* is F8_E4M3": stored_as(torch.float8_e4m3fn),
    "quantized; give": lambda folder: edit_config(folder, quantization_config={"bits": 4}),
    "weight_scale, which its config.json has no place for": add_a_scale,
    "loading its weights failed": lambda folder: (folder / "model.safetensors").write_text("cut"),
    "tokenizer": lambda folder: [path.unlink() for path in folder.glob("tokenizer*")],
    "reads only plain LoRA": lambda folder: (folder / "adapter_config.json").write_text("{}"),
    "a t5 is not a causal language model": lambda folder: edit_config(folder, model_type="t5"),
    "it would see the answer": lambda folder: tiny.save_model(folder, "bert"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_folder_that_cannot_be_used_gets_one_line(copied, message):
    FAULTS[message](copied)
    with pytest.raises(SettingError, match=f"^model.source={copied}: [^\n]*{message}[^\n]*$"):
        initial_model(job_at(copied), 0)


def test_a_null_quantization_and_a_stored_mask_are_no_fault(source, copied):
    edit_config(copied, quantization_config=None)
    mask = torch.ones(1, 1, 4, 4, dtype=torch.uint8)
    edit_weights(copied, lambda _: {"gpt_neox.layers.0.attention.bias": mask})
    plain, edited = (initial_model(job_at(path), 0).state_dict() for path in (source, copied))
    torch.testing.assert_close(plain, edited, rtol=0, atol=0)


@pytest.mark.parametrize("factor", [1, 2])
def test_a_head_counts_if_its_matrix_differs_whatever_the_config_says(tmp_path, factor):
    tiny.save_model(tmp_path, "gpt2")
    tied = tiny.load(tmp_path)[0].num_parameters()
    edit_weights(tmp_path, lambda old: {"lm_head.weight": factor * old["transformer.wte.weight"]})
    loaded = tiny.load(tmp_path)[0].num_parameters()
    assert job_at(tmp_path, "model.lora=null").parameters == loaded
    assert (loaded > tied) == (factor != 1)


def test_weights_that_no_text_reaches_are_not_counted_and_the_name_says_so(source, tmp_path):
    tiny.save_model(tmp_path, "gpt2", add_cross_attention=True)
    job, (model, reader) = job_at(tmp_path, "model.lora=null"), tiny.load(tmp_path)
    tiny.answer_loss(model, reader, "a", "b").backward()
    assert job.parameters == sum(p.numel() for p in model.parameters() if p.grad is not None)
    assert job.frozen and job.model.identity().keys() - job_at(source).model.identity().keys()
    with pytest.raises(SettingError, match=r"^model.lora.modules: the model would bypass"):
        job_at(tmp_path, "model.lora.modules=q_attn")


def test_a_model_too_large_for_memory_is_refused_before_its_weights_are_read(
    copied, monkeypatch, tmp_path, capsys
):
    edit_config(copied, hidden_size=8192)
    (copied / "model.safetensors").unlink()
    monkeypatch.setattr("memlab.sweep.jobs.memory_limit", lambda: 2e9)
    words = f"{tiny.RECIPE} {tiny.BOOK} model.source={copied}".split()
    assert main([*words, f"out={tmp_path / 'out'}"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"model.source={copied}: training" in line and "3.3 GB, and 2.0 GB may be used" in line


def test_there_are_no_more_workers_than_copies_of_the_model_fit(source, monkeypatch):
    job = job_at(source)
    limit = 3 * job.model.count_bytes(job.shape) + 1
    monkeypatch.setattr("memlab.training.device.memory_limit", lambda: limit)
    assert place([job], cores=16)[0].workers == 3


def test_a_missing_library_names_the_extra(source, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "peft" and find(name))
    with pytest.raises(SettingError, match=r"needs peft; pip install 'memlab\[hf\]'$"):
        job_at(source)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.source=null", "give a name on the Hugging Face hub or a folder"),
        ("model.lora.rank=0", "must be from 1"),
        ("model.lora.rnak=1", "did you mean rank"),
        ("model.lora.layers=2", "the layers are 0 to 1"),
        ("model.lora.modules=q_proj", "no such linear layer; choose from dense, "),
        ("model.chat=true", "has no chat template"),
        ("task.suffix_bits=2", "a pretrained model takes no suffix"),
    ],
)
def test_a_wrong_setting_is_named(source, setting, message):
    with pytest.raises(SettingError, match=f"^{setting.partition('=')[0]}.*{message}"):
        job_at(source, setting)


def test_a_loaded_model_is_saved_once_for_each_content_and_left_as_it_is(source, tmp_path):
    model, reader = tiny.load(source)
    model.config.architectures = None  # saving would fill this in
    config = model.config.to_dict()
    settings = save_loaded(tmp_path, model, reader)
    assert save_loaded(tmp_path, model, reader) == settings and model.config.to_dict() == config
    built = (initial_model(job_at(path), 0) for path in (source, settings["model.source"]))
    torch.testing.assert_close(*(model.state_dict() for model in built), rtol=0, atol=0)
    model.get_input_embeddings().weight.data[3, 3] += 1
    save_loaded(tmp_path, model, reader)
    reader.chat_template = tiny.CHAT
    assert job_at(save_loaded(tmp_path, model, reader)["model.source"]).model.chat
    assert len(list(tmp_path.iterdir())) == 3


def test_a_loaded_model_that_cannot_be_used_gets_one_line(source, tmp_path):
    model, reader = tiny.load(source)
    with pytest.raises(SettingError, match=r"^tokenizer: a GPTNeoXForCausalLM needs one"):
        save_loaded(tmp_path, model, None)
    with pytest.raises(SettingError, match=r"^model: a GPTNeoXModel is not a causal"):
        save_loaded(tmp_path, model.gpt_neox, reader)
    adapted = get_peft_model(model, LoraConfig())
    with pytest.raises(SettingError, match=r"pass model.merge_and_unload\(\)"):
        save_loaded(tmp_path, adapted, reader)
    assert job_at(save_loaded(tmp_path, adapted.merge_and_unload(), reader)["model.source"])
