_target_: memlab.tasks.random_mapping.RandomMapping
length: 10
vocabulary: 10
target_length: null       # null: as for the inputs
target_vocabulary: null
distinct_targets: true    # false: each target is drawn on its own, so some repeat
suffix_bits: 0
