# @package _global_
# Double descent on MNIST-1D, with 15% of the labels redrawn. It needs the datasets extra. 5 min.
defaults:
  - override /task: mnist1d
  - override /study: final

seed: [10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21]
size: 100%
task:
  noise: 0.135   # of labels that are redrawn among ten classes, a tenth stay right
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
