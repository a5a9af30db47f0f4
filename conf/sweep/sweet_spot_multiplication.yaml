# @package _global_
# The search for a sweet spot, in the setting of multiplication_cpu. 5 min.
defaults:
  - override /model: gpt
  - override /task: multiplication
  - override /study: sweet_spot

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
  level: 0.2   # the highest that three sizes of multiplication_cpu reach
  max_size: 9k
  train_sample: 512
