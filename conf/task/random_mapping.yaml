_target_: memlab.tasks.random_mapping.RandomMapping
length: 10
vocabulary: 10
target_length: null       # null: as for the inputs
target_vocabulary: null
distinct_targets: true    # false: each target is drawn on its own, so some repeat
suffix_bits: 0
zipf: 0.0                 # the example of rank r is drawn in proportion to 1 / r^zipf
repeated_size: null       # this many of the examples
repeated_share: 0.0       # fill this share of every batch
