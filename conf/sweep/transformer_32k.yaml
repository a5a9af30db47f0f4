# @package _global_
# Table 4: transformers of about 34,000 parameters, by depth and heads. 4 min.
defaults:
  - override /model: transformer
  - override /protocol: memorization

seed: [0, 1, 2, 3, 4]
model:
  hidden_size: 32
  d_ff: ${oc.select:preset.d_ff_by_layers.${model.num_layers},unpublished_for_this_depth}

preset:
  d_ff_by_layers: {"1": 380, "2": 128, "3": 40}

hydra:
  sweeper:
    params:
      model.num_layers: 1,2,3
      model.num_heads: 1,2,4,8
