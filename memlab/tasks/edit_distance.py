"""Levenshtein distance: each cell is the fewest edits that turn one prefix into the other."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from memlab.tasks.table import Cells, TableTask


@dataclass(frozen=True, kw_only=True)
class EditDistance(TableTask):
    """The table of Levenshtein distances between the prefixes of two strings."""

    name = "edit_distance"

    def border(self, letters: int) -> int:
        """Returns the edits that turn so many letters into none: one each."""
        return letters

    def recur(self, diagonal: Cells, up: Cells, left: Cells, same: NDArray[np.bool_]) -> Cells:
        """Returns the least cost of a match or substitution, a deletion and an insertion."""
        return np.minimum(diagonal + ~same, np.minimum(up, left) + 1)
