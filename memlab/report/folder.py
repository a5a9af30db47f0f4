"""Gathers what a folder's studies say, and compares their configurations."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from memlab.answers import comparison, effect_tables, effects
from memlab.answers.main_table import main_table
from memlab.answers.measured import Measured
from memlab.answers.overview import Overview, overviews
from memlab.answers.pairs import find_pairs
from memlab.answers.repeats import describe_repeats
from memlab.answers.statements import Need, Panel, Statement
from memlab.answers.tables import COMPARED, Tables
from memlab.report.answer import Summary, summarize
from memlab.report.studies import Reporter
from memlab.store.trial import Command


@dataclass(frozen=True, repr=False)
class ReportedFolder(Tables):
    """A folder's tables, with the studies that report on them."""

    studies: dict[str, Reporter] = field(default_factory=dict)  # by configuration
    compared: dict[Reporter, list[Statement]] = field(default_factory=dict)  # as sentences

    def summary(self, command: Command | None = None) -> Summary:
        """Returns the answer: its `findings`, `warnings` and `next_steps`, and the summary tables.

        `command` is the one that has just run, if any. The next step is a variation of it.
        """
        said = [(part, self._statements(reporter, part)) for reporter, part in self.by_study()]
        return summarize(self, said, command)

    def needs(self) -> list[Need]:
        """Returns the questions that are still open."""
        said = (self._statements(reporter, part) for reporter, part in self.by_study())
        return [need for statements in said for need in statements if isinstance(need, Need)]

    def measures(self) -> list[Measured]:
        """Returns what the studies have measured, for each configuration."""
        return [measured for measures in self._measures.values() for measured in measures]

    def overviews(self, reporter: Reporter) -> list[Overview]:
        """Returns each measure of one study's main table, against the swept settings."""
        return overviews(self, self._measures[reporter])

    def panels(self) -> Iterator[Panel]:
        """Yields the panels of the folder's W&B workspace."""
        for reporter, part in self.by_study():
            yield from reporter.study.panels(part)

    def by_study(self) -> Iterator[tuple[Reporter, Self]]:
        """Yields each study that the folder has, with the part of the tables that is its own."""
        keys: dict[Reporter, set[str]] = {}
        for key in self.settings.index.intersection(list(self.studies), sort=False):
            keys.setdefault(self.studies[key], set()).add(key)
        for reporter in sorted(keys, key=lambda r: (not r.target, r.home), reverse=True):
            yield reporter, self.only(keys[reporter])

    def with_comparisons(
        self, baselines: Mapping[str, str | None], by: str | None = None, single_pairs: bool = True
    ) -> Self:
        """Returns a copy that has the tables `effects` and `comparisons`, and their sentences.

        Args:
            baselines: Each setting that a user has asked about, with its baseline if one is set.
            by: The only setting to compare along. By default, every one that varies.
            single_pairs: Whether to make `comparisons` too, which takes longer.
        """
        tables = {name: table for name, table in self.measured.items() if name not in COMPARED}
        compared: dict[Reporter, list[Statement]] = {}
        pairs = find_pairs(self, baselines, by)
        if matches := effects.matched(pairs, self.measures(), with_sizes=by is None):
            of_settings = effects.find_effects(self, matches, baselines)
            tables["effects"] = effect_tables.effects_table(of_settings)
            if single_pairs:
                tables["comparisons"] = effect_tables.pairs_table(
                    self, matches, in_full=by is not None
                )
            for reporter in self._measures:
                keys = {key for key, study in self.studies.items() if study == reporter}
                its_effects = [e for e in of_settings if e.measured.configuration in keys]
                its_pairs = [pair for pair, _, _ in matches if pair.first in keys]
                if its_effects:
                    said = comparison.describe(
                        self, its_effects, its_pairs, self.overviews(reporter)
                    )
                    compared[reporter] = list(said)
        return replace(self, measured=tables, compared=compared)

    @cached_property
    def _measures(self) -> dict[Reporter, list[Measured]]:
        """What each study has measured. It is asked for often, and so worked out once."""
        return {reporter: list(reporter.study.measures(part)) for reporter, part in self.by_study()}

    def _statements(self, reporter: Reporter, part: Self) -> list[Statement]:
        """Returns one study's main table, what it says itself, and its comparisons."""
        said = list(reporter.study.describe(part))
        # The repeats that recital takes are the question of any file that has counts.
        said[1:1] = describe_repeats(part)
        said += self.compared.get(reporter, ())
        if shown := self.overviews(reporter):
            said.insert(0, main_table(shown))
        return said
