"""A task of your own. From this folder:

python -m memlab task._target_=my_task.rotate task.by=2 study=crossing size=[50,500] \
    protocol.max_updates=300 protocol.lr=1e-2
"""


def rotate(tokens, by=1):
    return tokens[by:] + tokens[:by]


def without_repeats(tokens):
    """Its inputs and answers vary in length: give task.min_length and task.target_length."""
    return sorted(set(tokens))
