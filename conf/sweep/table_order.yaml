# @package _global_
# Three table tasks in three cell orders, at length 3. 30 min (Xeon).
defaults:
  - override /model: gpt
  - override /task: needleman_wunsch
  - override /study: crossing

seed: [0, 1, 2]
model:
  depth: 2
  hidden_size: 64
  num_heads: 4
task:
  length: 3
  held_out: 256
protocol:
  lr: 2.0e-3
  batch_size: 64
  max_updates: 2000
study:
  train_sample: 256

hydra:
  sweeper:
    params:
      task: needleman_wunsch,smith_waterman,edit_distance
      task.order: row,column,antidiagonal
      size: 500,2k
