# @package _global_
# Table 2: MLPs of 30,000 parameters, depth 0 to 5. 4 min (Xeon).
defaults:
  - mlp_10k
  - _self_

model:
  budget: 30k
