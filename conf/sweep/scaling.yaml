# @package _global_
# The scaling law of an MLP's capacity, from 2,000 to 32,000 parameters. 26 min (Xeon).
defaults:
  - override /model: mlp
  - override /study: capacity

hydra:
  sweeper:
    params:
      model.budget: 32k,16k,8k,4k,2k
      model.num_layers: 1,2
