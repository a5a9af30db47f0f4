"""How often the membership study's 95% intervals cover, on simulated tables of scores.

    python -m experiments.membership_calibration [repeats]

Each table has a new pool and new models. The truth is the mean of the estimate over all the tables
of its kind. Beside memlab's two-way jackknife stands the textbook t-interval over the pairs of
models, which takes no account of the examples that they share.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

from memlab.analysis import membership
from memlab.analysis.effects import mean_interval, pair
from memlab.analysis.membership import MOST_BLOCKS, Attack, Paired
from memlab.studies.membership.scores import as_sample

SHAPES = (4, 24), (8, 200), (8, 1200), (32, 1200)  # pairs and examples


def draw_pool(rng, examples):
    """Each example's mean log-odds when unseen, its spread, and what training on it adds."""
    is_outlier = rng.random(examples) < 0.1
    unseen = np.where(is_outlier, rng.normal(-6, 3, examples), rng.normal(4, 2, examples))
    gain = np.where(is_outlier, 4 - unseen, rng.exponential(1, examples))
    return unseen, rng.lognormal(0.5, 0.3, examples), gain


def draw_log_odds(rng, pool, pairs, leakage):
    """A table of log-odds with heavy tails, in which some models are surer than others."""
    unseen, spread, gain = pool
    noise = spread * rng.standard_t(8, (2, pairs, len(unseen)))
    by_model = rng.normal(0, 0.3, (2, pairs, 1))
    in_first = rng.random((pairs, len(unseen))) < 0.5
    offsets = np.where(in_first, by_model, by_model[::-1])
    return Paired(unseen + leakage * gain + noise[0] + offsets[0], unseen + noise[1] + offsets[1])


def linearized_rates(log_odds):
    """LiRA's rates that the table supports, and the accuracy on unseen examples."""
    attack = Attack(membership.lira(log_odds))
    rates = {"AUC": attack.linearized_auc(), "accuracy": log_odds.non_members > 0}
    for rate in (0.01, 0.001):
        if rate >= attack.least_supported_rate:
            rates[f"TPR at {rate:.1%}"] = attack.linearized_true_positive_rate(rate)
    return rates


def jackknifed(linearized, keys):
    """A rate as the sample that the study hands to the comparisons."""
    blocks = min(len(linearized), MOST_BLOCKS)
    return as_sample(membership.pseudo_values(linearized, keys, blocks), len(keys))


def one_table(rng, pairs, examples, leakage):
    """Yields a row for each rate: its intervals, and its verdicts against two other recipes."""
    pool, keys = draw_pool(rng, examples), rng.integers(2**32, size=examples)
    rates, alike, weaker = (
        linearized_rates(draw_log_odds(rng, pool, pairs, share * leakage)) for share in (1, 1, 0.8)
    )
    for name, linearized in rates.items():
        sample, by_pair = jackknifed(linearized, keys), linearized.mean(axis=1)
        low, high = mean_interval(sample)
        row = {"rate": name, "value": sample.value, "low": low, "high": high}
        row["textbook_margin"] = stats.t.ppf(0.975, pairs - 1) * stats.sem(by_pair)
        for column, other in ("false_alarms", alike[name]), ("power", weaker[name]):
            row[column] = pair(sample, jackknifed(other, keys)).is_different
            differences = by_pair - other.mean(axis=1)
            margin = stats.t.ppf(0.975, pairs - 1) * stats.sem(differences)
            row[f"textbook_{column}"] = abs(differences.mean()) > margin
        yield row


def calibrate(repeats):
    """A row for each shape of table, with and without leakage, and each rate."""
    rng, summaries = np.random.default_rng(2), []
    for pairs, examples in SHAPES:
        for leakage in (0, 1):
            tables = (one_table(rng, pairs, examples, leakage) for _ in range(repeats))
            rows = pd.DataFrame(row for table in tables for row in table)
            for name, runs in rows.groupby("rate"):
                truth = runs["value"].mean()
                summary = {"models": 2 * pairs, "examples": examples, "leakage": leakage}
                summary |= {"rate": name, "truth": truth}
                summary["covers"] = ((runs["low"] <= truth) & (truth <= runs["high"])).mean()
                errors = (runs["value"] - truth).abs()
                summary["textbook_covers"] = (errors <= runs["textbook_margin"]).mean()
                least_width = 2 * 1.96 * runs["value"].std()
                summary["width_over_least"] = (runs["high"] - runs["low"]).mean() / least_width
                summaries.append(summary | dict(runs.filter(regex="alarms|power").mean()))
    return pd.DataFrame(summaries)


if __name__ == "__main__":
    table = calibrate(int(sys.argv[1]) if sys.argv[1:] else 800)
    print(table.round(3).to_string(index=False))
