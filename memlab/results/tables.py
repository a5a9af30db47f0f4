"""The rows that follow directly from trials. Statistics over them are in `memlab.analysis`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from memlab.analysis.bits import bits_stored
from memlab.results.manifest import Manifest
from memlab.results.trial import PER_TRIAL, Trial
from memlab.studies.base import Trace
from memlab.studies.crossing import SPLITS, CrossingStudy, crossings

Row = dict[str, Any]


@dataclass(frozen=True)
class Configuration:
    """Every run asked of one configuration, by any job in a folder."""

    manifest: Manifest
    traces: list[Trace]
    commands: list[str]  # that first asked for those jobs

    @property
    def trials(self) -> list[Trial]:
        return [trial for trace in self.traces for trial in trace.trials]

    @property
    def doubled(self) -> list[Trial]:
        return [trial for trace in self.traces for trial in trace.doubled]


def trial_rows(configuration: Configuration) -> Iterator[Row]:
    for doubled, trials in (False, configuration.trials), (True, configuration.doubled):
        for trial in trials:
            yield {
                **_ending(trial),
                "val": trial.last("val"),
                "seen_target_share": trial.seen_target_share,
                "bits_stored": bits_stored(configuration.manifest, trial),
                "seconds": trial.seconds,
                "budget": trial.budget,
                "doubled": doubled,
                "parameters": trial.parameters,
                "trial": trial.spec.name,
                **{f"protocol.{key}": trial.spec.protocol[key] for key in PER_TRIAL},
            }


def rate_search_rows(configuration: Configuration) -> Iterator[Row]:
    for trial in configuration.traces[0].tuning:  # every run shares one search
        own = {"seconds": trial.seconds, "protocol.lr": trial.spec.protocol["lr"]}
        yield _ending(trial) | own


def unfinished_rows(configuration: Configuration) -> Iterator[Row]:
    for trace in configuration.traces:
        if trace.missing:
            yield {"seed": trace.missing.seed, "size": trace.missing.size}


def crossing_rows(configuration: Configuration) -> Iterator[Row]:
    study = configuration.manifest.study
    assert isinstance(study, CrossingStudy)
    for trial in configuration.trials:
        for row in crossings(trial.curve, study.levels):
            yield _key(trial) | row


def cell_rows(configuration: Configuration) -> Iterator[Row]:
    """Accuracy per answer position at the last evaluation; the trial's file has every one."""
    for trial in configuration.trials:
        split = "val" if "val" in trial.curve else "train"
        for position, accuracy in enumerate(trial.last("cells")):
            yield _key(trial) | {"split": split, "position": position, "accuracy": accuracy}


def curve_table(trials: Sequence[Trial]) -> pd.DataFrame:
    measures = [m for m in ("updates", "epochs", "loss", *SPLITS) if m in trials[0].curve]
    columns = {
        "seed": [t.spec.seed for t in trials for _ in t.curve["updates"]],
        "size": [t.spec.size for t in trials for _ in t.curve["updates"]],
    }
    table = pd.DataFrame(columns | {m: [v for t in trials for v in t.curve[m]] for m in measures})
    if "val" not in table:
        table["val"] = float("nan")
    if "suffix" in table:
        table["gap"] = (table["train"] - table["suffix"]).round(12)
    return table.astype({"loss": float})


def _ending(trial: Trial) -> Row:
    measures = {name: trial.last(name) for name in ("updates", "epochs", "loss")}
    return {**_key(trial), "outcome": trial.outcome, **measures, "exact_match": trial.last("train")}


def _key(trial: Trial) -> Row:
    return {"seed": trial.spec.seed, "size": trial.spec.size}
