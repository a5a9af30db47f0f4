"""The bits study: how much information a model stores, as its training set grows.

Every size and seed trains to the end of its budget. Small sets are stored whole and large ones only
in part, so the bits stored rise with the size and then level off (Morris et al., arXiv 2505.24832).
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

from memlab.config.settings import Between
from memlab.errors import SettingError
from memlab.store.trial import Finder, Manifest, Run, Trace, Trial, TrialSpec
from memlab.study import TUNING_SEED, Forecast, RateSearch, Study
from memlab.tasks.base import Task
from memlab.tasks.text import TextTask
from memlab.training.protocol import Protocol

if TYPE_CHECKING:
    from lightning import Callback
    from pandas import DataFrame

    from memlab.answers.figures.style import Picture
    from memlab.answers.statements import Measure, Panel, Statement
    from memlab.answers.tables import Configuration, Tables

LOADS = (1, 2, 3, 5, 8)  # the default sizes, as bits of data for each parameter
TEXT_LOADS = (0.25, 0.5, 1, 2)  # an adapter holds less than a model that is trained whole
USUAL_RATES_TRIED = 4


@dataclass(frozen=True, kw_only=True)
class BitsStudy(Study):
    """Trains each seed at each size, and measures the bits that each model then holds."""

    name = "bits"
    table_names = ("bits_by_size",)
    forecast_basis = f"if a search for a learning rate tries {USUAL_RATES_TRIED} at each size"

    quantize: tuple[Annotated[int, Between(2, 16)], ...] | None = field(
        default=None, metadata={"in_name": False}
    )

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

    def search_rate(self, manifest: Manifest, run: Run, find: Finder) -> RateSearch:
        """Finds the rate that stores most at the run's size, on one reserved seed.

        It starts in the middle of the list, and moves on while a neighbouring rate does better.
        Models that learn nothing show no direction, so if the best is one, every rate is tried.
        """
        from memlab.answers.tables import only_guesses

        assert run.size
        rates = manifest.settings["protocol.lr_search"]
        plain = TrialSpec(manifest.recipe, run.size, TUNING_SEED)
        specs = [plain.with_protocol(lr=rate) for rate in rates]
        tried: dict[int, Trial] = {}
        best = len(rates) // 2
        wanted = [best - 1, best, best + 1]
        while wanted := [i for i in wanted if 0 <= i < len(rates) and i not in tried]:
            tried |= {i: trial for i in wanted if (trial := find(specs[i]))}
            if missing := [specs[i] for i in wanted if i not in tried]:
                return RateSearch([*tried.values()], missing[run.seed % len(missing)], None)
            best = min(sorted(tried), key=lambda i: self.rank([tried[i]]))
            lost = only_guesses(manifest, tried[best])
            wanted = [*range(len(rates))] if lost else [best - 1, best + 1]
        return RateSearch([*tried.values()], None, rates[best])

    def forecast(self, manifest: Manifest, trace: Trace, parameters: int) -> Iterator[Forecast]:
        assert trace.missing
        trials = 1.0
        if trace.missing.seed == TUNING_SEED:  # the seeds at a size share its search
            trials += max(USUAL_RATES_TRIED - len(trace.tuning), 1) / len(manifest.seeds)
        yield Forecast(trace.missing, trace.missing.size, share=trials)

    def is_measured(self, trial: Trial) -> bool:
        if trial.outcome == "diverged" or trial.spec.seed == TUNING_SEED:
            return True
        rounded = trial.final.get("quantized", ())
        return trial.is_calibrated and all(str(bits) in rounded for bits in self.quantize or ())

    def rank(self, trials: Sequence[Trial]) -> tuple[float, ...]:
        (trial,) = trials
        length = trial.final.get("calibrated_length")
        return (length,) if length else super().rank(trials)

    def callback(self) -> type[Callback]:
        from memlab.studies.callbacks import BitsRecorder

        return BitsRecorder

    def tables(self, configuration: Configuration) -> Iterable[tuple[str, DataFrame]]:
        from memlab.answers.bits import bits_tables

        return bits_tables(configuration)

    def tracked(self, configuration: Configuration) -> dict[str, Any]:
        from memlab.answers.bits import tracked

        return tracked(configuration)

    @classmethod
    def measures(cls, results: Tables) -> Iterable[Measure]:
        from memlab.answers.bits import bits_measures

        return bits_measures(results)

    @classmethod
    def describe(cls, results: Tables) -> Iterable[Statement]:
        from memlab.answers.bits import describe

        return describe(results)

    @classmethod
    def figures(cls, results: Tables) -> Iterable[Picture]:
        from memlab.answers.figures.bits import bits_figures

        return bits_figures(results)

    @classmethod
    def panels(cls, results: Tables) -> Iterator[Panel]:
        from memlab.answers.statements import Panel

        for run in sorted({t.run for each in results.configurations.values() for t in each.traces}):
            series = f"size_{run.size}/seed_{run.seed}"
            title = f"Raw bits per parameter, N = {run.size}, seed {run.seed}"
            yield Panel("Bits", title, f"{series}/updates", (f"{series}/bits_raw_per_parameter",))
