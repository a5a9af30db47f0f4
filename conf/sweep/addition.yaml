# @package _global_
# The ten-digit addition control. For a GPU.
defaults:
  - override /model: gpt
  - override /task: addition
  - override /study: crossing

seed: [0, 1, 2, 3, 4]
model:
  depth: 6
protocol:
  precision: bf16

preset:
  small: addition_cpu

hydra:
  sweeper:
    params:
      size: 500,600,700,800,900,1k,5k,10k,20k,30k,40k,50k,100k,200k,300k,400k,500k
