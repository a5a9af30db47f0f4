# @package _global_
# Capacity at 6,000 parameters, by model, protocol, depth and heads. 13 min.
defaults:
  - override /study: capacity

model:
  budget: 6k
study:
  trials: 48

hydra:
  sweeper:
    params:
      protocol: converged_short,memorization
      model: narrow_transformer,mlp
      model.num_layers: 2,1
      model.num_heads: 4,1
