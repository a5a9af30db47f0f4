# Your own examples: TSV, CSV or JSON Lines with input, target and optionally group.
_target_: memlab.tasks.file.FileTask
path: null
tokens: words           # split on spaces; or chars
validation_path: null   # a second file to validate on
held_out: 0             # or this many of the first file's examples
suffix_bits: 0          # random bits appended to each target
noise: 0.0              # the share of training examples that get a wrong target
entropy: null           # the bits in one target, if targets are random
