"""The bits study: how much information a model stores, as its training set grows.

Every size and seed trains to the end of its budget. Small sets are stored whole and large ones only
in part, so the bits stored rise with the size and then level off (Morris et al., arXiv 2505.24832).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from pandas import DataFrame

from memlab.answers.base_model import describe_base
from memlab.answers.information import only_guesses
from memlab.answers.measured import Measured
from memlab.answers.statements import Panel, Statement
from memlab.answers.tables import Configuration, Tables
from memlab.config.settings import Between, not_in_name
from memlab.errors import SettingError
from memlab.store.trial import TUNING_SEED, Manifest, Trial
from memlab.studies.bits import answer
from memlab.study import Study
from memlab.tasks.base import Task
from memlab.tasks.text import TextTask
from memlab.training.protocol import Protocol

if TYPE_CHECKING:
    from lightning import Callback

    from memlab.answers.figures.style import Picture

LOADS = (1, 2, 3, 5, 8)  # the default sizes, as bits of data for each parameter
TEXT_LOADS = (0.25, 0.5, 1, 2)  # an adapter holds less than a model that is trained whole


@dataclass(frozen=True, kw_only=True)
class BitsStudy(Study):
    """Trains each seed at each size, and measures the bits that each model then holds."""

    name = home = "bits"
    tuning_seeds = 1
    table_names = ("bits_by_size",)

    quantize: tuple[Annotated[int, Between(2, 16)], ...] | None = not_in_name(default=None)

    def settings(self) -> dict[str, Any]:
        """Leaves out `quantize`. Like a metric, it adds to a trial and makes no other one."""
        return {key: value for key, value in super().settings().items() if key != "quantize"}

    def default_sizes(self, task: Task, parameters: int) -> tuple[int, ...] | None:
        if not (bits := task.bits_per_example()):
            return None
        loads = TEXT_LOADS if isinstance(task, TextTask) else LOADS
        wanted = (max(int(float(f"{load * parameters / bits:.2g}")), 1) for load in loads)
        return tuple(sorted({task.supply(min(size, task.size_limit)) for size in wanted}))

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        if not task.bits_per_example():
            remedy = "give task.entropy, the bits in one target, or " * hasattr(task, "entropy")
            raise SettingError(
                "study=bits: needs random targets whose information is known; "
                f"{remedy}use task=random_mapping"
            )
        super().check(task, protocol, seeds, sizes)
        if protocol.plateau_patience:
            raise SettingError(
                "protocol.plateau_patience: must be null in a bits study, "
                "which trains every model to the end of its budget"
            )
        return []

    def needs_full_lr_grid(self, manifest: Manifest, best: Sequence[Trial]) -> bool:
        return all(only_guesses(manifest, trial) for trial in best)

    def is_measured(self, trial: Trial) -> bool:
        if trial.outcome == "diverged" or trial.spec.seed == TUNING_SEED:
            return trial.is_calibrated
        rounded = trial.final.get("quantized", ())
        return trial.is_calibrated and all(str(bits) in rounded for bits in self.quantize or ())

    def rank(self, trials: Sequence[Trial]) -> tuple[float, ...]:
        (trial,) = trials
        length = trial.final.get("calibrated_length")
        return (length,) if length else super().rank(trials)

    def callback(self) -> "type[Callback]":
        from memlab.studies.bits.recorder import BitsRecorder

        return BitsRecorder

    @classmethod
    def tables(cls, configuration: Configuration) -> Iterable[tuple[str, DataFrame]]:
        return answer.tables(configuration)

    @classmethod
    def tracked(cls, configuration: Configuration) -> dict[str, Any]:
        return answer.tracked(configuration)

    @classmethod
    def measures(cls, results: Tables) -> Iterable[Measured]:
        return answer.measures(results)

    @classmethod
    def describe(cls, results: Tables) -> Iterable[Statement]:
        return [*answer.describe(results), *describe_base(results)]

    @classmethod
    def panels(cls, results: Tables) -> Iterable[Panel]:
        return answer.panels(results)

    @classmethod
    def figures(cls, results: Tables) -> "Iterable[Picture]":
        from memlab.studies.bits.figures import figures

        return figures(results)
