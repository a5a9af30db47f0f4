# @package _global_
# converged, with a budget in epochs, so that an example is seen equally often at every size.
defaults:
  - converged

protocol:
  max_epochs: 1000
  max_updates: null
  double_budget: false
  eval_every: 500
