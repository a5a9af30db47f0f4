# @package _global_
# The addition control, with 3 digits and a small model. 26 min (Xeon).
defaults:
  - override /model: gpt
  - override /task: addition
  - override /study: crossing

seed: [0, 1, 2, 3, 4]
model:
  depth: 2
  hidden_size: 64
  num_heads: 4
task:
  digits: 3
  held_out: 512
protocol:
  lr: 5.0e-3
  batch_size: 128
  max_updates: 4000
study:
  train_sample: 512

hydra:
  sweeper:
    params:
      size: 500,1k,2k,5k,20k,100k
