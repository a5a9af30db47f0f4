# @package _global_
# The first paper's future work: d_ff = 4 x hidden, across hidden sizes. 8 min (Xeon).
defaults:
  - override /model: transformer
  - override /protocol: memorization

seed: [0, 1, 2, 3, 4]

hydra:
  sweeper:
    params:
      model.hidden_size: 16,32,64,128
      model.num_layers: 1,2,3
