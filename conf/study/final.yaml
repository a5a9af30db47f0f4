# @package _global_
study:
  _target_: memlab.studies.final.FinalStudy
  measure: null        # a column of curves.csv; null: val if there is a validation set, or else train
  train_sample: 1000   # until the last evaluation, training is scored on the first this many examples

protocol:
  double_budget: false
