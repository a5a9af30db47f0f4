# @package _global_
# The multiplication control, with 2 digits and a small model. 28 min (Xeon).
defaults:
  - override /model: gpt
  - override /task: multiplication
  - override /study: crossing

seed: [0, 1, 2, 3, 4]
model:
  depth: 2
  hidden_size: 64
  num_heads: 4
task:
  digits: 2
  held_out: 512
protocol:
  lr: 5.0e-3
  batch_size: 128
  max_updates: 6000
study:
  train_sample: 512

hydra:
  sweeper:
    params:
      size: 1k,2k,4k,6k,9k
