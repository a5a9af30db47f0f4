# A pretrained causal language model, with its own tokenizer. Needs the hf extra.
_target_: memlab.models.pretrained.PretrainedSpec
source: null      # a name on the Hugging Face hub, or a folder
lora:             # null trains every weight
  rank: 8
  alpha: null     # the update is scaled by alpha / rank; null: the rank
  modules: null   # such as [q_proj,v_proj]; null: every linear layer but the head
  layers: null    # such as [0,1], or -1 for the last; null: all
answers: all      # task: the softmax covers only the tokens that targets use
chat: null        # whether each input is a user's turn in the model's chat template; null: if it has one
