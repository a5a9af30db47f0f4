# @package _global_
# How much of 48 phone numbers replay saves while an adapter on pythia-14m learns 48 more. 4 min.
defaults:
  - override /model: pretrained
  - override /task: phone_book
  - override /study: forgetting

seed: [0, 1, 2]
size: 48
model:
  source: EleutherAI/pythia-14m
  answers: task
task:
  syllables: 2
  digits: 3
protocol:
  lr: 2.0e-3
  batch_size: 16
  max_epochs: null
  max_updates: 400
study:
  new_updates: 400

hydra:
  sweeper:
    params:
      study.replay: 0,0.125,0.5
