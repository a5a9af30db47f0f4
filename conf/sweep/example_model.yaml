# @package _global_
# The convolutional net of examples/my_model.py on digits, at two widths. It needs the datasets extra. 20 s.
defaults:
  - override /model: custom
  - override /task: digits
  - override /study: final

seed: [0, 1, 2, 3, 4]
size: 100%
model:
  _target_: examples.my_model.small_cnn
  channels: 8
protocol:
  lr: 1.0e-2
  max_updates: 300
  eval_every: 20

hydra:
  sweeper:
    params:
      model.channels: 1,8
