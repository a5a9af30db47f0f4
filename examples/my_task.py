"""A task of your own. From this folder:

python -m memlab task._target_=my_task.rotate task.by=2 study=crossing size=[50,500] \
    protocol.max_updates=300 protocol.lr=1e-2
"""


def rotate(tokens, by=1):
    """Moves the first `by` tokens to the end."""
    return tokens[by:] + tokens[:by]


def without_repeats(tokens):
    """Sorts the distinct tokens. Lengths vary, so give task.min_length and task.target_length."""
    return sorted(set(tokens))
