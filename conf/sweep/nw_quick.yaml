# @package _global_
# A first look: Needleman-Wunsch at length 3, three seeds. 3 min.
defaults:
  - nw_cpu
  - _self_

seed: [0, 1, 2]
task:
  length: 3
  held_out: 256
protocol:
  max_updates: 2000
study:
  train_sample: 256

hydra:
  sweeper:
    params:
      size: 200,500,1k,2k
