"""The second paper's measurement: when exact match first reaches each level."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from memlab.protocol import Protocol
from memlab.results.trial import Curve, TrialSpec
from memlab.settings import Share, Size
from memlab.studies.base import Finder, Run, Study, Trace

SPLITS = ("train", "val", "suffix")


@dataclass(frozen=True, kw_only=True)
class CrossingStudy(Study):
    name = "crossing"

    levels: tuple[Share, ...]
    train_sample: Size
    stop_when_crossed: bool

    def stop_rule(self) -> dict[str, Any]:
        # Lower levels are read from the curve, so adding one retrains nothing.
        return {
            "name": self.name,
            "revision": self.revision,
            "train_sample": self.train_sample,
            "stop_at": max(self.levels) if self.stop_when_crossed else None,
        }

    def early_outcome(self, curve: Curve, protocol: Protocol, at_budget: bool) -> str | None:
        crossed = all(max(curve[split]) >= max(self.levels) for split in SPLITS if split in curve)
        return "crossed" if crossed and self.stop_when_crossed else None

    def trace(self, recipe: dict[str, Any], run: Run, find: Finder) -> Trace:
        assert run.size
        spec = TrialSpec(recipe, run.size, run.seed)
        trial = find(spec)
        return Trace(run, [trial], None) if trial else Trace(run, [], spec)


def crossings(curve: Curve, levels: Sequence[float]) -> Iterator[dict[str, Any]]:
    """A row per split and level. A censored row holds the last update observed."""
    for split in SPLITS:
        for level in levels if split in curve else ():
            first = next((i for i, value in enumerate(curve[split]) if value >= level), -1)
            yield {
                "split": split,
                "level": level,
                "updates": curve["updates"][first],
                "epochs": curve["epochs"][first],
                "censored": first == -1,
            }
