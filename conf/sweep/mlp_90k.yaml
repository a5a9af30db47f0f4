# @package _global_
# Table 3: MLPs of 90,000 parameters, depth 0 to 5. 3 min.
defaults:
  - mlp_10k
  - _self_

model:
  budget: 90k
