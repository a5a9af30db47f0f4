"""The membership statistics, against independent implementations and tables of known truth."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy import special, stats

from memlab.analysis import membership
from memlab.analysis.effects import mean_interval, pair
from memlab.analysis.membership import Attack, Paired
from memlab.analysis.samples import Sample


def simulated(rng, pairs, examples, gain, difficulty=None):
    """Normal scores: each example has a difficulty, each model an offset, and members gain."""
    if difficulty is None:
        difficulty = rng.normal(0, 2, examples)
    noise = rng.normal(0, 1, (2, pairs, examples)) + rng.normal(0, 0.2, (2, pairs, 1))
    return Paired(difficulty + gain + noise[0], difficulty + noise[1])


def as_sample(linearized):
    pairs, examples = linearized.shape
    values = membership.pseudo_values(linearized, np.arange(examples), pairs)
    return Sample.of_pseudo_values(values, pairs / examples)


def test_lira_matches_a_plain_implementation_that_attacks_one_model_at_a_time():
    rng = np.random.default_rng(0)
    models, examples = 12, 30
    in_first = rng.random((models // 2, examples)) < 0.5
    is_member = np.stack([in_first, ~in_first], 1).reshape(models, examples)
    log_odds = rng.normal(2 * is_member, rng.lognormal(size=examples))
    expected = np.zeros((models, examples))
    for model in range(models):
        shadows = [other for other in range(models) if other // 2 != model // 2]
        for side, sign in (True, 1), (False, -1):
            samples = [
                log_odds[shadows, example][is_member[shadows, example] == side]
                for example in range(examples)
            ]
            variances = np.var(samples, axis=1, ddof=1)
            own, prior = len(samples[0]) - 1, membership.PRIOR_PAIRS
            shrunk = (own * variances + prior * variances.mean()) / (own + prior)
            fitted = stats.norm(np.mean(samples, axis=1), np.sqrt(shrunk))
            expected[model] += sign * fitted.logpdf(log_odds[model])
    scores = membership.lira(Paired.of(log_odds, is_member))
    np.testing.assert_allclose(scores, Paired.of(expected, is_member), atol=1e-9)


def test_halves_that_are_not_complementary_are_refused():
    with pytest.raises(ValueError, match="exactly one model"):
        Paired.of(np.zeros((2, 3)), np.array([[True, False, True], [False, False, False]]))


@pytest.mark.parametrize("decimals", [8, 0], ids=["distinct", "tied"])
def test_the_rates_match_scikit_learns(decimals):
    from sklearn.metrics import roc_auc_score, roc_curve

    scores = Paired(*np.round(simulated(np.random.default_rng(1), 8, 1500, 3), decimals))
    truth, flat = np.repeat([1, 0], scores.members.size), np.ravel(scores)
    false_positives, true_positives, _ = roc_curve(truth, flat, drop_intermediate=False)
    attack = Attack(scores)
    assert attack.linearized_auc().mean() == pytest.approx(roc_auc_score(truth, flat))
    for rate in (0.001, 0.01, 1):
        expected = true_positives[false_positives <= rate].max()
        assert attack.true_positive_rate(rate) == pytest.approx(expected)
        assert attack.detections(rate).non_members.mean() <= rate
    linearized = attack.linearized_true_positive_rate(0.01)
    assert linearized.mean() == pytest.approx(attack.true_positive_rate(0.01))


@pytest.mark.parametrize("pairs", [4, 16])
def test_scores_that_ignore_membership_are_attacked_at_chance(pairs):
    """With the attacked model or its complement among the shadows, this would be far above it."""
    attack = Attack(membership.lira(simulated(np.random.default_rng(2), pairs, 4000, gain=0)))
    assert attack.linearized_auc().mean() == pytest.approx(0.5, abs=0.02)
    assert attack.true_positive_rate(0.01) == pytest.approx(0.01, abs=0.004)


def test_lira_sees_through_difficulty_that_blinds_the_loss_attack():
    log_odds = simulated(np.random.default_rng(3), 32, 1000, gain=2)
    best_possible = stats.norm.sf(stats.norm.isf(0.01) - 2 / np.hypot(1, 0.2))
    found = Attack(membership.lira(log_odds)).true_positive_rate(0.01)
    assert best_possible - 0.08 < found < best_possible + 0.03
    assert Attack(log_odds).true_positive_rate(0.01) < 0.1


def test_stabilizing_helps_against_overconfident_models_and_costs_little_otherwise():
    rng = np.random.default_rng(8)
    is_easy = np.arange(2000) >= 100
    sureness = np.where(is_easy, rng.lognormal(4, 0.7, 2000), 0)
    noise = rng.normal(size=(2, 8, 2000)) + sureness * rng.lognormal(0, 0.3, (2, 8, 2000))
    overconfident = Paired(noise[0] + 6 * ~is_easy, noise[1])

    def found(log_odds):
        return Attack(membership.lira(log_odds)).true_positive_rate(0.01)

    assert found(membership.stabilized(overconfident)) > 0.045 > 2 * found(overconfident)
    normal = simulated(rng, 8, 2000, gain=2)
    assert found(membership.stabilized(normal)) > 0.9 * found(normal)


def test_models_that_all_agree_give_an_attack_nothing():
    attack = Attack(membership.lira(Paired(np.ones((4, 200)), np.ones((4, 200)))))
    assert attack.linearized_auc().mean() == 0.5 and attack.true_positive_rate(0.01) == 0


def test_the_intervals_of_an_attack_cover_and_are_narrow():
    rng, gain, spread = np.random.default_rng(4), 3, np.sqrt(2**2 + 1 + 0.2**2)
    truths = stats.norm.cdf([gain / spread / np.sqrt(2), gain / spread - stats.norm.isf(0.05)])
    rows = []
    for _ in range(200):
        attack = Attack(simulated(rng, 8, 200, gain))
        rates = attack.linearized_auc(), attack.linearized_true_positive_rate(0.05)
        rows.append([(sample.value, *mean_interval(sample)) for sample in map(as_sample, rates)])
    value, low, high = np.moveaxis(rows, 2, 0)
    assert (((low <= truths) & (truths <= high)).mean(axis=0) >= 0.91).all()
    assert ((high - low).mean(axis=0) < 1.45 * 2 * 1.96 * value.std(axis=0)).all()


@pytest.mark.parametrize(("other_gain", "least", "most"), [(2, 0, 0.09), (1.3, 0.85, 1)])
def test_two_runs_on_one_pool_differ_only_if_their_leakage_does(other_gain, least, most):
    rng, verdicts = np.random.default_rng(5), []
    for _ in range(100):
        difficulty = rng.normal(0, 2, 150)
        runs = (simulated(rng, 8, 150, gain, difficulty) for gain in (2, other_gain))
        verdicts.append(pair(*(as_sample(Attack(r).linearized_auc()) for r in runs)).is_different)
    assert least <= np.mean(verdicts) <= most


def test_memorization_intervals_are_newcombes_and_cover():
    from statsmodels.stats.proportion import confint_proportions_2indep

    rng, pairs = np.random.default_rng(6), 32
    chances = rng.beta(0.5, 0.5, (2, 1, 5000))
    right = Paired(*(rng.random((2, pairs, 5000)) < chances))
    score, low, high = membership.memorization(right)
    counts = np.sum(right, axis=1)
    expected = confint_proportions_2indep(counts[0], pairs, counts[1], pairs, method="newcomb")
    np.testing.assert_allclose([low, high], expected, atol=1e-12)
    np.testing.assert_allclose(score, (counts[0] - counts[1]) / pairs)
    truth = chances[0, 0] - chances[1, 0]
    assert 0.94 < ((low <= truth) & (truth <= high)).mean() < 0.98


def test_a_targets_log_odds_keep_their_precision_near_certainty():
    tokens = np.array([[0.3, -2, 1], [60, 70, 50], [-90, 40, -5], [45, -1, -1]])
    scored = np.array([[True] * 3] * 3 + [[True, False, False]])
    expected = []
    for row, flags in zip(tokens, scored, strict=True):
        with localcontext(prec=80):
            p = np.prod([1 / (1 + Decimal(-odds).exp()) for odds in row[flags]])
            expected.append(float((p / (1 - p)).ln()))
    np.testing.assert_allclose(membership.target_log_odds(tokens, scored), expected)


def test_the_majority_vote_is_the_mode():
    votes = np.random.default_rng(7).integers(-1, 4, (9, 300))
    winners, agreement = membership.majority_vote(votes)
    mode = stats.mode(votes)
    assert (winners == mode.mode).all() and (agreement == mode.count / 9).all()


@pytest.mark.parametrize(
    ("signal", "wrong"),
    [(6, 100), (1.5, 0)],
    ids=["noisy labels", "weak models"],
)
def test_labels_look_wrong_only_to_models_that_know_better(signal, wrong):
    rng = np.random.default_rng(9)
    truth = np.arange(1000) % 5
    labels = np.where(np.arange(1000) < wrong, (truth + 1) % 5, truth)
    evidence = signal * np.eye(5)[truth] + rng.normal(size=(1000, 5))
    logits = 3 * (evidence + rng.normal(0, 0.7, (16, 1000, 5)))
    probability = special.softmax(logits, 2)[:, np.arange(1000), labels].mean(0)
    accuracy = (logits.argmax(2) == labels).mean()
    votes = membership.majority_vote(logits.argmax(2))
    flags = membership.doubtful_labels(labels, *votes, probability, accuracy)
    assert accuracy > 0.5 and not flags[wrong:].any() and flags.sum() >= 0.97 * wrong
