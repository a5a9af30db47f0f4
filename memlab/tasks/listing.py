"""A task's examples as rows of text, which the `examples` command prints."""

from collections.abc import Iterator

import numpy as np

from memlab.tasks.base import NOISE_SUBSETS, Task

BLOCK = 1024  # examples turned into text at a time


def rows(task: Task, seed: int, size: int) -> Iterator[tuple[str, ...]]:
    """A header, then the training set, then the held-out set."""
    sets = {"train": task.training_set(seed, size), "val": task.validation_set()}
    subsets = {name for data in sets.values() if data for name in data.subsets}
    groups = subsets - {*NOISE_SUBSETS}
    extra = [name for name, wanted in (("group", groups), ("noisy", "noisy" in subsets)) if wanted]
    yield "split", "input", "target", *extra
    for split, data in sets.items():
        if not data:
            continue
        for start in range(0, len(data.inputs), BLOCK):
            part = data.select(slice(start, start + BLOCK))
            group = np.full(len(part.inputs), "", object)
            for name in groups & part.subsets.keys():
                group[part.subsets[name]] = name
            noisy = part.subsets.get("noisy", np.zeros(len(group), bool))
            for text, name, wrong in zip(task.as_text(part), group, noisy, strict=True):
                cells = {"group": name, "noisy": "true" if wrong else "false"}
                yield split, *text, *(cells[column] for column in extra)
