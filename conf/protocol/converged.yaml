# @package _global_
# A recipe meant to measure the model. The keys are explained in memorization.yaml.
protocol:
  _target_: memlab.training.protocol.Protocol
  lr: null
  lr_search: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2, 3.0e-2, 0.1, 0.3, 1.0, 3.0]
  schedule: linear
  final_lr_ratio: 0.0
  warmup_updates: 100
  optimizer: null
  beta1: 0.9
  beta2: 0.99
  eps: 1.0e-8
  weight_decay: 0.0
  clip: 1.0
  batch_size: 128
  last_batch: full
  micro_batch: null
  max_epochs: null
  max_updates: 10000
  double_budget: true
  eval_every: 100
  plateau_patience: null
  plateau_delta: 1.0e-4
  precision: fp32

preset:
  dropout: 0.0
