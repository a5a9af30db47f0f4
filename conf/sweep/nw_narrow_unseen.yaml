# @package _global_
# The slowdown on unseen tables, from the size that their search found most reliable. 45 min.
defaults:
  - nw_narrow
  - _self_

seed: [300, 301, 302, 303, 304, 305, 306, 307, 308, 309, 310, 311, 312, 313, 314, 315]
until: decided
task:
  split: target

hydra:
  sweeper:
    params:
      size: 5k,100k
