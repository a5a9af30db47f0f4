# @package _global_
# Bits against the rank of a LoRA adapter on the last layer of pythia-14m, after 100 exposures. 27 min.
defaults:
  - override /model: pretrained
  - override /task: phone_book
  - override /study: bits

seed: [0, 1, 2]
size: ${oc.select:preset.sizes.rank_${model.lora.rank},null}
model:
  source: EleutherAI/pythia-14m
  lora:
    layers: -1
  answers: task
task:
  syllables: 2
  digits: 4
protocol:
  lr_search: [5.0e-3, 1.0e-2, 2.0e-2, 4.0e-2, 8.0e-2]
  warmup_updates: 30
  batch_size: 32
  max_epochs: 100

preset:
  sizes:   # 0.42, 0.83 and 1.66 bits of data for each parameter
    rank_1: [64, 128, 256]
    rank_2: [128, 256, 512]
    rank_4: [256, 512, 1024]

hydra:
  sweeper:
    params:
      model.lora.rank: 1,2,4
