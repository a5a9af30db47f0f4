"""What a folder's results come to: findings in sentences, warnings, and summary tables."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from memlab.answers.tables import Tables
from memlab.errors import counted

MAX_FINDINGS = 12
MAX_NAMED = 4  # configurations in one warning


@dataclass(frozen=True)
class Display:
    title: str
    headings: list[str]
    rows: list[list[str]]
    warnings: list[str]


@dataclass(frozen=True)
class Caution:
    """A warning that belongs to no one table.

    With a `label`, `text` is a clause about that configuration, and like ones become one line.
    """

    text: str
    label: str | None = None


@dataclass(frozen=True)
class NextStep:
    """What to do about undecided results. It reads "To PURPOSE, ACTION", and then the command."""

    purpose: str
    action: str
    command: str | None = None

    @property
    def text(self) -> str:
        return f"To {self.purpose}, {self.action}{':' if self.command else '.'}"


@dataclass(frozen=True)
class Panel:
    """A plot of logged keys."""

    section: str
    title: str
    x: str
    y: tuple[str, ...]
    log_y: bool = False
    of_summaries: bool = False  # a point for each job, not a line of each job's history


Statement = str | Caution | Display | NextStep  # plain text is a finding


@dataclass(frozen=True)
class Summary:
    findings: list[str]
    warnings: list[str]
    displays: list[Display]
    general_warnings: list[str]  # those that belong to no one table
    next_steps: list[NextStep] = field(default_factory=list)


def summarize(results: Tables, *parts: Iterable[Statement]) -> Summary:
    """Sorts what the studies have to say, and adds the warnings that hold for any study."""
    said: list[Statement] = []
    findings: list[str] = []
    for part in map(list, parts):  # each is cut short on its own, so none crowds out another
        said += part
        own = [text for text in part if isinstance(text, str)]
        more = len(own) - MAX_FINDINGS
        findings += own[:MAX_FINDINGS]
        findings += [f"The tables hold {counted(more, 'more result')}."] if more > 0 else []
    displays = [shown for shown in said if isinstance(shown, Display)]
    cautions = _merged(caution for caution in said if isinstance(caution, Caution))
    general = list(dict.fromkeys([*_warnings(results), *cautions]))
    warnings = [*general, *(text for shown in displays for text in shown.warnings)]
    waiting = "unfinished" in results.measured
    nothing = "There is no result yet." if waiting else "The results are in the tables."
    steps = _merged_steps(step for step in said if isinstance(step, NextStep))
    return Summary(findings or [nothing], warnings, displays, general, steps)


def about(label: str, clause: str) -> str:
    """A clause as a sentence, which names its configuration if there are several."""
    return f"For {label}, {clause}." if label else f"{clause[0].upper()}{clause[1:]}."


def listed(names: list[str]) -> str:
    """The first few of several configurations' labels."""
    more = [f"{len(names) - MAX_NAMED} more"] if len(names) > MAX_NAMED else []
    return "; ".join(names[:MAX_NAMED] + more)


def _merged(cautions: Iterable[Caution]) -> Iterator[str]:
    subjects: dict[str, list[str]] = {}
    for caution in cautions:
        subjects.setdefault(caution.text, []).extend(
            [] if caution.label is None else [caution.label]
        )
    for text, names in subjects.items():
        yield about(listed(names), text) if names else text


def _merged_steps(steps: Iterable[NextStep]) -> list[NextStep]:
    purposes: dict[NextStep, dict[str, None]] = {}
    for step in steps:
        purposes.setdefault(replace(step, purpose=""), {})[step.purpose] = None
    return [replace(step, purpose=", and to ".join(own)) for step, own in purposes.items()]


def _warnings(results: Tables) -> Iterator[str]:
    tables = results.measured
    if "unfinished" in tables:
        yield f"Provisional: {len(tables['unfinished'])} run(s) are unfinished (unfinished.csv)."
    yield from results.notes
    for configuration in results.configurations.values():
        yield from configuration.notes
    if shown := [key for key in results.twins if key in results.configurations]:
        yield (
            "This folder has results of equal settings under different versions of the code, "
            f"told apart by hash. Shown here: #{', #'.join(shown)}."
        )
    if "trials" not in tables:
        return
    trials = tables["trials"]
    if diverged := trials.loc[trials["outcome"] == "diverged", "trial"].nunique():
        yield (
            f"{diverged} trial(s) diverged; each counts as not fitted, "
            "and as censored at the levels that it had not reached."
        )


def display(
    title: str, headings: Iterable[str], rows: Iterable[Sequence[Any]], warnings: Iterable[str] = ()
) -> Display:
    """A summary table from rows of any values. `warnings` go wherever the table does."""
    cells = [["" if pd.isna(cell) else str(cell) for cell in row] for row in rows]
    return Display(title, list(headings), cells, list(warnings))


def quantity(value: Any) -> str:
    """A size, which is whole unless a log gives it as a fraction; a dash if it is missing."""
    return number(value) if pd.isna(value) or value == int(value) else f"{value:g}"


def number(value: Any, digits: int = 0) -> str:
    """A number with commas between its thousands; a dash if it is missing."""
    return "-" if pd.isna(value) else f"{value:,.{digits}f}"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p, 3)


def interval(low: Any, high: Any, digits: int = 0) -> str:
    return "-" if pd.isna(low) else f"{number(low, digits)} to {number(high, digits)}"
