# @package _global_
# The second paper's main figure: a grid of sizes, in the setting of sweet_spot_nw_narrow. 40 min.
defaults:
  - nw_cpu
  - _self_

seed: [10000, 10001, 10002, 10003, 10004]   # the search's first test seeds
model:
  hidden_size: 24
task:
  length: 5
protocol:
  lr: 5.0e-3
  max_updates: 8000

hydra:
  sweeper:
    params:
      size: 500,1k,1500,2k,3k,5k,10k,20k,100k
