# @package _global_
# The control for sweet_spot_nw_narrow: the same model and rate, on 3-digit addition. 20 min.
defaults:
  - sweet_spot_addition
  - _self_

until: decided
max_seeds: 80
model:
  hidden_size: 24
protocol:
  batch_size: 64
  max_updates: 12000   # with 8,000 a third of the runs were cut off
study:
  level: 0.98
