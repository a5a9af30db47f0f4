# @package _global_
# For teaching a pretrained model some facts while it keeps what it knew.
defaults:
  - converged

protocol:
  lr_search: null
  warmup_updates: 10
  batch_size: 16
  max_epochs: 200
  max_updates: null
  double_budget: false
  eval_every: null
  min_eval_every: 20   # updates; with eval_every null, a shorter epoch does not end in an evaluation
  rehearse: 12         # texts of the model's own that each update also trains on; a quarter are general
