# scikit-learn's 1,797 handwritten digits of 8 by 8 pixels. It needs the datasets extra.
_target_: memlab.tasks.packaged.Digits
held_out: 500
suffix_bits: 0          # random bits appended to each target
noise: 0.0              # the share of training examples that get a wrong target
random_labels: false    # true: each training target is drawn anew, evenly among the task's
zipf: 0.0               # the example of rank r is drawn in proportion to 1 / r^zipf
repeated_size: null     # this many of the examples
repeated_share: 0.0     # fill this share of every batch
