# Your own rule, as in task._target_=my_file.my_rule. Keys that are not listed here go to it.
_target_: null
length: 6                 # tokens in an input
min_length: null          # give one for inputs of every length from it to length
vocabulary: 10            # an input's tokens are below this
target_length: null       # give the longest answer's length if answers vary in length
target_vocabulary: null   # an answer's tokens are below this; null: vocabulary
held_out: 1000
split: input
suffix_bits: 0
noise: 0.0                # the share of training examples that get a wrong target
random_labels: false      # true: each training target is drawn anew, evenly among the task's
entropy: null             # the bits in one target, if targets are random
zipf: 0.0                 # the example of rank r is drawn in proportion to 1 / r^zipf
repeated_size: null       # this many of the examples
repeated_share: 0.0       # fill this share of every batch
