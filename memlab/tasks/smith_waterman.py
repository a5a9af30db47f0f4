"""Local alignment: each cell is the best score of an alignment that ends there."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from memlab.config.settings import Between
from memlab.tasks.needleman_wunsch import NeedlemanWunsch
from memlab.tasks.table import Cells


@dataclass(frozen=True, kw_only=True)
class SmithWaterman(NeedlemanWunsch):
    """The table of a local alignment, which may start anew at any cell."""

    name = "smith_waterman"

    # Narrower than for global alignment: the zero borders assume that a gap never pays.
    gap: Annotated[int, Between(-100, 0)]

    def border(self, letters: int) -> int:
        """Returns 0, the score of an empty alignment."""
        return 0

    def recur(self, diagonal: Cells, up: Cells, left: Cells, same: NDArray[np.bool_]) -> Cells:
        """Returns the global alignment's cell, or 0 if that is lower."""
        return np.maximum(super().recur(diagonal, up, left, same), 0)
