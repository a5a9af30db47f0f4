"""The sweet-spot study: a crossing study that picks its own sizes and seeds.

`search.py` has the rules.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from pandas import DataFrame

from memlab.answers.statements import Statement
from memlab.answers.tables import Configuration, Tables
from memlab.config.settings import Between, Share, Size, not_in_name
from memlab.errors import SettingError
from memlab.store.trial import (
    Finder,
    Manifest,
    Run,
    TrialSpec,
    with_protocol,
)
from memlab.studies.crossing import CrossingStudy
from memlab.studies.sweet_spot import answer
from memlab.tasks.base import Task
from memlab.training.protocol import Protocol
from memlab.training.rules import search_rate

if TYPE_CHECKING:
    from memlab.studies.sweet_spot.search import Search

MOST_TRIALS = 10_000


@dataclass(frozen=True, kw_only=True)
class SweetSpotStudy(CrossingStudy):
    """Finds the critical and the fastest size, and adds trials until it has a verdict."""

    name = home = "sweet_spot"
    in_rounds = True
    forecast_basis = "for this round alone, if no trial crosses before its budget ends"

    level: Share
    min_size: Size
    max_size: Size
    # These two only say how far the search goes, so changing them keeps the configuration.
    max_trials: Annotated[int, Between(3, MOST_TRIALS)] = not_in_name()
    all_claims: bool = not_in_name()

    def __post_init__(self) -> None:
        lower = [level for level in self.levels if level < self.level]
        object.__setattr__(self, "levels", (*lower, self.level))

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        if sizes:
            raise SettingError(
                "size: a sweet_spot study picks its own sizes; "
                "add size=null, and set study.min_size and study.max_size"
            )
        if min(seeds):
            raise SettingError(f"seed={min(seeds)}: a sweet_spot study picks its own seeds")
        if self.min_size >= self.max_size:
            raise SettingError(
                f"study.min_size={self.min_size}: must be below study.max_size={self.max_size}"
            )
        task.check_size(self.max_size, "study.max_size")
        if not task.validation_size:
            raise SettingError("task: a sweet_spot study needs a task with held-out examples")
        return super().check(task, protocol, seeds, [self.max_size])

    def runs(self, manifest: Manifest, find: Finder) -> list[Run]:
        if search := self._search(manifest, find):
            return [Run(seed, size) for size, seed in search.trials]
        return [Run(0, self.max_size)]  # until the rate is chosen, it carries the search for one

    def choices(self, manifest: Manifest, find: Finder) -> dict[str, Any]:
        """The sizes that are set against each other, and how many of the runs make whole rounds."""
        if not (search := self._search(manifest, find)):
            return {}
        further = {split: list(sizes) for split, sizes in search.further.items()}
        progress = {"needed": search.needed, "complete": len(search.runs)}
        return {"rivals": search.rivals, "further": further, **progress}

    def tuning_sizes(self, manifest: Manifest, run: Run) -> list[int]:
        """The largest size only. Using its rate everywhere can only hide a slowdown."""
        return [self.max_size]

    def _search(self, manifest: Manifest, find: Finder) -> "Search | None":
        """Follows one job's search through the trials that `find` knows."""
        from memlab.studies.sweet_spot.search import Search  # it imports SciPy

        recipe = manifest.recipe
        if manifest.settings.get("protocol.lr_search"):
            if (rate := search_rate(self, manifest, Run(0, self.max_size), find).chosen) is None:
                return None
            recipe = with_protocol(recipe, lr=rate)
        search = Search(self.min_size, self.max_size, manifest.settings["protocol.eval_every"])
        times = search.reader(lambda size, seed: find(TrialSpec(recipe, size, seed)), self.levels)
        return search.follow(times, self.max_trials, self.all_claims, manifest.max_seeds)

    def stop_rule(self) -> dict[str, Any]:
        """The stop rule of a crossing study, so that the two studies share their trials."""
        return super().stop_rule() | {
            "name": CrossingStudy.name,
            "revision": CrossingStudy.revision,
        }

    @classmethod
    def tables(cls, configuration: Configuration) -> Iterable[tuple[str, DataFrame]]:
        return answer.tables(configuration)

    @classmethod
    def joint_tables(cls, results: Tables) -> Iterable[tuple[str, DataFrame]]:
        return ()

    @classmethod
    def describe(cls, results: Tables) -> Iterable[Statement]:
        return answer.describe(results)
