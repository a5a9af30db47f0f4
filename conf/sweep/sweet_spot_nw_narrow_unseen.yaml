# @package _global_
# The same search, validated on tables that never occur in training. 55 min.
defaults:
  - sweet_spot_nw_narrow
  - _self_

task:
  split: target
