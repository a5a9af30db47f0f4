# @package _global_
# The search for a sweet spot, in the setting of addition_cpu. 16 min.
defaults:
  - override /model: gpt
  - override /task: addition
  - override /study: sweet_spot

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
  level: 0.9   # the highest that three sizes of addition_cpu reach
  max_size: 100k
  train_sample: 512
