# @package _global_
# A short, ordinary recipe, since a membership study trains it many times. To audit your own, set its values.
defaults:
  - converged

protocol:
  lr_search: null
  warmup_updates: 0
  batch_size: 64
  max_updates: 1500
  double_budget: false
  eval_every: null   # in a membership study: only at the end
