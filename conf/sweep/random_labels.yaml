# @package _global_
# Zhang et al.: true against random labels of digits. It needs the datasets extra. 20 s.
defaults:
  - override /task: digits
  - override /study: final

seed: [10, 11, 12, 13, 14, 15]
size: 100%
model:
  hidden_size: 256
study:
  train_sample: 1297
protocol:
  lr: 3.0e-3
  max_updates: 3000
  eval_every: 10

hydra:
  sweeper:
    params:
      task.random_labels: false,true
