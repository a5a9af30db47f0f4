# @package _global_
# Teaches pythia-14m the 60 facts of examples/towns.jsonl, with and without rehearsal. 2 min.
defaults:
  - override /model: pretrained
  - override /task: file
  - override /study: finetune

seed: [1, 2, 3]
model:
  source: EleutherAI/pythia-14m
task:
  path: examples/towns.jsonl
  validation_path: examples/towns_reworded.jsonl

hydra:
  sweeper:
    params:
      protocol.rehearse: 12,0
