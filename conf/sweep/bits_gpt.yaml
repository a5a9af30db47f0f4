# @package _global_
# How near a small GPT comes to 3.83 bits a parameter, as it trains longer. 9 min.
defaults:
  - override /model: gpt
  - override /study: bits

seed: [1, 2, 3]   # seed 0 chose these settings
size: [350, 530]  # 3.7 and 5.7 bits a parameter
model:
  hidden_size: 16
  num_heads: 4
task:
  length: 2
  vocabulary: 64
  target_length: 16
  distinct_targets: false
protocol:
  lr: 0.02
  batch_size: 32
  max_epochs: null
  eval_every: 2000
study:
  quantize: [8, 6, 4]

hydra:
  sweeper:
    params:
      protocol.max_updates: 8k,32k,128k
