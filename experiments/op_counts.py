"""Counts the work that a GPU would be given, on any machine.

    python -m experiments.op_counts

An operation is a call to PyTorch's dispatcher that is not a view; most launch one kernel.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from memlab.sweep.compose import compose
from memlab.training.data import StackData
from memlab.training.graph import GraphStack

WORK = {
    "MLP 149 x 1, 5 trials": ("protocol=memorization model.hidden_size=149", 5),
    **{
        f"Transformer, {n} layer(s), 5 trials": (
            f"model=transformer protocol=memorization model.num_layers={n}",
            5,
        )
        for n in (1, 2, 3)
    },
    # The batch's size does not change the count.
    "nw_l5": ("+sweep=nw_l5 size=200 protocol.batch_size=2", 1),
}
UPDATES = 4  # in the segment over which the host's calls are averaged


class Tape(TorchDispatchMode):
    """Records operations, and replays them into the same tensors.

    It stands in for a CUDA graph: addresses are fixed, and every Python value is frozen.
    """

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        if not function.is_view and function is not torch.ops.aten._unsafe_view.default:
            self.operations.append((function, arguments, keywords or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for function, arguments, keywords, result in self.operations:
            fresh = function(*arguments, **keywords)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if old is not new:
                    old.copy_(new)


def recorded(work):
    """Takes the place of `cuda_graph` on a CPU."""
    with Tape() as tape:
        work()
    return tape.replay


def count(overrides, width):
    """The operations in one update's graph, the host's calls for each update, and the
    operations that evaluate one trial."""
    (job,) = compose([*overrides.split(), "logger=none", "out=unused"]).jobs
    stack = GraphStack(job, StackData(job, torch.device("cpu")), width, recorded)
    slots = [stack.admit(job.any_spec(128, seed)) for seed in range(width)]
    segment = stack.data.segment()[:UPDATES]
    stack.run(segment[:1])
    graph, replays = stack.replay.__self__, []
    stack.replay = lambda: replays.append(None)
    with Tape() as host:
        stack.run(segment)
    with Tape() as evaluation:
        stack.score(slots[0], slots[0].tokens[:2])
    calls = (len(host.operations) + len(replays)) / len(segment)
    return len(graph.operations), calls, len(evaluation.operations)


def print_counts():
    print("What a GPU is given: operations in the graph, host calls an update, and to evaluate")
    for title, work in WORK.items():
        print("  {:36} {:5} {:5.1f} {:5}".format(title, *count(*work)))


if __name__ == "__main__":
    print_counts()
