# @package _global_
# nw_l5 with the random-suffix probe. For a GPU.
defaults:
  - nw_l5
  - _self_

task:
  suffix_bits: 4

preset:
  small: nw_suffix_cpu
