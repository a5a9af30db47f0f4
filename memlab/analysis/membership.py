"""Memorization scores and membership inference, from pairs of models on complementary halves.

A pool of examples is split in two at random, several times, and a model is trained on each half. So
each pair of models has exactly one that was trained on a given example, and one that never saw it.
Results come as two matrices by [pair, example]: `members` holds those of the model that had the
example, and `non_members` those of the one that did not.

The memorization score is that of Feldman and Zhang (arXiv 2008.03703). The attack is the likelihood
ratio attack, LiRA, of Carlini et al. (arXiv 2112.03570).

An attack's rate is uncertain for two reasons: the examples are a sample, and so are the models.
Every model is scored on the same examples, so the scores are not independent. Each rate is
therefore returned in linearized form, as a matrix whose mean is the rate and whose entries show
how much each pair and example moves it. `pseudo_values` turns that into a jackknife.
"""

import math
from collections import Counter
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from memlab.analysis.survival import Flags, Floats

Integers = NDArray[np.integer[Any]]

DOUBTFUL = 0.1  # a label may look wrong if unseen models give it less than this probability
SELDOM = 0.1  # models whose vote differs from fewer of the labels are strong enough to doubt one
FEWEST_PAIRS = 4  # LiRA fits two normal distributions to the other pairs, and needs three of them
MOST_BLOCKS = 32  # of the jackknife; more would hardly narrow an interval
PRIOR_PAIRS = 4  # the variance that all examples have in common counts as much as so many pairs
LINEAR_RANGE = 5  # log-odds beyond this are drawn in before the attack
LEAST_VARIANCE = 1e-12  # for models that all give the same score
FEWEST_FALSE_POSITIVES = 10  # from which an attack's threshold may be set
SLOPE_SPAN = 2  # the ROC curve's slope is measured from this factor below a rate to as far above
Z_95 = float(special.ndtri(0.975))


class Paired(NamedTuple):
    """A result for each example from each pair of models, as two matrices by [pair, example]."""

    members: NDArray[Any]  # from the model that was trained on the example
    non_members: NDArray[Any]  # from the model that never saw it

    @classmethod
    def of(cls, results: NDArray[Any], is_member: Flags) -> "Paired":
        """Sorts results by membership. Both are by [model, example], with pairs in adjacent rows.

        Raises:
            ValueError: If the two models of a pair do not have complementary halves.
        """
        in_first = is_member[0::2]
        if len(is_member) % 2 or (in_first == is_member[1::2]).any():
            raise ValueError("each example must be a member of exactly one model in each pair")
        first, second = results[0::2], results[1::2]
        return cls(np.where(in_first, first, second), np.where(in_first, second, first))


# Each example


def target_log_odds(token_log_odds: Floats, scored: Flags) -> Floats:
    """Returns log p - log(1 - p), where p is the probability of an example's whole target.

    It never forms 1 - p, so it keeps its precision for a model that is all but certain.

    Args:
        token_log_odds: The same quantity for each token given the true ones before it, by
            [example, token].
        scored: False for the tokens that are only padding.
    """
    right = np.where(scored, special.log_expit(token_log_odds), 0)
    wrong = np.where(scored, special.log_expit(-token_log_odds), -np.inf)
    # A target is missed if some token is the first to be wrong, and those events are disjoint.
    right_before = right.cumsum(axis=1) - right
    with np.errstate(invalid="ignore"):  # a model that has diverged gets NaN
        return right.sum(axis=1) - np.logaddexp.reduce(right_before + wrong, axis=1)


def memorization(right: Paired) -> tuple[Floats, Floats, Floats]:
    """Returns each example's memorization score, and the two limits of its 95% interval.

    The score is the example's accuracy in the models that had it, less that in the others. Near 1,
    models get it right only if they were trained on it. Near 0, training on it makes no difference.
    The interval is Newcombe's hybrid score interval for a difference of two proportions.

    Args:
        right: Whether each model got each example right.
    """
    pairs = len(right.members)
    accuracy_in, accuracy_out = right.members.mean(axis=0), right.non_members.mean(axis=0)
    in_low, in_high = _wilson_interval(accuracy_in, pairs)
    out_low, out_high = _wilson_interval(accuracy_out, pairs)
    score = accuracy_in - accuracy_out
    low = score - np.hypot(accuracy_in - in_low, out_high - accuracy_out)
    high = score + np.hypot(in_high - accuracy_in, accuracy_out - out_low)
    return score, low.clip(-1, 1), high.clip(-1, 1)


def _wilson_interval(proportion: Floats, trials: int) -> tuple[Floats, Floats]:
    """Returns the limits of Wilson's 95% score interval for proportions of so many trials."""
    weight = Z_95**2 / trials
    centre = (proportion + weight / 2) / (1 + weight)
    margin = np.sqrt(weight * proportion * (1 - proportion) + weight**2 / 4) / (1 + weight)
    return centre - margin, centre + margin


def majority_vote(votes: Integers) -> tuple[Integers, Floats]:
    """Returns the commonest entry in each column of a matrix, and its share of that column."""
    ordered = np.sort(votes, axis=0)
    winners = ordered[0].copy()
    streak, longest = np.ones(len(winners), int), np.ones(len(winners), int)
    for previous, row in pairwise(ordered):
        streak = np.where(row == previous, streak + 1, 1)
        winners = np.where(streak > longest, row, winners)
        longest = np.maximum(streak, longest)
    return winners, longest / len(votes)


def doubtful_labels(
    labels: NDArray[Any],
    votes: NDArray[Any],
    agreement: Floats,
    probability: Floats,
    accuracy: float,
) -> Flags:
    """Flags the labels that look wrong to the models that never saw them.

    Those are labels that the models find improbable, while most of them agree on another. Models
    that are merely weak make such mistakes too. So no label is flagged unless the models
    generalize, and their vote either seldom differs from the label, or mostly in these clear cases.

    Args:
        labels: Each example's label.
        votes: The label that the models most often give it.
        agreement: The share of the models that give that one.
        probability: Their mean probability of the example's own label.
        accuracy: Their mean accuracy on examples that they never saw.
    """
    is_outvoted = votes != labels
    is_clear = is_outvoted & (agreement > 0.5) & (probability < DOUBTFUL)
    constant_accuracy = max(Counter(labels.tolist()).values()) / len(labels)
    generalizes = accuracy > max(0.5, constant_accuracy)
    is_trusted = is_outvoted.mean() < SELDOM or is_clear.sum() > is_outvoted.sum() / 2
    if generalizes and is_trusted:
        return is_clear
    return np.zeros(len(labels), bool)


# The attack


def stabilized(log_odds: Paired) -> Paired:
    """Returns log-odds on a scale on which they are nearer to normal, for `lira` to attack.

    An overconfident model gives easy examples log-odds in the hundreds, with a spread that grows
    with their size. Their outliers would use up an attack's false positives. The inverse hyperbolic
    sine draws those in, and leaves log-odds within `LINEAR_RANGE` of 0 much as they are.
    """
    return Paired(*(LINEAR_RANGE * np.arcsinh(side / LINEAR_RANGE) for side in log_odds))


def lira(log_odds: Paired) -> Paired:
    """Attacks each model with LiRA, using the other pairs as its shadow models.

    For each example, one normal distribution is fitted to the log-odds of the shadow models that
    had it, and another to those that did not. The attacked model and its complement are left out
    of both, since either would give the answer away.

    Args:
        log_odds: Each model's `target_log_odds`, preferably `stabilized`.

    Returns:
        The log of the ratio of the two densities. Above 0, the example looks like a member.
    """
    if len(log_odds.members) < FEWEST_PAIRS:
        raise ValueError(f"LiRA needs at least {FEWEST_PAIRS} pairs of models")
    with_example, without_example = _Shadows(log_odds.members), _Shadows(log_odds.non_members)
    scores = Paired(np.empty(log_odds.members.shape), np.empty(log_odds.members.shape))
    for pair in range(len(log_odds.members)):
        attacked = np.stack([log_odds.members[pair], log_odds.non_members[pair]])
        ratio = with_example.log_density(attacked, pair)
        ratio -= without_example.log_density(attacked, pair)
        scores.members[pair], scores.non_members[pair] = ratio
    return scores


class _Shadows:
    """Fits a normal distribution to each column of a [pair, example] matrix, less any one row."""

    def __init__(self, log_odds: NDArray[Any]) -> None:
        self.log_odds = log_odds
        self.mean = log_odds.mean(axis=0, dtype=float)
        self.sum_of_squares = ((log_odds - self.mean) ** 2).sum(axis=0)

    def log_density(self, values: NDArray[Any], left_out: int) -> Floats:
        """Returns the log density of `values`, up to a constant, under the fit without one pair.

        Few models give a noisy variance, so each example's is shrunk toward the mean of them all.
        """
        others = len(self.log_odds) - 1
        deviation = self.log_odds[left_out] - self.mean
        mean = self.mean - deviation / others
        sum_of_squares = self.sum_of_squares - deviation**2 * (others + 1) / others
        common_variance = sum_of_squares.mean() / (others - 1)
        variance = (sum_of_squares + PRIOR_PAIRS * common_variance) / (others - 1 + PRIOR_PAIRS)
        variance = np.maximum(variance, LEAST_VARIANCE)
        return -(np.log(variance) + (values - mean) ** 2 / variance) / 2


class Attack:
    """Measures how well some scores tell members from non-members. Higher must mean "member"."""

    def __init__(self, scores: Paired) -> None:
        self.scores = scores
        self._members = np.sort(scores.members, axis=None)
        self._non_members = np.sort(scores.non_members, axis=None)

    @property
    def least_supported_rate(self) -> float:
        """The lowest false-positive rate that can be measured.

        It has to amount to ten false positives in all, and to one example for each model.
        """
        examples = self.scores.members.shape[1]
        return max(FEWEST_FALSE_POSITIVES / self._non_members.size, 1 / examples)

    def threshold(self, false_positive_rate: float) -> float:
        """Returns the lowest score that at most this share of the non-members' scores exceed."""
        allowed = math.floor(false_positive_rate * self._non_members.size + 1e-9)
        if allowed >= self._non_members.size:
            return -math.inf
        return float(self._non_members[-1 - allowed])

    def true_positive_rate(self, false_positive_rate: float) -> float:
        """Returns the share of the members' scores that exceed the `threshold` for that rate."""
        threshold = self._members.dtype.type(self.threshold(false_positive_rate))
        return 1 - int(np.searchsorted(self._members, threshold, "right")) / self._members.size

    def detections(self, false_positive_rate: float) -> Paired:
        """Returns where the attack says "member", if it may have that false-positive rate."""
        threshold = self.threshold(false_positive_rate)
        return Paired(self.scores.members > threshold, self.scores.non_members > threshold)

    def linearized_true_positive_rate(self, false_positive_rate: float) -> Floats:
        """Returns a matrix by [pair, example] whose mean is `true_positive_rate`.

        A false positive counts too: it raises the threshold, and so costs as many true positives
        as the slope of the ROC curve says.
        """
        below, above = false_positive_rate / SLOPE_SPAN, false_positive_rate * SLOPE_SPAN
        slope = (self.true_positive_rate(above) - self.true_positive_rate(below)) / (above - below)
        true_positives, false_positives = self.detections(false_positive_rate)
        return true_positives - slope * (false_positives - false_positives.mean())

    def linearized_auc(self) -> Floats:
        """Returns a matrix by [pair, example] whose mean is the area under the ROC curve.

        That is the chance that a member scores above a non-member, where a tie counts half.
        Guessing gives 0.5. The entries are the placement values of DeLong et al. (1988).
        """
        members_ahead = _share_below(self._non_members, self.scores.members)
        non_members_ahead = _share_below(self._members, self.scores.non_members)
        return members_ahead - (non_members_ahead - non_members_ahead.mean())


def _share_below(ordered: NDArray[Any], values: NDArray[Any]) -> Floats:
    """Returns the share of a sorted array that is below each of `values`; a tie counts half."""
    order = np.argsort(values, axis=None)  # searching in order is many times faster
    queries = values.ravel()[order]
    ranks = np.empty(values.size)
    ranks[order] = ordered.searchsorted(queries, "left") + ordered.searchsorted(queries, "right")
    return ranks.reshape(values.shape) / (2 * ordered.size)


# Confidence intervals


def pseudo_values(linearized: NDArray[Any], example_keys: Integers, blocks: int) -> Floats:
    """Returns the pseudo-values of a two-way jackknife, over both the examples and the models.

    Each block leaves out one group of examples and one group of pairs. The pseudo-values' mean is
    the estimate, and Student's interval for that mean is its confidence interval. Two runs with the
    same examples and halves can be compared by a paired t-test on their pseudo-values.

    Args:
        linearized: A matrix by [pair, example] whose mean is the estimate.
        example_keys: A hash of each example. It puts an example in the same block in every run.
        blocks: How many pseudo-values to return. There must be at least as many pairs.
    """
    pairs, examples = linearized.shape
    estimate = linearized.mean(dtype=float)
    example_effects = linearized.mean(axis=0, dtype=float) - estimate
    pair_effects = linearized.mean(axis=1, dtype=float) - estimate
    # The noise of single entries shows in both sets of effects. To count it once, as two-way
    # clustered errors do (Cameron, Gelbach and Miller 2011), it is taken out of the pairs'.
    residual = linearized.var(dtype=float) - example_effects.var() - pair_effects.var()
    noise = max(residual, 0) / (examples - 1)
    if pair_effects.var() > noise:
        pair_effects *= math.sqrt(1 - noise / pair_effects.var())
    else:
        pair_effects[:] = 0
    example_blocks = (example_keys % blocks).astype(np.intp)
    of_examples = np.bincount(example_blocks, example_effects, blocks) / examples
    of_pairs = np.bincount(np.arange(pairs) % blocks, pair_effects, blocks) / pairs
    return estimate + blocks * (of_examples + of_pairs)
