# @package _global_
defaults:
  - override /protocol: membership

study:
  _target_: memlab.studies.membership.MembershipStudy
  models: null   # an even number, trained in pairs on halves of the pool; null: 64, or 16 if pretrained
  stop_at: ${oc.select:preset.stop_at,null}   # the training accuracy that ends a model's training; null: the budget does
