_target_: memlab.tasks.modular.Modular
modulus: 97
operation: add    # add, subtract or multiply
held_out: 1000    # validation examples, the same for every seed and size
split: input      # the only choice: each target is a single token
suffix_bits: 0    # random bits appended to each target
noise: 0.0        # the share of training examples that get a wrong target
