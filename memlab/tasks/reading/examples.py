"""What one file gives once its columns have their roles, and the rows that it leaves out."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from memlab.errors import counted
from memlab.tasks.reading.column import Column
from memlab.tasks.reading.table import Unreadable, where

NAMES_SHOWN = 8  # columns or classes in the line on what was read


@dataclass
class FileExamples:
    """The examples of one file, in its order, before repeats and clashes are looked for.

    Attributes:
        table: A row for each example. `target`, `group` and `count` are text, as is `input` unless
            there are `values`. `place` is the position of the example's row in the file, from 0.
            There may also be its `other_answers`.
        index: The index of the file's own table, which says where each place is.
        inputs_read: Words for what the inputs are, such as "3 numbers ('a', 'b', 'c')".
        targets_read: Words for where the targets come from.
        columns_left_out: Words for each column or array that is not used.
        rows_left_out: Words for each kind of row that is not used, with their number.
        notes: Sentences on anything doubtful.
        is_chat: Whether the examples are replies, of which a prompt may have several.
        has_validation_split: Whether the file is an .npz with arrays to validate on, too.
        values: The inputs if they are numbers, as they were written: [example, *input_shape].
        categories: For each column of inputs that are numbers, the categories that it was made
            one-hot over, or None.
        input_names: The name of each number in an input, if they come from columns.
        one_hot: The places among an input's numbers of those that stand for a category.
    """

    table: pd.DataFrame
    index: pd.Index
    inputs_read: str = ""
    targets_read: str = ""
    columns_left_out: list[str] = field(default_factory=list)
    rows_left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_chat: bool = False
    has_validation_split: bool = False
    values: NDArray[Any] | None = None
    categories: list[list[str] | None] = field(default_factory=list)
    input_names: list[str] = field(default_factory=list)
    one_hot: list[int] = field(default_factory=list)

    def leave_out(self, flags: NDArray[np.bool_], reason: str) -> None:
        """Removes the flagged examples, and counts them. `reason` follows the words "3 rows"."""
        if not flags.any():
            return
        if flags.all():
            raise Unreadable(f"has no examples but {counted(len(flags), 'row')} {reason}")
        self.rows_left_out.append(f"{counted(int(flags.sum()), 'row')} {reason}")
        self.table = self.table[~flags]
        if self.values is not None:
            self.values = self.values[~flags]

    def leave_out_false(self, keep: list[Column]) -> None:
        """Removes the examples whose row has false or 0 in any of these columns."""
        for column in keep:
            unclear = ~np.isin(column.numbers, (0, 1))
            if unclear.any():
                row = int(unclear.argmax())
                more = ", which must be true or false; task.columns.keep=null ignores the column"
                raise column.fault(repr(column.strings[row].as_py()[:40]), row, more)
            is_false = column.numbers[self.table["place"]] == 0
            self.leave_out(is_false, f"whose {column.title} is false")

    def leave_out_missing(self, gaps: dict[str, NDArray[np.bool_]], allowed: bool) -> None:
        """Removes the examples that lack a value, or refuses them with their count.

        Args:
            gaps: Flags for the file's rows, under words for what they lack, such as "no target".
            allowed: The value of `task.drop_missing`.
        """
        places = self.table["place"].to_numpy()
        lacking = np.zeros(len(places), bool)
        for flags in gaps.values():
            lacking |= flags[places]
        if lacking.any() and not allowed:
            row = int(places[lacking.argmax()])
            what = next(what for what, flags in gaps.items() if flags[row])
            many = int(lacking.sum())
            raise Unreadable(
                f"has {what}; a value is missing in {many:,} of its {counted(len(places), 'row')}. "
                f"Fill {'it' if many == 1 else 'them'} in, or leave such rows out with "
                "task.drop_missing=true",
                where(self.index, row),
            )
        self.leave_out(lacking, "with a missing value")


def listed(names: list[str]) -> str:
    """Joins names with commas. Of many, only the first few and the last are shown."""
    if len(names) > NAMES_SHOWN + 2:
        names = [*names[: NAMES_SHOWN - 1], "...", names[-1]]
    return ", ".join(names)
