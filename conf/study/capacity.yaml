defaults:
  - override /protocol@_global_.protocol: converged

_target_: memlab.studies.capacity.CapacityStudy
first_size: 16
max_size: null             # null: all that the task has, up to 1,048,576
fit_accuracy: 1.0          # the share of examples that must be wholly right
trials: 24                 # per seed, counted from the first two in a row whose outcomes differ
overload: [1.5, 2, 4, 8]   # one more trial at each of these multiples of N50, for the peak of bits
