# @package _global_
# Zhang et al.: one network on true and on random labels of digits. It needs the datasets extra. 1 min.
defaults:
  - override /task: digits
  - override /study: final

seed: [0, 1, 2]
size: 100%
model:
  hidden_size: 256
protocol:
  lr: 3.0e-3
  max_updates: 3000
  eval_every: 20

hydra:
  sweeper:
    params:
      task.random_labels: false,true
