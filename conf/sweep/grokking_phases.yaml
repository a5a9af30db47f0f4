# @package _global_
# Grokking's phases, by train fraction and weight decay. 2 min.
defaults:
  - grokking
  - _self_

seed: [0, 1, 2]
task:
  modulus: 31
  held_out: 200
model:
  hidden_size: 48
protocol:
  batch_size: 128
  max_updates: 4000
names:
  weight_decay: Weight decay

hydra:
  sweeper:
    params:
      size: 25%,45%,65%,90%
      protocol.weight_decay: 0,0.3,1,3,10
