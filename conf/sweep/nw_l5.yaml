# @package _global_
# The second paper's main sweep: Needleman-Wunsch, length 5, depth 6. For a GPU.
defaults:
  - override /model: gpt
  - override /task: needleman_wunsch
  - override /study: crossing

seed: [0, 1, 2, 3, 4]
model:
  depth: 6
protocol:
  precision: bf16

preset:
  small: nw_cpu

hydra:
  sweeper:
    params:
      size: 200,500,1k,2k,3k,4k,5k,10k,50k,100k
