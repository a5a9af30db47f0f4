# @package _global_
# What a LoRA adapter of rank 1 on pythia-14m's last layer stores in 1,200 updates. 13 min.
defaults:
  - override /model: pretrained
  - override /task: phone_book
  - override /study: bits

seed: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]   # the sizes were chosen on seed 0
size: [60, 125, 200]   # 0.39, 0.81 and 1.30 bits of data for each parameter
model:
  source: EleutherAI/pythia-14m
  lora:
    rank: 1
    layers: -1
  answers: task
task:
  syllables: 2
  digits: 4
protocol:
  lr: 2.0e-2
  warmup_updates: 30
  batch_size: 64
  max_epochs: null
  max_updates: 1200
