# @package _global_
# Is a large set as fast as the sweet spot, if half of each batch comes from a part of that size? 10 min.
defaults:
  - override /model: gpt
  - override /task: needleman_wunsch
  - override /study: crossing

# The setting is that of sweet_spot_nw_narrow, whose search picked 5,000 as the fastest size.
size: 100k
seed: [200, 201, 202, 203, 204]
until: decided
model:
  depth: 2
  hidden_size: 24
  num_heads: 4
task:
  length: 5
  held_out: 512
  repeated_size: 5k
protocol:
  lr: 5.0e-3
  batch_size: 64
  max_updates: 8000
study:
  train_sample: 512

hydra:
  sweeper:
    params:
      task.repeated_share: 0.999,0.5   # the first is the sweet spot, but for one draw in 1,000
