# Real vectors from a standard normal distribution, with random labels.
_target_: memlab.tasks.gaussian.Gaussian
dimension: 20
classes: 2
pool: null                # the vectors that all seeds draw from; null: 8,388,608 / dimension
suffix_bits: 0
zipf: 0.0                 # the example of rank r is drawn in proportion to 1 / r^zipf
repeated_size: null       # this many of the examples
repeated_share: 0.0       # fill this share of every batch
