# @package _global_
# When a GPT learns to sort the digits of examples/sorting.train, at three sizes. 25 s.
defaults:
  - override /model: gpt
  - override /task: file
  - override /study: crossing

seed: [0, 1, 2]
size: [10%, 30%, 100%]
model:
  hidden_size: 32
task:
  path: examples/sorting.train
  validation_path: examples/sorting.valid
protocol:
  lr: 5.0e-3
  batch_size: 64
  max_updates: 1500
