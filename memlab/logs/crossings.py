"""The crossings of one logged run, whose splits may be measured at different updates."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from memlab.studies.crossing import crossings

# Trainers log in float32, where 90 right out of 100 is 0.89999998 and would miss the level 0.9.
ROUNDING = 2e-7


def logged_crossings(
    points: Mapping[str, Mapping[int, float]], levels: Sequence[float]
) -> Iterator[dict[str, Any]]:
    """From each split's accuracy by update. A split that was never measured is censored at 0."""
    for split, accuracies in points.items():
        updates = sorted(accuracies) or [0]
        curve: dict[str, list[Any]] = {
            "updates": updates,
            "epochs": [float("nan")] * len(updates),
            split: [accuracies.get(update, -1) + ROUNDING for update in updates],
        }
        yield from crossings(curve, levels)
