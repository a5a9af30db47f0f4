# @package _global_
# converged, with a budget that suits a transformer on a CPU.
defaults:
  - converged

protocol:
  batch_size: 64
  max_updates: 3000
