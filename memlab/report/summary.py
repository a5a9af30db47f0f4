"""What a folder's results come to: findings in sentences, warnings, and summary tables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from memlab.report.display import Display
from memlab.results.tables import Tables

MAX_FINDINGS = 12
MAX_NAMED = 4  # configurations in one warning


@dataclass(frozen=True)
class Caution:
    """A warning that belongs to no one table.

    With a `label`, `text` is a clause about that configuration, and like ones become one line.
    """

    text: str
    label: str | None = None


Statement = str | Caution | Display  # plain text is a finding


@dataclass(frozen=True)
class Summary:
    findings: list[str]
    warnings: list[str]
    displays: list[Display]
    general_warnings: list[str]  # those that belong to no one table


def summarize(results: Tables, statements: Iterable[Statement]) -> Summary:
    """Sorts what the studies have to say, and adds the warnings that hold for any study."""
    said = list(statements)
    findings = [text for text in said if isinstance(text, str)]
    displays = [shown for shown in said if isinstance(shown, Display)]
    if len(findings) > MAX_FINDINGS:
        findings[MAX_FINDINGS:] = [f"The tables hold {len(findings) - MAX_FINDINGS} more results."]
    cautions = _merged(caution for caution in said if isinstance(caution, Caution))
    general = list(dict.fromkeys([*_warnings(results), *cautions]))
    warnings = [*general, *(text for shown in displays for text in shown.warnings)]
    waiting = "unfinished" in results.measured
    nothing = "There is no result yet." if waiting else "The results are in the tables."
    return Summary(findings or [nothing], warnings, displays, general)


def about(label: str, clause: str) -> str:
    """A clause as a sentence, which names its configuration if there are several."""
    return f"For {label}, {clause}." if label else f"{clause[0].upper()}{clause[1:]}."


def _merged(cautions: Iterable[Caution]) -> Iterator[str]:
    subjects: dict[str, list[str]] = {}
    for caution in cautions:
        subjects.setdefault(caution.text, []).extend(
            [] if caution.label is None else [caution.label]
        )
    for text, names in subjects.items():
        more = [f"{len(names) - MAX_NAMED} more"] if len(names) > MAX_NAMED else []
        yield about("; ".join(names[:MAX_NAMED] + more), text) if names else text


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
