# @package _global_
# The second paper's three claims, at its length of 5, with a narrow model. 50 min.
defaults:
  - sweet_spot_nw_cpu
  - _self_

model:
  hidden_size: 24   # so narrow that small sets are slow to memorize
task:
  length: 5
protocol:
  lr: 5.0e-3
  max_updates: 8000
study:
  max_size: 100k
  max_trials: 140
  all_claims: true
