# @package _global_
# Table 1: MLPs of 10,000 parameters, depth 0 to 5. 85 s.
defaults:
  - override /model: mlp
  - override /protocol: memorization

seed: [0, 1, 2, 3, 4]
model:
  budget: 10k

hydra:
  sweeper:
    params:
      model.num_layers: 0,1,2,3,4,5
