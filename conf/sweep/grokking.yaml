# @package _global_
# Classic grokking on addition modulo 47. 30 s.
defaults:
  - override /model: gpt
  - override /task: modular
  - override /study: crossing

seed: [0, 1, 2]
model:
  depth: 1
  hidden_size: 64
  num_heads: 4
task:
  modulus: 47
  held_out: 500
protocol:
  lr: 3.0e-3
  schedule: constant
  beta2: 0.98
  weight_decay: 1.0
  batch_size: 256
  max_updates: 10000
  eval_every: 50

hydra:
  sweeper:
    params:
      size: 700,900,1100,1500
