# @package _global_
# The second paper's main figure: eight sizes and 15 seeds, at its length of 5. 60 min.
defaults:
  - nw_narrow
  - _self_

# No exploration used these seeds. The budget was tried on seeds 0 to 3, at 3k and 100k.
seed: [100, 101, 102, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112, 113, 114]
protocol:
  max_updates: 20000

hydra:
  sweeper:
    params:
      size: 1k,1500,2k,3k,5k,10k,30k,100k
