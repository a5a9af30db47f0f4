# @package _global_
# Table 6: transformers of about 534,000 parameters, by depth and heads. 12 min.
defaults:
  - override /model: transformer
  - override /protocol: memorization

seed: [0, 1, 2, 3, 4]
model:
  hidden_size: 128
  d_ff: ${oc.select:preset.d_ff_by_layers.${model.num_layers},unpublished_for_this_depth}

preset:
  d_ff_by_layers: {"1": 1550, "2": 512, "3": 175}

hydra:
  sweeper:
    params:
      model.num_layers: 1,2,3
      model.num_heads: 1,2,4,8,16,32,64
