# @package _global_
# For auditing a fine-tune: each model trains as study=finetune would, until it has learned its half.
defaults:
  - finetune

preset:
  stop_at: 0.98
