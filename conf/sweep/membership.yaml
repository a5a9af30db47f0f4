# @package _global_
# Which digits an MLP memorizes, and whether fewer updates leak less. It needs the datasets extra. 20 s.
defaults:
  - override /task: digits
  - override /study: membership

seed: 10
size: 1200
model:
  hidden_size: 64
task:
  noise: 0.1
study:
  models: 64

hydra:
  sweeper:
    params:
      protocol.max_updates: 100,1500
