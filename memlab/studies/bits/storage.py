"""One configuration's curve of bits against dataset size: its points, its top and its tables."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from memlab.analysis.effects import mean_interval
from memlab.analysis.plateau import APART, Point, Top, find_top
from memlab.analysis.samples import Sample
from memlab.answers.information import bits_raw, bits_stored, final_scores, new_bits, only_guesses
from memlab.answers.tables import Configuration, Row, peak_columns
from memlab.store.trial import Manifest, Trial


@dataclass(frozen=True)
class StorageCurve:
    """The bits that one configuration's models store at each size. It needs at least one trial."""

    configuration: Configuration

    @property
    def job(self) -> Manifest:
        """The configuration's settings and task."""
        return self.configuration.manifest

    @property
    def parameters(self) -> int:
        """The number of the model's trained parameters."""
        return self.configuration.trials[0].parameters

    @cached_property
    def trials(self) -> dict[int, list[Trial]]:
        """The trials at each size, from the smallest size up."""
        by_size = defaultdict(list)
        for trial in sorted(self.configuration.trials, key=lambda trial: trial.spec.size):
            by_size[trial.spec.size].append(trial)
        return dict(by_size)

    @cached_property
    def points(self) -> list[Point]:
        """The bits that the models store as trained, at each size."""
        return [self._point(trials) for trials in self.trials.values()]

    @property
    def is_known(self) -> bool:
        """Whether every trial's bits are known, without which the curve has no top."""
        return not any(math.isnan(point.mean) for point in self.points)

    @cached_property
    def top(self) -> Top:
        """The most that is stored at any size, and how the curve ends."""
        return find_top(self.points, self.configuration.is_sequential)

    @property
    def shape(self) -> str:
        """How the curve ends, as in `Top.shape`; or `empty` if every trial only guesses."""
        if all(only_guesses(self.job, trial) for trial in self.configuration.trials):
            return "empty"
        return self.top.shape

    @property
    def smaller_sizes(self) -> list[int]:
        """Sizes below those tried at which the model might store more; usually there are none."""
        smallest, top = self.points[0], self.top.point
        # A smaller size can store more only if its data hold more bits than the top.
        if top is smallest and top.size > 1 and top.entropy / APART > top.mean:
            return [max(top.size // 4, 1), top.size // 2]
        return []

    @property
    def larger_sizes(self) -> list[int]:
        """Sizes above those tried at which the model might store more."""
        largest = self.points[-1].size
        return [2 * largest, 4 * largest] if self.top.shape in ("rising", "unknown") else []

    def peak_row(self) -> Row:
        """Returns the configuration's row of `bits`, which is about the top."""
        top = self.top
        is_bound = bool(top.is_bound or self.smaller_sizes or self.larger_sizes)
        return peak_columns(top.point.size, top.point.mean, self.parameters, is_bound) | {
            "peak_bits_per_parameter_low": top.low / self.parameters,
            "peak_bits_per_parameter_high": top.high / self.parameters,
            "shape": self.shape,
            "peak_bits_raw": max(self._raw_bits(trials) for trials in self.trials.values()),
        }

    def size_rows(self) -> Iterator[Row]:
        """Yields its rows of `bits_by_size`: each size as trained, and then at each precision."""
        for trials in self.trials.values():
            yield self._size_row(trials, None)
            precisions = {
                int(bits) for trial in trials for bits in trial.final.get("quantized", ())
            }
            for weight_bits in sorted(precisions, reverse=True):
                scored = [
                    trial
                    for trial in trials
                    if trial.outcome == "diverged" or final_scores(trial, weight_bits)
                ]
                yield self._size_row(scored, weight_bits)

    def _size_row(self, trials: list[Trial], weight_bits: int | None) -> Row:
        """Returns the means over one size's trials, as trained or rounded to `weight_bits`."""
        point = self._point(trials, weight_bits)
        low = high = math.nan
        if len(trials) > 1 and not math.isnan(point.mean):
            low, high = point.limits()
        kept = kept_low = kept_high = math.nan
        if weight_bits:
            kept, kept_low, kept_high = _share_kept(self._point(trials), point)
        scores = [final_scores(trial, weight_bits) for trial in trials]
        return {
            "size": point.size,
            "weight_bits": weight_bits,
            "seeds": len(trials),
            "entropy": point.entropy,
            "bits_stored": point.mean,
            "bits_per_parameter": point.mean / self.parameters,
            "bits_per_parameter_low": low / self.parameters,
            "bits_per_parameter_high": high / self.parameters,
            "share_kept": kept,
            "share_kept_low": kept_low,
            "share_kept_high": kept_high,
            "exact_match": _mean(score.get("exact_match", 0) for score in scores),
            "membership_auc": _mean(score.get("membership_auc") for score in scores),
            "epochs": max(trial.last("epochs") for trial in trials),
            "parameters": self.parameters,
            "protocol.lr": trials[0].spec.protocol["lr"],
            "bits_raw": self._raw_bits(trials, weight_bits),
        }

    def _point(self, trials: Sequence[Trial], weight_bits: int | None = None) -> Point:
        """Returns the bits that one size's trials store, with NaN for any that are unknown."""
        size = trials[0].spec.size
        bits = np.array([bits_stored(self.job, trial, weight_bits) for trial in trials], float)
        entropy = _mean(new_bits(self.job, size, trial.final) for trial in trials)
        seeds = [trial.spec.seed for trial in trials]
        return Point(size, 0 if math.isnan(entropy) else entropy, bits, seeds)

    def _raw_bits(self, trials: Sequence[Trial], weight_bits: int | None = None) -> float:
        """Returns the mean bits that some trials store, by their uncalibrated loss."""
        return _mean(bits_raw(self.job, trial, weight_bits) for trial in trials)


def _share_kept(trained: Point, rounded: Point) -> tuple[float, float, float]:
    """Returns the mean share of a model's bits that outlasts rounding, and its 95% limits.

    Models that stored nothing are left out. If none stored anything, all three are NaN.
    """
    stored_any = trained.bits > 0
    if not stored_any.any():
        return math.nan, math.nan, math.nan
    shares = rounded.bits[stored_any] / trained.bits[stored_any]
    one_bit = 1 / trained.bits.mean()
    low, high = mean_interval(Sample.of(shares, False, range(shares.size), one_bit, kind="number"))
    return _mean(shares), max(low, 0), high


def _mean(values: Iterable[float | None]) -> float:
    """Returns the mean of the values that are not None, or NaN if there are none."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else math.nan
