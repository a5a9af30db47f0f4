"""The bits study: how much information a model stores, as its training set grows.

Every size and seed trains to the end of its budget. Small sets are stored whole and large ones only
in part, so the bits stored rise with the size and then level off (Morris et al., arXiv 2505.24832).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import pandas as pd

from memlab.answers.base_model import describe_base
from memlab.answers.information import bits_stored, only_guesses
from memlab.answers.measured import Measured
from memlab.answers.statements import Panel, Statement
from memlab.answers.tables import Configuration, Tables, curve_table, table_of
from memlab.config.settings import Between, not_in_name
from memlab.errors import SettingError
from memlab.store.trial import TUNING_SEED, Manifest, Trial
from memlab.studies.bits import answer
from memlab.studies.bits.storage import StorageCurve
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
    """Trains each seed at each size, and measures the bits that each model then holds.

    Attributes:
        quantize: The precisions, in bits a weight, at which each model is also scored.
    """

    name = home = "bits"
    tuning_seeds = 1
    table_names = ("bits_by_size",)

    quantize: tuple[Annotated[int, Between(2, 16)], ...] | None = not_in_name(default=None)

    def settings(self) -> dict[str, Any]:
        """Returns its settings without `quantize`, which adds to a trial and makes no other one."""
        return {key: value for key, value in super().settings().items() if key != "quantize"}

    def default_sizes(self, task: Task, parameters: int) -> tuple[int, ...] | None:
        """Returns round sizes whose data hold from one to several bits for each parameter."""
        bits = task.bits_per_example()
        if not bits:
            return None
        loads = TEXT_LOADS if isinstance(task, TextTask) else LOADS
        sizes = set()
        for load in loads:
            to_two_digits = int(float(f"{load * parameters / bits:.2g}"))
            sizes.add(task.supply(min(max(to_two_digits, 1), task.size_limit)))
        return tuple(sorted(sizes))

    def check(
        self, task: Task, protocol: Protocol, seeds: Sequence[int], sizes: Sequence[int] | None
    ) -> list[str]:
        """Refuses targets of unknown entropy, and a rule that ends training before its budget."""
        if not task.bits_per_example():
            remedy = "use task=random_mapping"
            if hasattr(task, "entropy"):
                remedy = f"give task.entropy, the bits in one target, or {remedy}"
            raise SettingError(
                f"study=bits: needs random targets whose information is known; {remedy}"
            )
        super().check(task, protocol, seeds, sizes)
        if protocol.plateau_patience:
            raise SettingError(
                "protocol.plateau_patience: must be null in a bits study, "
                "which trains every model to the end of its budget"
            )
        return []

    def needs_full_lr_grid(self, manifest: Manifest, best: Sequence[Trial]) -> bool:
        """Says whether the best learning rate so far stored nothing, and so points nowhere."""
        return all(only_guesses(manifest, trial) for trial in best)

    def is_measured(self, trial: Trial) -> bool:
        """Says whether a stored trial has its calibrated bits, at every precision asked for."""
        if trial.outcome == "diverged" or trial.spec.seed == TUNING_SEED:
            return trial.is_calibrated
        rounded = trial.final.get("quantized", ())
        return trial.is_calibrated and all(str(bits) in rounded for bits in self.quantize or ())

    def rank(self, trials: Sequence[Trial]) -> tuple[float, ...]:
        """Ranks a learning rate by its trial's calibrated code length: the shorter the better."""
        (trial,) = trials
        length = trial.final.get("calibrated_length")
        return (length,) if length else super().rank(trials)

    def callback(self) -> "type[Callback]":
        """Returns the recorder that scores each example, also with rounded weights."""
        from memlab.studies.bits.recorder import BitsRecorder

        return BitsRecorder

    # The answer

    @classmethod
    def tables(cls, configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yields `bits_by_size`, `curves`, and the row of `bits`, which is about the top."""
        if not configuration.trials:
            return
        curve = StorageCurve(configuration)
        yield "bits_by_size", table_of(curve.size_rows(), counts=["weight_bits"])
        yield "curves", curve_table(configuration.trials)
        if curve.is_known:
            yield "bits", pd.DataFrame([curve.peak_row()])

    @classmethod
    def measures(cls, results: Tables) -> Iterator[Measured]:
        """Yields each configuration's top and, if there is only one, its bits at each size."""
        return answer.measures(results)

    @classmethod
    def describe(cls, results: Tables) -> Iterator[Statement]:
        """Says the most that is stored, and whether that is the model's limit."""
        yield from answer.describe(results)
        yield from describe_base(results)

    @classmethod
    def figures(cls, results: Tables) -> "Iterator[Picture]":
        """Yields the bits against size, budget and precision, and the loss attack's AUC."""
        from memlab.studies.bits.figures import figures

        return figures(results)

    @classmethod
    def tracked(cls, configuration: Configuration) -> dict[str, Any]:
        """Returns each finished trial's bits a parameter and the loss attack's AUC."""
        values: dict[str, Any] = {}
        for trial in configuration.trials:
            series = f"size_{trial.spec.size}/seed_{trial.spec.seed}"
            bits = bits_stored(configuration.manifest, trial)
            if bits is not None:
                values[f"{series}/bits_per_parameter"] = bits / trial.parameters
            values[f"{series}/membership_auc"] = trial.final.get("membership_auc")
        return values

    @classmethod
    def panels(cls, results: Tables) -> Iterator[Panel]:
        """Yields for each run a panel of its raw bits during training."""
        configurations = results.configurations.values()
        runs = {trace.run for configuration in configurations for trace in configuration.traces}
        for run in sorted(runs):
            series = f"size_{run.size}/seed_{run.seed}"
            title = f"Raw bits per parameter, N = {run.size}, seed {run.seed}"
            yield Panel("Bits", title, f"{series}/updates", (f"{series}/bits_raw_per_parameter",))
