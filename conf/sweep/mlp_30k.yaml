# @package _global_
# Table 2: MLPs of 30,000 parameters, depth 0 to 5. 2 min.
defaults:
  - mlp_10k
  - _self_

model:
  budget: 30k
