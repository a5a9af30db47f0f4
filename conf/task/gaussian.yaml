# Real vectors from a standard normal distribution, with random labels.
_target_: memlab.tasks.gaussian.Gaussian
dimension: 20
classes: 2
pool: 100k                # the vectors that all seeds draw from, and so the largest size
suffix_bits: 0
zipf: 0.0                 # the example of rank r is drawn in proportion to 1 / r^zipf
repeated_size: null       # this many of the examples
repeated_share: 0.0       # fill this share of every batch
