# @package _global_
# nw_cpu with the random-suffix probe. 48 min (Xeon).
defaults:
  - nw_cpu
  - _self_

task:
  suffix_bits: 4

hydra:
  sweeper:
    params:
      size: 200,1k,2k,5k
