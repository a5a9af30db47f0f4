_target_: memlab.studies.threshold.ThresholdStudy
first_size: 1
max_size: null        # null: all that the task has, up to 1,048,576
resolution: 1         # bisect until the bracket is this narrow
fit_accuracy: 1.0     # the share of examples that must be wholly right
rerun_epochs: null    # train a probe that hit the epoch cap again, with this cap
