# @package _global_
# Length 4, at depths 3 and 6. For a GPU.
defaults:
  - nw_l5
  - _self_

task:
  length: 4

hydra:
  sweeper:
    params:
      size: 200,500,1k,2k,3k,4k,5k,10k,20k
      model.depth: 3,6
