# @package _global_
# How much of 200 random mappings replay saves while an MLP learns 200 more, at two widths. 30 s.
defaults:
  - override /study: forgetting

seed: [0, 1, 2, 3, 4]
size: 200
protocol:
  lr: 3.0e-3
  max_epochs: null
  max_updates: 1000
study:
  new_updates: 1500

hydra:
  sweeper:
    params:
      study.replay: 0,0.03125,0.125,0.5
      model.hidden_size: 64,256
