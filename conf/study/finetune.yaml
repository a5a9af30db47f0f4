# @package _global_
defaults:
  - override /protocol: finetune

study:
  _target_: memlab.studies.finetune.FinetuneStudy
  stop_at: 0.98   # the share of the facts that ends training; null: it uses up the budget
  text: null      # a file of your own text, on which damage is measured too

save_weights: true
