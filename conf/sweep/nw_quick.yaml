# @package _global_
# A first look: Needleman-Wunsch at length 3, three seeds.
defaults:
  - nw_cpu
  - _self_

seed: [0, 1, 2]
task:
  length: 3
  match: 1
  mismatch: -1
  gap: -1
  held_out: 256
protocol:
  batch_size: 32
  max_updates: 2500
study:
  train_sample: 256

hydra:
  sweeper:
    params:
      size: 200,500,1k,2k
