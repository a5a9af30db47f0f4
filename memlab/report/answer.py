"""Puts the answer together: at most three sentences, the warnings, and a command to run next."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from memlab.answers.formatting import about, listed
from memlab.answers.labels import labels, subject
from memlab.answers.pairs import superseded
from memlab.answers.statements import Aside, Caution, Display, Need, Statement
from memlab.answers.tables import Tables
from memlab.errors import counted
from memlab.report.next_step import NextStep, next_step
from memlab.store.migrations import has_only_raw_bits
from memlab.store.trial import Command

MOST_SENTENCES = 3  # in one study's answer


@dataclass(frozen=True)
class Summary:
    """The answer, and the tables that go with it.

    Attributes:
        findings: The answer: at most three sentences for each study, the main one first.
        warnings: Sentences on what may make the answer mislead.
        next_steps: What to run next, if anything is open. There is at most one.
        displays: The summary tables. The terminal shows only the first.
        notes: Further sentences, which the page and summary.md list under the tables.
    """

    findings: list[str]
    warnings: list[str]
    next_steps: list[NextStep]
    displays: list[Display]
    notes: list[str] = field(default_factory=list)


def summarize(
    results: Tables,
    by_study: Sequence[tuple[Tables, Sequence[Statement]]],
    command: Command | None = None,
) -> Summary:
    """Sorts statements into the answer, its warnings, a next step and tables.

    Args:
        results: All of the folder's tables.
        by_study: Each study's part of those, with what the study and its comparisons say.
        command: The command that has just run, if any. The next step is a variation of it.
    """
    findings, notes, displays = list[str](), list[str](), list[Display]()
    for part, statements in by_study:
        sentences = [text for text in statements if isinstance(text, str)]
        sentences += [aside.text for aside in statements if isinstance(aside, Aside)]
        tables = [table for table in statements if isinstance(table, Display)]
        if len(by_study) > 1:
            name = subject(part.settings)
            sentences[:1] = [f"{name}: {text}" for text in sentences[:1]]
            tables = [replace(table, title=f"{name}: {table.title}") for table in tables]
        findings += sentences[:MOST_SENTENCES]
        notes += sentences[MOST_SENTENCES:]
        displays += tables
    if not findings:
        is_waiting = "unfinished" in results.measured
        findings = ["There is no result yet." if is_waiting else "The results are in the tables."]

    said = [statement for _, statements in by_study for statement in statements]
    said += _general_warnings(results)
    for part, _ in by_study:
        said += [*_outdated_trials(part), *_learning_rates_at_an_edge(part)]
    warnings = list(_merged(caution for caution in said if isinstance(caution, Caution)))
    step = next_step(results, [need for need in said if isinstance(need, Need)], command)
    return Summary(findings, warnings, [step] if step else [], displays, notes)


def _merged(cautions: Iterable[Caution]) -> Iterator[str]:
    """Yields one sentence for each warning, however many configurations it is about."""
    subjects: dict[str, list[str]] = defaultdict(list)
    for caution in cautions:
        names = subjects[caution.text]
        if caution.label is not None:
            names.append(caution.label)
    for text, names in subjects.items():
        yield about(listed(names), text) if names else text


def _general_warnings(results: Tables) -> Iterator[Caution]:
    """Yields the warnings that hold for any study: on unfinished, outdated and diverged runs."""
    replaced = superseded(results)
    current = [c for key, c in results.configurations.items() if key not in replaced]
    if waiting := sum(1 for c in current for trace in c.traces if trace.missing):
        yield Caution(f"This is provisional, with {counted(waiting, 'run')} unfinished.")
    yield from map(Caution, results.notes)
    yield from (Caution(note) for configuration in current for note in configuration.notes)
    for key in results.settings.index.intersection(results.earlier_versions):
        yield Caution(
            "This folder also has results from before your data or code was changed. The answer is "
            f"about the version that was run last; the tables keep the earlier one as {key}."
        )
    diverged = {
        trial.spec.name: configuration.manifest.configuration
        for configuration in current
        for trial in configuration.trials
        if trial.outcome == "diverged"
    }
    if diverged:
        names = labels(results.settings)[list(dict.fromkeys(diverged.values()))]
        where = f" ({listed(list(names))})" if names.all() else ""
        many = counted(len(diverged), "trial")
        yield Caution(f"{many} diverged{where}, and so never got any further.")


def _outdated_trials(results: Tables) -> Iterator[Caution | Need]:
    """Warns of trials that an earlier release stored without their calibrated bits."""
    for key, configuration in results.configurations.items():
        is_raw = has_only_raw_bits(configuration.manifest, configuration.trials)
        if is_raw and key not in superseded(results):
            name = labels(results.settings)[key]
            yield Caution("the stored trials give only bits_raw, which may be far too few", name)
            yield Need("calibration", ((key, None),))


def _learning_rates_at_an_edge(results: Tables) -> Iterator[Caution | Need]:
    """Warns where a search chose the lowest or highest learning rate, and asks for one beyond."""
    if "lr_search" not in results.measured:
        return
    names = labels(results.settings)
    for key, tried in results.measured["lr_search"].groupby("configuration", sort=False):
        if tried["protocol.lr"].nunique() < 2:
            continue
        chosen = set(tried.loc[tried["chosen"], "protocol.lr"])
        offered = results.configurations[key].manifest.settings["protocol.lr_search"]
        for edge, word, step in (min(offered), "lowest", 1 / 3), (max(offered), "highest", 3):
            if edge in chosen:
                clause = f"the best learning rate is the {word} of protocol.lr_search, {edge:g}"
                yield Caution(f"{clause}, so a better one may lie beyond", names[key])
                further = sorted([*offered, float(f"{edge * step:.1g}")])
                yield Need("rates", ((key, None),), {"protocol.lr_search": further})
