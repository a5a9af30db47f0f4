_target_: memlab.tasks.needleman_wunsch.NeedlemanWunsch
length: 5
alphabet: ACGT
match: 5
mismatch: -4
gap: -5
encoding: cell    # a token per cell, or char for decimal characters
order: row        # the cells are written by row, column or antidiagonal
held_out: 1000    # validation examples, the same for every seed and size
split: input      # or target, to hold out whole targets
suffix_bits: 0    # random bits appended to each target
noise: 0.0        # the share of training examples that get a wrong target
random_labels: false  # true: each training target is drawn anew, evenly among the task's
zipf: 0.0             # the example of rank r is drawn in proportion to 1 / r^zipf
repeated_size: null   # this many of the examples
repeated_share: 0.0   # fill this share of every batch
