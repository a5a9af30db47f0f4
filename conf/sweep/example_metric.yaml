# @package _global_
# The norm of the weights while a GPT learns addition modulo 47, with and without weight decay. 20 s.
defaults:
  - grokking
  - override /study: final
  - _self_

metrics: [matrix_norm]
study:
  measure: matrix_norm
protocol:
  max_updates: 1500

hydra:
  sweeper:
    params:
      size: 900
      protocol.weight_decay: 0,1
