"""Reads the scores that a membership study's models have stored, and makes its tables."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from memlab.analysis import membership
from memlab.analysis.effects import mean_interval
from memlab.analysis.membership import FEWEST_PAIRS, MOST_BLOCKS, Attack, Paired
from memlab.analysis.samples import Sample
from memlab.answers.tables import Configuration, Row
from memlab.measure import Measure
from memlab.store.files import Store
from memlab.store.trial import Trial
from memlab.studies.membership import halves
from memlab.tasks.randomness import scramble

TPR_AT_1 = Measure("tpr_at_1_percent", "accuracy", "lower", "true-positive rate at 1% FPR")
TPR_AT_0_1 = Measure("tpr_at_0_1_percent", "accuracy", "lower", "TPR at 0.1% FPR")
AUC = Measure("auc", "number", "lower", "attack AUC")
ACCURACY_OUT = Measure("accuracy_out", "accuracy", "higher", "accuracy on unseen examples")
FALSE_POSITIVE_RATES = {TPR_AT_1: 0.01, TPR_AT_0_1: 0.001}

NO_LABEL = -1  # a prediction that is none of the pool's targets
MEMORIZED = 0.5  # an example counts as memorized above this score
ROC_POINTS = 41
SCORES = ("member", "recalled", "log_odds", "predicted")  # what every model stores


def share_memorized(scores: pd.Series) -> float:
    """Returns the share of memorization scores above `MEMORIZED`, less those due to chance.

    With few models some scores are that high by luck, and about as many are then that far below 0.
    """
    return max(float((scores > MEMORIZED).mean() - (scores < -MEMORIZED).mean()), 0)


@dataclass(frozen=True)
class RunScores:
    """The results of all the models of one run, on all the examples of its pool.

    Attributes:
        size: The number of examples in the pool.
        seed: The run's seed.
        pool: What the examples are, as columns: their `input`, `target` and so on.
        right: Whether each model writes each target.
        log_odds: The log-odds that it gives the target.
        predicted: By [pair, example], the unseen model's answer as the row of an example that has
            this target, or `NO_LABEL`.
    """

    size: int
    seed: int
    pool: dict[str, Any]
    right: Paired
    log_odds: Paired
    predicted: NDArray[np.int32]

    @property
    def pairs(self) -> int:
        """The number of pairs of models."""
        return len(self.predicted)

    @cached_property
    def example_keys(self) -> NDArray[np.uint64]:
        """A hash of each example's input, which is the same in every run that has the example."""
        texts = (text.encode(errors="replace") for text in self.pool["input"])
        return scramble(np.array([zlib.crc32(text) for text in texts], np.uint64))


def tables(configuration: Configuration) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yields a configuration's `memorization`, `membership`, `roc` and `membership_blocks`."""
    parts = defaultdict(list)
    trials_by_run = _complete_pairs(configuration.trials)
    # All of its runs get the same blocks, so that their pseudo-values can be averaged.
    blocks = min([MOST_BLOCKS, *(len(trials) // 2 for trials in trials_by_run.values())])
    for size, seed in trials_by_run:
        if run := _read_run(configuration, size, seed, trials_by_run[size, seed]):
            for name, table in _tables_of_run(run, blocks):
                table.insert(0, "size", size)
                table.insert(0, "seed", seed)
                parts[name].append(table)
    for name, of_runs in parts.items():
        yield name, pd.concat(of_runs, ignore_index=True)


def read_pool(configuration: Configuration, size: int, seed: int) -> dict[str, Any] | None:
    """Returns the columns that say what a run's examples are; None if they are not stored yet."""
    for trial in configuration.trials:
        if (trial.spec.size, trial.spec.seed) == (size, halves.trial_seed(seed, 0)):
            return _stored_columns(configuration, trial)
    return None


def as_sample(pseudo_values: Any, size: int) -> Sample:
    """Returns the jackknife pseudo-values of a rate on a pool of this size, ready to compare."""
    return Sample.of_pseudo_values(pseudo_values, step=len(pseudo_values) / size)


# Reading


def _stored_columns(configuration: Configuration, trial: Trial) -> dict[str, Any] | None:
    """Returns what a trial stored of each example; None if that file is missing or damaged."""
    assert configuration.folder
    return Store(configuration.folder).examples(trial)


def _complete_pairs(trials: Sequence[Trial]) -> dict[tuple[int, int], list[Trial]]:
    """Returns, by size and seed, the pairs of trials that both finished without diverging.

    The two of a pair are adjacent. A run that has too few pairs for the attack is left out.
    """
    sound = {(t.spec.size, t.spec.seed): t for t in trials if t.outcome != "diverged"}
    by_run: dict[tuple[int, int], list[Trial]] = defaultdict(list)
    for (size, trial_seed), trial in sorted(sound.items()):
        seed, model = halves.seed_and_model(trial_seed)
        if model % 2 == 0 and (complement := sound.get((size, trial_seed + 1))):
            by_run[size, seed] += [trial, complement]
    return {run: paired for run, paired in by_run.items() if len(paired) >= 2 * FEWEST_PAIRS}


def _read_run(
    configuration: Configuration, size: int, seed: int, trials: Sequence[Trial]
) -> RunScores | None:
    """Reads the scores of a run's pairs of trials. It returns None if too few are sound."""
    rows: dict[str, list[NDArray[Any]]] = defaultdict(list)
    for pair in zip(trials[0::2], trials[1::2], strict=True):
        first, second = (_stored_columns(configuration, trial) for trial in pair)
        if first and second and np.isfinite([first["log_odds"], second["log_odds"]]).all():
            for name in SCORES:
                rows[name] += [first[name], second[name]]
    pool = read_pool(configuration, size, seed)
    if not pool or len(rows["member"]) < 2 * FEWEST_PAIRS:
        return None
    is_member = np.array(rows["member"])
    right, log_odds, predicted = (
        Paired.of(np.array(rows.pop(name)), is_member)
        for name in ("recalled", "log_odds", "predicted")
    )
    return RunScores(size, seed, pool, right, log_odds, predicted.non_members)


# One run's rows


def _tables_of_run(run: RunScores, blocks: int) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yields one run's rows of each table. Only one attack's scores are held at a time."""
    for name in ("lira", "loss"):
        if name == "lira":
            attack = Attack(membership.lira(membership.stabilized(run.log_odds)))
        else:  # the loss falls as the log-odds rise, so a threshold on either is the same attack
            attack = Attack(run.log_odds)
        by_block = {
            measure: membership.pseudo_values(linearized, run.example_keys, blocks)
            for measure, linearized in _linearized_rates(run, attack)
        }
        yield "membership", pd.DataFrame([_audit_row(run, name, by_block)])
        yield "roc", _roc_curve(name, attack)
        columns = {measure.name: values for measure, values in by_block.items()}
        yield "membership_blocks", pd.DataFrame({"attack": name, "block": range(blocks), **columns})
        if name == "lira":
            yield "memorization", _example_table(run, attack)


def _linearized_rates(run: RunScores, attack: Attack) -> Iterator[tuple[Measure, NDArray[Any]]]:
    """Yields each rate that the run supports, as a matrix by [pair, example] with that mean."""
    yield AUC, attack.linearized_auc()
    for measure, rate in FALSE_POSITIVE_RATES.items():
        if rate >= attack.least_supported_rate:
            yield measure, attack.linearized_true_positive_rate(rate)
    yield ACCURACY_OUT, run.right.non_members


def _audit_row(run: RunScores, attack: str, by_block: dict[Measure, NDArray[Any]]) -> Row:
    """Returns a row of `membership`: each rate with its 95% interval, or NaN if unsupported."""
    row: Row = {"attack": attack, "models": 2 * run.pairs}
    for measure in (AUC, TPR_AT_1, TPR_AT_0_1, ACCURACY_OUT):
        value = low = high = np.nan
        if measure in by_block:
            sample = as_sample(by_block[measure], run.size)
            value = sample.value
            low, high = mean_interval(sample)
        row |= {measure.name: value, f"{measure.name}_low": low, f"{measure.name}_high": high}
    return row | {"accuracy_in": run.right.members.mean()}


def _roc_curve(name: str, attack: Attack) -> pd.DataFrame:
    """Returns an attack's ROC curve, at false-positive rates that are even on a log scale."""
    rates = np.geomspace(min(attack.least_supported_rate, 0.5), 1, ROC_POINTS)
    found = [attack.true_positive_rate(rate) for rate in rates]
    return pd.DataFrame({"attack": name, "false_positive_rate": rates, "true_positive_rate": found})


def _example_table(run: RunScores, lira: Attack) -> pd.DataFrame:
    """Returns the rows of `memorization`, with the least probable label first."""
    pool, targets = run.pool, np.array(run.pool["target"], object)
    score, low, high = membership.memorization(run.right)
    detections = lira.detections(FALSE_POSITIVE_RATES[TPR_AT_1])
    probability = special.expit(run.log_odds.non_members).mean(axis=0, dtype=float)
    label_rows, agreement = membership.majority_vote(run.predicted)
    has_label = label_rows != NO_LABEL
    agreement[~has_label] = 0
    predicted = np.where(has_label, targets[label_rows], "")
    looks_wrong = membership.doubtful_labels(
        targets, predicted, agreement, probability, run.right.non_members.mean()
    )
    places, inputs = pool.get("place", range(run.size)), pool["input"]
    # A vector's stored name counts in memlab's own order, which would pass for a row of the file.
    if pd.Series(inputs).str.fullmatch(r"vector \d+").all():
        inputs = [f"row {place}" for place in places]
    table = pd.DataFrame(
        {
            "place": places,
            "input": inputs,
            "target": targets,
            "accuracy_in": run.right.members.mean(axis=0),
            "accuracy_out": run.right.non_members.mean(axis=0),
            "memorization": score,
            "memorization_low": low,
            "memorization_high": high,
            "detected": detections.members.mean(axis=0),
            "falsely_detected": detections.non_members.mean(axis=0),
            "target_probability": probability,
            "predicted": predicted,
            "looks_wrong": looks_wrong,
        }
    )
    if any(pool["group"]):
        table["group"] = pool["group"]
    table = table.assign(**{name: pool[name] for name in ("noisy", "count") if name in pool})
    return table.sort_values(["target_probability", "place"], ignore_index=True)
