"""Levenshtein distance: each cell is the fewest edits that turn one prefix into the other."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from memlab.tasks.table import TableTask, Values


@dataclass(frozen=True, kw_only=True)
class EditDistance(TableTask):
    name = "edit_distance"

    def border(self, letters: int) -> int:
        return letters

    def recur(self, diagonal: Values, up: Values, left: Values, same: NDArray[np.bool_]) -> Values:
        return np.minimum(diagonal + ~same, np.minimum(up, left) + 1)
