"""Tiny models and tokenizers in folders, and ways to use them with the libraries alone."""

import copy
import functools

import torch
import transformers
import yaml
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from memlab.models.pretrained.hub import quiet
from memlab.sweep.compose import expand
from memlab.sweep.jobs import make_job

END, START, TURN_END = "<end>", "<start>", "<turn>"
WORDS = "Paris is the capital of France. Rome is the capital of Italy. 0 1 2 3 4 5 6 7 8 9"
CHAT = (
    "{% for m in messages %}<start>{{ m.role }}\n{{ m.content }}<turn>\n{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant\n{% endif %}"
)
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
WIDE = SIZES | {"intermediate_size": 64}
MAMBA = {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4}
HYBRID = WIDE | {"num_key_value_heads": 2, "mamba_d_state": 4}
SHARED_KEYS = {  # the last layer attends to the keys of the first
    "num_key_value_heads": 1,
    "head_dim": 8,
    "num_kv_shared_layers": 1,
    "laurel_rank": 2,
    "layer_types": ["full_attention"] * 2,
    "activation_sparsity_pattern": [0.0] * 2,
    "vocab_size_per_layer_input": 300,
    "hidden_size_per_layer_input": 4,
}
CONFIGS = {
    "gpt_neox": WIDE,
    "gpt2": SIZES,  # its linear layers are transposed, and its head is its embedding
    "llama": WIDE,
    "gemma2": WIDE | {"num_key_value_heads": 1, "head_dim": 8, "final_logit_softcapping": 2.0},
    "mistral": WIDE | {"num_key_value_heads": 1, "sliding_window": 4},
    "gemma3n_text": WIDE | SHARED_KEYS,
    "phi": WIDE,  # its head has a bias
    "bert": WIDE,
    "falcon": SIZES,  # its linear layers are of a subclass
    "phimoe": WIDE | {"num_key_value_heads": 2, "num_local_experts": 2},  # and so is its router
    "mamba": MAMBA,
    "falcon_mamba": MAMBA,
    "mamba2": MAMBA | {"num_heads": 4, "head_dim": 16, "n_groups": 1, "chunk_size": 8},
    "falcon_h1": HYBRID | {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_chunk_size": 8},
    "jamba": HYBRID | {"num_experts": 2, "attn_layer_period": 2, "attn_layer_offset": 1},
}
RECIPE = (
    "model=pretrained study=crossing protocol.batch_size=null protocol.lr=1e-2 "
    "protocol.warmup_updates=0 protocol.weight_decay=0 protocol.max_updates=6 "
    "protocol.eval_every=2 size=5 logger=none device=cpu"
)
BOOK = "task=phone_book task.syllables=1"
FACTS = {
    "The capital of France is": "Paris",
    "Italy:": "Rome, on the  Tiber",
    "2 + 2 =": "4",
    "Größte Stadt?": "東京",
    "Who wrote it?": "Nobody knows",
}


@functools.cache
def _composed(task):
    return expand([*RECIPE.split(), task]).rows[0]


def job(source, words=BOOK):
    """The job for `words`, which name a task first. Hydra is slow, so it runs once for a task."""
    task, *settings = words.split()
    row = copy.deepcopy(_composed(task))
    for setting in [f"model.source={source}", *settings]:
        key, value = setting.split("=")
        *parents, last = key.split(".")
        functools.reduce(dict.get, parents, row.config)[last] = yaml.safe_load(value)
    return make_job(row.config, row.choices)


def tokenizer(wrapped=False):
    """Byte pairs, as GPT-2 has them. If `wrapped`, it puts a token on each side of a text."""
    pairs = Tokenizer(models.BPE())
    pairs.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pairs.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=[END, START, TURN_END],
        show_progress=False,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    pairs.train_from_iterator([f" {WORDS}"], trainer)
    if wrapped:
        specials = [(END, 0), (START, 1)]
        pairs.post_processor = processors.TemplateProcessing(f"{START} $A {END}", None, specials)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=pairs, eos_token=END)


def save_model(folder, architecture="gpt_neox", seed=0, **changes):
    reader = tokenizer()
    values = {"vocab_size": len(reader) + 5, "max_position_embeddings": 64, "eos_token_id": 0}
    values |= {"initializer_range": 0.3, "bos_token_id": None, "pad_token_id": None}
    with quiet():
        config = transformers.AutoConfig.for_model(
            architecture, **values | CONFIGS[architecture] | changes
        )
        torch.manual_seed(seed)
        model = transformers.AutoModelForCausalLM.from_config(config)
        if (bias := model.get_output_embeddings().bias) is not None:
            bias.data.normal_()
        model.save_pretrained(folder)
        reader.save_pretrained(folder)
    return folder


def load(source):
    """The model and its tokenizer, as anyone would load them."""
    with quiet():
        model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        return model.eval(), transformers.AutoTokenizer.from_pretrained(source)


def recited(model, reader, prompt, **options):
    """What the model writes after a prompt, its end token included."""
    given = reader(prompt, return_tensors="pt").input_ids
    with quiet():
        written = model.generate(input_ids=given, max_new_tokens=24, do_sample=False, **options)
    return reader.decode(written[0, given.shape[1] :], clean_up_tokenization_spaces=False)


def answer_loss(model, reader, prompt, answer, with_end=True, joint=" "):
    """The library's own loss in nats, summed over the answer and its end."""
    whole = reader(prompt + joint + answer).input_ids
    text = torch.tensor([whole + [reader.eos_token_id] * with_end])
    labels, read = text.clone(), len(reader(prompt).input_ids)
    labels[:, :read] = -100
    with quiet():
        return model(input_ids=text, labels=labels).loss * (text.shape[1] - read)
