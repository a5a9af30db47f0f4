"""Gathers the results that one comparison of a sweep rests on, and the noise that it can borrow."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from memlab.analysis.contrasts import Effect
from memlab.analysis.effects import Block, effect
from memlab.analysis.moderation import Prior, fit_prior
from memlab.analysis.samples import MOST_CENSORED, Result, Sample, value_or_bound
from memlab.answers.measured import Measured
from memlab.answers.pairs import Pair
from memlab.answers.statements import Place
from memlab.answers.tables import Tables

# Configurations that differ in one setting, each with its value of it. The baseline comes first.
Alternatives = list[tuple[Any, Measured]]
Match = tuple[Pair, Measured, Measured]  # a pair of configurations, with one measure on each side


class Entry(NamedTuple):
    """One configuration's result at one size, as it enters a comparison."""

    value: Any  # of the setting
    measured: Measured
    size: Any
    is_sequential: bool  # whether its seeds were added until a verdict came

    @property
    def result(self) -> Result:
        """The result itself."""
        return self.measured.by_size[self.size]


@dataclass(frozen=True)
class Evidence:
    """The results that an effect is estimated from.

    Attributes:
        blocks: The entries that differ only in the setting: a block for each size, and for each
            combination of the other settings.
        choices: The learning rates that each side was picked from, which its interval allows for.
        cell_prior: The noise of the sweep's cells, for a comparison within one block.
        average_prior: The noise of the values' averages, for a comparison over all the blocks.
        axis: Where each value lies: 0 and 1 for a pair, or its number for a trend.
    """

    blocks: list[list[Entry]]
    choices: int
    cell_prior: Prior | None
    average_prior: Prior | None = None
    axis: Mapping[Any, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        results: Tables,
        families: Iterable[Alternatives],
        cell_prior: Prior | None,
        choices: int = 1,
    ) -> "Evidence":
        """Gathers all of a setting's results. `along` then picks those of one comparison."""
        blocks: list[list[Entry]] = []
        for alternatives in families:
            by_size = defaultdict(list)
            for value, measured in alternatives:
                configuration = results.configurations.get(measured.configuration)
                is_sequential = bool(configuration and configuration.is_sequential)
                for size in measured.by_size:
                    by_size[size].append(Entry(value, measured, size, is_sequential))
            blocks += by_size.values()
        return cls(blocks, choices, cell_prior, _prior_of_averages(blocks))

    def along(self, axis: Mapping[Any, float]) -> "Evidence":
        """Keeps the values that `axis` has, in the blocks that have several of them."""
        blocks = [[entry for entry in block if entry.value in axis] for block in self.blocks]
        return replace(self, blocks=_usable(blocks), axis=axis)

    def only(self, blocks: list[list[Entry]]) -> "Evidence":
        """Keeps some of the blocks, and drops the noise of averages that were over them all."""
        return replace(self, blocks=blocks, average_prior=None)

    def effect(self, comparisons: float = 1) -> Effect:
        """Estimates the effect, as one of so many that are read together."""
        if not self.blocks:
            return Effect(reason="range")
        return effect(self.placed_results, comparisons * self.choices, self.anytime, self.prior)

    @property
    def prior(self) -> Prior | None:
        """The noise that a comparison of these blocks can borrow."""
        return self.cell_prior if len(self.blocks) == 1 else self.average_prior

    @property
    def entries(self) -> list[Entry]:
        """The entries of all the blocks."""
        return [entry for block in self.blocks for entry in block]

    @property
    def anytime(self) -> bool:
        """Whether the interval must hold however often it was looked at."""
        return any(entry.is_sequential for entry in self.entries)

    @property
    def placed_results(self) -> list[Block]:
        """Each block's results, with their places on the axis."""
        return [[(self.axis[e.value], e.result) for e in block] for block in self.blocks]

    @property
    def measures(self) -> list[Measured]:
        """The measure in each of the configurations."""
        return list({e.measured.configuration: e.measured for e in self.entries}.values())

    @property
    def places(self) -> tuple[Place, ...]:
        """The configurations and sizes at which more seeds would sharpen the effect."""
        places = [
            (entry.measured.configuration, size)
            for entry in self.entries
            for size in entry.measured.sizes or [entry.size]
        ]
        return tuple(dict.fromkeys(places))

    @property
    def is_censored(self) -> bool:
        """Whether, at some value of the setting, too many runs ended without a result."""
        shares = defaultdict(list)
        for entry in self.entries:
            if isinstance(entry.result, Sample):
                shares[entry.value].append(entry.result.censored_share)
        return any(np.mean(at_value) > MOST_CENSORED + 1e-9 for at_value in shares.values())

    def rough_slope(self) -> float:
        """Estimates the effect only to put values in order. A bound stands in for a value."""
        slopes = []
        for block in self.blocks:
            places = np.array([self.axis[entry.value] for entry in block], dtype=float)
            places -= places.mean()
            values = np.array([value_or_bound(entry.result) for entry in block])
            if isinstance(block[0].result, Sample) and block[0].result.by_difference:
                slopes.append(places @ values / (places @ places))
            elif (values > 0).all():
                slopes.append(places @ np.log(values) / (places @ places))
        return float(np.mean(slopes)) if slopes else 0.0


def _usable(blocks: list[list[Entry]]) -> list[list[Entry]]:
    """Returns the blocks that have several values, and if possible several runs at each.

    A size with a single run, such as a search's scout, has no spread to go by.
    """
    blocks = [block for block in blocks if len({entry.value for entry in block}) > 1]
    return [block for block in blocks if all(_runs(e.result) > 1 for e in block)] or blocks


def _runs(result: Result) -> int:
    """Returns the number of runs behind a result."""
    return result.values.size if isinstance(result, Sample) else result.trials


def _prior_of_averages(blocks: list[list[Entry]]) -> Prior | None:
    """Fits the noise of each value's average over the blocks, if every block has every value.

    A seed may favour one value in all the blocks, so this cannot be told from single cells' noise.
    """
    blocks = _usable(blocks)
    by_value = defaultdict(list)
    for entry in itertools.chain(*blocks):
        by_value[entry.value].append(entry.result)
    if len(blocks) < 2 or any(len(results) != len(blocks) for results in by_value.values()):
        return None
    return fit_prior(list(by_value.values()))


def cell_priors(matches: Sequence[Match]) -> dict[Any, Prior | None]:
    """Fits the noise of each measure, by its key, to all the cells that are compared."""
    cells: dict[Any, dict[Result, None]] = defaultdict(dict)
    for _, first, second in matches:
        cells[first.key] |= dict.fromkeys([*first.by_size.values(), *second.by_size.values()])
    return {key: fit_prior([[result] for result in results]) for key, results in cells.items()}
