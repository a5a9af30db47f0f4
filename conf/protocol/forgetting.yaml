# @package _global_
# A constant rate, so that an update means the same at any time after the switch.
defaults:
  - converged

protocol:
  lr_search: null
  schedule: constant
  warmup_updates: 0
  batch_size: 64
  max_epochs: 300   # of the old set
  max_updates: null
  double_budget: false
