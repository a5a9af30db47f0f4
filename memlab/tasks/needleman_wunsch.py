"""Global alignment: each cell is the best score of two whole prefixes."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from memlab.config.settings import Between
from memlab.tasks.table import Cells, TableTask

Points = Annotated[int, Between(-100, 100)]


@dataclass(frozen=True, kw_only=True)
class NeedlemanWunsch(TableTask):
    """The table of a global alignment, with points for a match, a mismatch and a gap."""

    name = "needleman_wunsch"

    match: Points
    mismatch: Points
    gap: Points

    def border(self, letters: int) -> int:
        """Returns the score of so many letters against none: a gap for each."""
        return letters * self.gap

    def recur(self, diagonal: Cells, up: Cells, left: Cells, same: NDArray[np.bool_]) -> Cells:
        """Returns the best score of pairing the two letters, and of a gap in either string."""
        pair = np.where(same, np.int16(self.match), np.int16(self.mismatch))
        return np.maximum(diagonal + pair, np.maximum(up, left) + self.gap)
