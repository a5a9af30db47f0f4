# Made-up names with random numbers, as in "Bako Timu: 5 5 0 1 7 3 2".
_target_: memlab.tasks.phone_book.PhoneBook
syllables: 4   # in a name; there are 80 to choose from
digits: 7      # in a number, which holds 3.32 bits for each
suffix_bits: 0
zipf: 0.0                 # the example of rank r is drawn in proportion to 1 / r^zipf
repeated_size: null       # this many of the examples
repeated_share: 0.0       # fill this share of every batch
