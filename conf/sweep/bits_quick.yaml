# @package _global_
# Bits against size for an MLP and a GPT of one size, and with their weights rounded. 35 s.
defaults:
  - override /study: bits

seed: [0, 1, 2, 3, 4]
size: [150, 300, 450, 750]   # 1 to 5 bits a parameter
model:
  budget: 2400
  num_layers: 1
task:
  length: 4
  vocabulary: 16
protocol:
  batch_size: 64
  max_epochs: 400
study:
  quantize: [8, 6, 4]

hydra:
  sweeper:
    params:
      model: mlp,gpt
