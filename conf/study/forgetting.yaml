# @package _global_
defaults:
  - override /protocol: forgetting

study:
  _target_: memlab.studies.forgetting.ForgettingStudy
  new_size: null      # null: all of task.new_path, or else as many further examples as size
  new_updates: 500    # on the new set, with a fresh optimizer and schedule
  new_lr: null        # null: the learning rate at which the old set was learned
  new_warmup: 20      # updates over which it rises, or the fresh optimizer alone would erase the old set
  replay: 0.0         # the share of each of those batches that comes from the old set
