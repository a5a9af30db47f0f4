# @package _global_
# Needleman-Wunsch at length 4 with a small model. 20 min.
defaults:
  - override /model: gpt
  - override /task: needleman_wunsch
  - override /study: crossing

seed: [0, 1, 2, 3, 4]
model:
  depth: 2
  hidden_size: 64
  num_heads: 4
task:
  length: 4
  held_out: 512
protocol:
  lr: 2.0e-3
  batch_size: 64
  max_updates: 4000
study:
  train_sample: 512

hydra:
  sweeper:
    params:
      size: 1k,2k,5k,10k,20k,60k
