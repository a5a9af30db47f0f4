# @package _global_
# The search for a sweet spot at the second paper's scale: length 5, depth 6. For a GPU.
defaults:
  - override /model: gpt
  - override /task: needleman_wunsch
  - override /study: sweet_spot

model:
  depth: 6
protocol:
  precision: bf16
study:
  min_size: 200
  max_size: 100k

preset:
  small: sweet_spot_nw_cpu
