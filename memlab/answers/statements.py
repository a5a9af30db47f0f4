"""What a study can say about its results, and how numbers are written in it.

`Study.describe` yields statements: plain text for a finding, or one of the classes here.
`Study.measures` yields the results that can be compared between configurations.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from memlab.analysis.effects import Result

MAX_NAMED = 4  # items in one list within a sentence
# The words with which memlab's own sentences begin.
OPENINGS = {"A", "After", "At", "For", "More", "No", "Of", "On", "So", "The", "There", "Under"}
OPENINGS |= {"Whether", "With"}
Changes = dict[str, Any]  # new values of settings
# Where seeds can be added: a configuration, and one of its sizes or None for a search among sizes.
Place = tuple[str, Any]


@dataclass(frozen=True)
class Aside:
    """A finding that is not the main answer, and so comes after the comparisons."""

    text: str


@dataclass(frozen=True)
class Scope:
    """A condition that the whole answer holds under, and opens with: "Under this recipe"."""

    text: str


@dataclass(frozen=True)
class Caution:
    """A warning. With a `label`, `text` is a clause about the configuration of that name."""

    text: str
    label: str | None = None


@dataclass(frozen=True)
class Display:
    """A table as text, ready for the terminal, the page, Markdown or LaTeX."""

    title: str
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Need:
    """An open question, and what would help it. The report turns the most pressing into a command.

    `until=decided` takes up those whose reason is `seeds`, and adds seeds at their `places`.
    """

    reason: str  # one of `report.answer.PURPOSES`
    places: tuple[Place, ...]
    changes: Changes = field(default_factory=dict)  # the settings to change, unless it is seeds
    paired: bool = True  # whether its interval comes from the differences between seeds


@dataclass(frozen=True)
class Wording:
    """How a sentence speaks of a measure, as in "A stores more than B: 2 times the examples"."""

    verb: str  # in the plural; the singular adds an s to its first word
    higher: str
    lower: str
    best: str
    same: str
    amount: str
    lower_is_better: bool = False
    title: str = "result"  # of an axis or a column


STORING = Wording(
    "store", "more", "less", "most", "as much", "the examples", title="examples memorized"
)


@dataclass(frozen=True)
class Measure:
    """One configuration's results for one thing that was measured, so that it can be compared."""

    configuration: str
    name: str  # such as threshold, n50 or updates
    by_size: Mapping[Any, Result]  # a search among sizes has one entry, under None
    wording: Wording = STORING
    remedies: Mapping[str, Changes] = field(default_factory=dict)  # by reason, where any can work
    split: str | None = None
    level: float | None = None
    is_asked: bool = True  # False if it is exploratory
    sizes: Sequence[int] = ()  # the candidates, if the entry under None is the best size's
    scale: float = 1  # turns a result into the unit of the wording's title
    ceilings: Mapping[Any, float] = field(default_factory=dict)  # the most it can be, by size
    compares_sizes: bool = False  # whether the size gets an effect, as a setting does
    stands_alone: bool = True  # False if its table would mislead without the study's others
    fitted: Sequence[Any] = ()  # the sizes at which the training set was fitted


@dataclass(frozen=True)
class Panel:
    """A plot of logged keys."""

    section: str
    title: str
    x: str
    y: tuple[str, ...]
    log_y: bool = False
    of_summaries: bool = False  # a point for each job, not a line of each job's history


Statement = str | Aside | Scope | Caution | Display | Need


def display(title: str, headings: Iterable[str], rows: Iterable[Sequence[Any]]) -> Display:
    """A table from rows of any values."""
    cells = [["" if pd.isna(cell) else str(cell) for cell in row] for row in rows]
    return Display(title, list(headings), cells)


def display_columns(title: str, columns: Mapping[str, Iterable[Any]]) -> Display:
    """A table from its columns. One that holds only dashes is left out."""
    cells = {name: list(column) for name, column in columns.items()}
    kept = {name: column for name, column in cells.items() if set(map(str, column)) != {"-"}}
    return display(title, kept, zip(*kept.values(), strict=True))


def about(label: str, clause: str) -> str:
    """A clause as a sentence, which names its configuration if there are several."""
    return f"For {label}, {clause}." if label else f"{clause[0].upper()}{clause[1:]}."


def introduced(statements: Sequence[Statement], subject: str) -> list[Statement]:
    """One study's statements, opened by its `Scope`, and by its `subject` if it is given one."""
    said = [each for each in statements if not isinstance(each, Scope)]
    scopes = [each.text for each in statements if isinstance(each, Scope)]
    if (
        first := next((n for n, each in enumerate(said) if isinstance(each, str)), None)
    ) is not None:
        text = str(said[first])
        text = f"{scopes[0]}, {_in_mid_sentence(text)}" if scopes else text
        said[first] = f"{subject}: {_in_mid_sentence(text)}" if subject else text
    return [
        replace(each, title=f"{subject}: {each.title}")
        if subject and isinstance(each, Display)
        else each
        for each in said
    ]


def _in_mid_sentence(text: str) -> str:
    """A sentence with a small first letter, unless it starts with a name that may be the user's."""
    return text[0].lower() + text[1:] if text.partition(" ")[0] in OPENINGS else text


def listed(items: Sequence[str], joint: str = "and") -> str:
    """Such as "a, b and c". A long list is cut short."""
    if len(items) > MAX_NAMED + 1:
        items = [*items[:MAX_NAMED], f"{len(items) - MAX_NAMED} more"]
    comma = "; " if any(", " in item for item in items) else ", "
    return f" {joint} ".join(filter(None, [comma.join(items[:-1]), *items[-1:]]))


def number(value: Any, digits: int = 0) -> str:
    """A number with commas between its thousands; a dash if it is missing."""
    return "-" if pd.isna(value) else f"{value:,.{digits}f}"


def quantity(value: Any) -> str:
    """A size, which is whole unless a log gives it as a fraction; a dash if it is missing."""
    return number(value) if pd.isna(value) or value == int(value) else f"{value:g}"


def factor(value: float) -> str:
    """A ratio, with two decimals unless it is far from 1."""
    if pd.isna(value) or value >= 10:
        return number(value)
    return f"{value:#.2g}" if 0 < value < 0.1 else number(value, 2)


def significant(value: float) -> str:
    """Any number to three digits, or whole if it is larger."""
    if not math.isfinite(value) or abs(value) >= 100:
        return number(value)
    return f"{value:#.3g}" if value else "0"


def percent(share: float) -> str:
    """A share, with a decimal only where it would otherwise pass for none or for all."""
    if pd.isna(share):
        return "-"
    rounds_away = 0 < share < 0.0095 or 0.9905 < share < 1
    return f"{min(max(share, 0.001), 0.999):.1%}" if rounds_away else f"{share:.0%}"


def limits(low: float, high: float, written: Callable[[float], str]) -> str:
    """An interval, with more digits where its ends would read alike; a dash if it is missing."""
    if pd.isna(low):
        return "-"
    if written(low) != written(high) or low == high:
        return f"{written(low)} to {written(high)}"
    is_percent = written(low).endswith("%")
    digits = max(-math.floor(math.log10((high - low) * (100 if is_percent else 1))), 1)
    return " to ".join(f"{end:.{digits}{'%' if is_percent else 'f'}}" for end in (low, high))


def interval(low: Any, high: Any, digits: int = 0) -> str:
    return limits(low, high, lambda value: number(value, digits))


def span(values: pd.Series, written: Callable[[float], str]) -> str:
    """The least and the most of some values, as in "2 to 5"; just one if they read alike."""
    return " to ".join(dict.fromkeys(map(written, (values.min(), values.max()))))


def ratio_limits(low: float, high: float) -> str:
    """The interval of a ratio, of which either end may be unknown."""
    if math.isinf(high):
        return f"{factor(low)} or more" if low else "unbounded"
    return limits(low, high, factor) if low else f"up to {factor(high)}"
