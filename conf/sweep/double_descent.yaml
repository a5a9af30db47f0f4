# @package _global_
# Double descent on MNIST-1D, with 15% of the labels wrong. It needs the datasets extra. 5 min.
defaults:
  - override /task: mnist1d
  - override /study: final

seed: [0, 1]
size: 100%
task:
  noise: 0.15
model:
  num_layers: 2
protocol:
  lr: 3.0e-3
  warmup_updates: 0
  batch_size: 100
  max_updates: 20000
  eval_every: 1000
names:
  hidden_size: Width

hydra:
  sweeper:
    params:
      model.hidden_size: 8,16,32,48,64,128,256
