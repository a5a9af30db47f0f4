# Your own rule, as in task._target_=my_file.my_rule. Keys that are not listed here go to it.
_target_: null
length: 6                 # tokens in an input
vocabulary: 10            # an input's tokens are below this
answer_vocabulary: null   # null: the same
held_out: 1000
split: input
suffix_bits: 0
