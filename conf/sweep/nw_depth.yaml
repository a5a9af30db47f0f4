# @package _global_
# nw_l5 at depths 3 to 6. For a GPU.
defaults:
  - nw_l5
  - _self_

hydra:
  sweeper:
    params:
      model.depth: 3,4,5,6
