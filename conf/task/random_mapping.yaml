_target_: memlab.tasks.random_mapping.RandomMapping
length: 10
vocabulary: 10
suffix_bits: 0
