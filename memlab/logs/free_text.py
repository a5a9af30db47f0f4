"""Recognizes a log of printed lines, such as "Step 5 | val_acc: 0.8", and says how to convert it.

Such a log is not read as it stands, since only its user can tell if the names were split rightly.
"""

import re
from pathlib import Path

from memlab.logs.cells import LogError

NAME = r"(?:(?:train|val|test|eval)\w* )?[a-z][\w/@]*"  # perhaps after the word for a split
NUMBER = r"\d+(?:[.,]\d+)*(?:e[-+]?\d+)?[%k]?"
PAIR = rf"(?i)({NAME})'?[:= ]+({NUMBER})"
NUMBER_CELL = re.compile(r'(?:^|[\t,;|])[ "]*\d[\d.]*%?[ "]*(?=[\t,;|]|$)')
LOOKED_AT = 100_000  # bytes at the start of a file
LONGEST_LINE = 500  # characters of a line that are searched


class FreeText(LogError):
    """A log is printed lines and no table.

    Attributes:
        path: The file.
        names: The names in it that a number follows.
    """

    def __init__(self, path: Path, names: list[str]) -> None:
        listed = ", ".join(map(repr, names[:10]))
        super().__init__(f"{path}: is printed text and no table, with numbers named {listed}")
        self.path = path
        self.names = names

    @property
    def converted(self) -> Path:
        """The CSV file that `conversion` writes, in the current folder."""
        return Path(re.sub(r"\W+", "_", self.path.stem, flags=re.ASCII) + "_converted.csv")

    def conversion(self) -> list[str]:
        """Returns two lines of Python that write the log as a table, a column for each name."""
        lines = f"pathlib.Path({str(self.path)!r}).read_text('utf-8', 'replace').splitlines()"
        table = f'pd.DataFrame(dict(re.findall(r"{PAIR}", line)) for line in {lines})'
        return [
            "import pathlib, re, pandas as pd",
            f"{table}.to_csv({str(self.converted)!r}, index=False)",
        ]


def refuse_free_text(path: Path) -> None:
    """Raises `FreeText` if more of a file's first lines hold named numbers than a table's rows."""
    try:
        with path.open("rb") as file:
            start = file.read(LOOKED_AT)
    except OSError:
        return
    if b"\0" in start:  # binary, as Parquet and event files are
        return
    rows = 0
    printed = []
    for line in start.decode(errors="replace").splitlines():
        pairs = re.findall(PAIR, line[:LONGEST_LINE])
        if len(NUMBER_CELL.findall(line[:LONGEST_LINE])) > 1:
            rows += 1
        elif len(pairs) > 1 and not line.lstrip().startswith(('"', '{"', "[{")):  # not JSON
            printed.append(pairs)
    if len(printed) > rows:
        names = dict.fromkeys(name for pairs in printed for name, _ in pairs)
        raise FreeText(path, list(names)) from None
