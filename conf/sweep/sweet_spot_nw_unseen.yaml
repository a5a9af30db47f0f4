# @package _global_
# The same search, validated on tables that never occur in training. 37 min.
defaults:
  - sweet_spot_nw_cpu
  - _self_

task:
  split: target
