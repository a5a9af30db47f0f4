# A causal language model of Hugging Face's transformers, with fresh weights. Needs the hf extra.
_target_: memlab.models.hf.HFSpec
architecture: null  # its model_type: gpt2, llama, gpt_neox, qwen3, ...
config: {}          # keys of its config class; the vocabulary and length come from the task
budget: null        # parameters
budget_solves: null # the key of config that the budget sets; null is hidden_size
dropout: ${oc.select:preset.dropout,null}   # replaces each default rate above 0; protocol=converged makes it 0
