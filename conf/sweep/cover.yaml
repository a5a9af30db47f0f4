# @package _global_
# Cover's theorem: a linear unit with d weights fits 2d random labels half of the time. 40 s.
defaults:
  - override /task: gaussian
  - override /study: capacity

seed: [10, 11, 12, 13]
model:
  num_layers: 0
study:
  trials: 50
  overload: null
protocol:
  lr: 1.0
  batch_size: null
  max_updates: 2000
  double_budget: false

hydra:
  sweeper:
    params:
      task.dimension: 9,19,39   # with the bias, d = 10, 20 and 40
