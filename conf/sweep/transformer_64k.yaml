# @package _global_
# Table 5: transformers of about 134,000 parameters, by depth and heads. 11 min.
defaults:
  - override /model: transformer
  - override /protocol: memorization

seed: [0, 1, 2, 3, 4]
model:
  hidden_size: 64
  d_ff: ${oc.select:preset.d_ff_by_layers.${model.num_layers},unpublished_for_this_depth}

preset:
  d_ff_by_layers: {"1": 768, "2": 256, "3": 83}

hydra:
  sweeper:
    params:
      model.num_layers: 1,2,3
      model.num_heads: 1,2,4,8,16,32
