# Your own examples: TSV, CSV, JSON, JSON Lines, Parquet or .npz.
_target_: memlab.tasks.file.FileTask
path: null
columns:                # each is a name, a position from 0, or a list of them to join with a space
  input: input          # left as they are, these two also read prompt and completion, and the like
  target: target
  group: auto           # auto takes a column named group, if there is one; null takes none
  count: auto           # how often an example is drawn, relative to the others; auto as for group
  keep: auto            # false in the rows to leave out; auto takes a true or false label of a reply
template: null          # the input, with columns in braces: 'Where does {name} live?'
prefix: null            # for passages: the share (50%) or number of words that the model is given
separator: null         # what stands between the columns, if not a tab, comma, semicolon or bar
drop_clashes: false     # whether to leave out inputs that have several targets
drop_missing: false     # whether to leave out rows that lack a value
tokens: words           # split on spaces; chars; or numbers, which floats and an .npz are without it
standardize: true       # whether numbers get a mean of 0 and a variance of 1 on the training set
validation_path: null   # a second file to validate on
held_out: 0             # or this many of the first file's examples
new_path: null          # for study=forgetting: the examples to learn afterwards
suffix_bits: 0          # random bits appended to each target
noise: 0.0              # the share of training examples that get a wrong target
random_labels: false    # true: each training target is drawn anew, evenly among the task's
entropy: null           # the bits in one target, if targets are random
zipf: 0.0               # the example of rank r is drawn in proportion to 1 / r^zipf
repeated_size: null     # this many of the examples
repeated_share: 0.0     # fill this share of every batch
