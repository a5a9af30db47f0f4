# @package _global_
# A first search for a sweet spot, on addition modulo 47. 45 s.
defaults:
  - override /model: gpt
  - override /task: modular
  - override /study: sweet_spot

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
  max_updates: 3000
  eval_every: 25
study:
  level: 0.9
  max_size: 1500
