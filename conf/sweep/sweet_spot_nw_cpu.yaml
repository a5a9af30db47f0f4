# @package _global_
# The search for a sweet spot, in the setting of nw_cpu. 41 min.
defaults:
  - override /model: gpt
  - override /task: needleman_wunsch
  - override /study: sweet_spot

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
  max_size: 60k
  train_sample: 512
