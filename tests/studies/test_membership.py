"""The membership study, on real trainings whose answers are known."""

import re

import numpy as np
import pandas as pd
import pytest
import torch

from memlab.analysis.effects import pair
from memlab.analysis.samples import Sample
from memlab.errors import SettingError
from memlab.report.logger_base import figures_to_log
from memlab.report.reading import read_results
from memlab.store.files import Store
from memlab.studies.membership import MembershipStudy, halves
from memlab.studies.membership.recorder import predicted, thumbnails
from memlab.studies.membership.scores import NO_LABEL, share_memorized
from memlab.sweep.compose import compose
from memlab.tasks.base import Vectors
from memlab.training.data import inputs_and_targets
from tests.support import count_updates, job_for, next_command, train

MAPPING = "task.length=3 task.vocabulary=5"
TINY = f"study=membership {MAPPING} model.hidden_size=16 size=21"
QUICK = f"{TINY} study.models=8 protocol.max_updates=20"
CLASSES, SIDE, CLUSTERED, COPIES = 3, 4, 179, 20
UNIQUE = CLUSTERED + COPIES  # the row of the planted example


def run(overrides, out):
    train(overrides, out)
    return read_results(Store(out))


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Three clusters of images, twenty near-copies of one odd image, and one that is unique.

    The odd ones lie beyond the first cluster, and have the second's label.
    """
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 1.5, (CLASSES, SIDE, SIDE))
    labels = np.r_[np.arange(CLUSTERED) % CLASSES, np.ones(COPIES + 1, int)]
    x = centres[labels] + rng.normal(size=(len(labels), SIDE, SIDE))
    x[CLUSTERED:UNIQUE] = centres[0] + rng.normal(size=(SIDE, SIDE)) + 1e-3 * x[CLUSTERED:UNIQUE]
    x[UNIQUE] = centres[2] + rng.normal(size=(SIDE, SIDE))
    path = tmp_path_factory.mktemp("data") / "images.npz"
    np.savez(path, x=x, y=labels)
    return f"study=membership task=file task.path={path} model.hidden_size=48 study.models=16"


@pytest.fixture(scope="module")
def noisy(images, tmp_path_factory):
    """Long and short training on those images, with a tenth of the labels made wrong."""
    out = tmp_path_factory.mktemp("noisy")
    long = run(f"{images} task.noise=0.1 protocol.max_updates=600 save_weights=true", out)
    return long, run(f"{images} task.noise=0.1 protocol.max_updates=600 protocol.lr=3e-4", out)


def test_a_unique_example_is_memorized_and_one_with_many_copies_is_not(images, tmp_path):
    results = run(f"{images} protocol.max_updates=600", tmp_path)
    examples = results.memorization.set_index("place").sort_index()
    assert list(examples.index) == list(range(UNIQUE + 1))
    assert list(examples["input"]) == [f"row {place}" for place in examples.index]
    unique, copies = examples.loc[UNIQUE], examples.loc[CLUSTERED : UNIQUE - 1]
    assert unique["memorization"] >= 0.85 and unique["memorization_low"] > 0.4
    assert unique["detected"] >= 0.85 and unique["predicted"] == "2" and unique["looks_wrong"]
    assert (copies["memorization"] == 0).all() and not copies["looks_wrong"].any()
    assert examples["looks_wrong"].sum() <= 3


def test_models_that_learned_nothing_are_attacked_at_chance(images, tmp_path):
    results = run(f"{images} protocol.max_updates=1 protocol.lr=0", tmp_path)
    for attack in results.membership.itertuples():
        assert attack.auc_low < 0.5 < attack.auc_high < 0.6
        assert attack.tpr_at_1_percent_low <= 0.01 <= attack.tpr_at_1_percent_high < 0.04
    assert results.membership["tpr_at_0_1_percent"].isna().all()  # 200 examples cannot show it
    summary = results.summary()
    assert len(summary.findings) == 2 and "a stronger attack may do better" in summary.findings[1]
    assert "own training examples" in summary.warnings[-1]


def test_the_answer_counts_what_is_memorized_and_what_looks_wrong(noisy):
    results, _ = noisy
    examples, lira = results.memorization, results.membership.set_index("attack").loc["lira"]
    memorized, attack, wrong = results.summary().findings
    count = (examples["memorization"] > 0.5).sum() - (examples["memorization"] < -0.5).sum()
    assert memorized.startswith(f"{count} of the 200 examples are memorized")
    stated = re.search(r"finds ([\d.]+)% of training examples at 1% false", attack)[1]
    assert float(stated) == pytest.approx(100 * lira.tpr_at_1_percent, abs=0.5)
    assert 0.01 < lira.tpr_at_1_percent_low < 0.1 < lira.tpr_at_1_percent_high  # the noisy tenth
    assert attack.endswith("guessing finds 1%.")
    assert examples["detected"].mean() == pytest.approx(lira.tpr_at_1_percent)
    assert examples["falsely_detected"].mean() <= 0.01
    assert wrong.startswith(f"About {examples['looks_wrong'].sum()} labels look wrong")
    assert examples["noisy"].sum() == 20 and examples["noisy"][:20].mean() >= 0.85
    assert (examples["looks_wrong"] != examples["noisy"]).sum() <= 6


def unseen_probabilities(results):
    """Runs every saved model in plain PyTorch; returns the pool, and its mean unseen softmax."""
    (configuration,) = results.configurations.values()
    settings = configuration.manifest.settings
    job = job_for(f"study=membership task=file task.path={settings['task.path']} task.noise=0.1")
    pool = job.task.training_set(0, 200)
    inputs, targets = inputs_and_targets(job, torch.tensor(np.c_[pool.inputs, pool.targets]).long())
    total = np.zeros((200, CLASSES))
    for trial in configuration.trials:
        logits = results.model(trial.spec.name)(inputs, targets, None)[:, 0].detach()
        total += logits.softmax(1).numpy() * ~halves.members(trial.spec.seed, 200)[:, None]
    return pool, total / 8


def test_the_stored_scores_are_those_of_the_models(noisy):
    pool, probabilities = unseen_probabilities(noisy[0])
    examples = noisy[0].memorization.set_index("place").loc[pool.places]
    expected = probabilities[np.arange(200), pool.targets[:, 0]]
    np.testing.assert_allclose(examples["target_probability"], expected, rtol=1e-3)
    is_clear = probabilities.max(1) > 0.8
    assert (examples["predicted"].astype(int) == probabilities.argmax(1))[is_clear].all()


@pytest.mark.slow
def test_wrong_labels_are_ranked_as_cleanlab_ranks_them(noisy):
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores
    from scipy.stats import spearmanr

    pool, probabilities = unseen_probabilities(noisy[0])
    examples = noisy[0].memorization.set_index("place").loc[pool.places]
    labels = pool.targets[:, 0].astype(int)
    quality = get_label_quality_scores(labels, probabilities)
    assert spearmanr(quality, examples["target_probability"]).statistic > 0.999
    issues = find_label_issues(labels, probabilities, n_jobs=1)
    assert (issues != examples["looks_wrong"]).sum() <= 5
    mistakes = (examples["looks_wrong"] != examples["noisy"]).sum()
    assert mistakes <= (issues != examples["noisy"]).sum() + 2


def test_one_run_of_each_setting_decides_leakage_and_accuracy(noisy):
    _, sweep = noisy
    effects = sweep.effects.query("question").set_index("measure")
    assert set(effects.index) == {"tpr_at_1_percent", "accuracy_out"}
    leakage = effects.loc["tpr_at_1_percent"]
    is_against_low_lr = float(leakage["baseline"]) == 3e-4
    assert leakage["verdict"] == ("higher" if is_against_low_lr else "lower")
    findings = sweep.summary().findings
    assert len(findings) == 3 and "lower bound" in findings[2]


def test_chance_is_not_counted_as_memorization():
    recalled = np.random.default_rng(0).random((2, 4, 20_000)) < 0.5  # eight models that guess
    scores = pd.Series(recalled[0].mean(0) - recalled[1].mean(0))
    assert (scores > 0.5).mean() > 0.03 and share_memorized(scores) < 0.004
    assert share_memorized(scores.mask(scores.index < 2000, 1)) == pytest.approx(0.1, abs=0.004)


def test_small_rates_that_may_differ_twofold_are_not_called_the_same():
    noise = np.random.default_rng(0).normal(0, 0.02, (2, 32))
    for level, verdict in (0.012, "undecided"), (0.8, "same"):
        first, second = (Sample.of_pseudo_values(level + n - n.mean(), 1e-3) for n in noise)
        assert pair(first, second).verdict == verdict


def test_no_logger_gets_a_picture_of_an_example(tmp_path):
    (tmp_path / "figures").mkdir()
    for name in "roc", "most_memorized", "doubtful_labels", "membership_most_memorized":
        (tmp_path / "figures" / f"{name}.png").touch()
    assert [path.stem for path in figures_to_log(tmp_path)] == ["roc"]


@pytest.mark.slow
def test_the_figures_and_panels(noisy):
    _, sweep = noisy
    figures = list(sweep.figures())
    assert figures[:4] == ["leakage_against_accuracy", "roc", "most_memorized", "doubtful_labels"]
    for configuration in sweep.configurations.values():
        logged = MembershipStudy.tracked(configuration)
        assert all({panel.x, *panel.y} <= set(logged) for panel in sweep.panels())


@pytest.mark.slow
def test_an_undecided_comparison_asks_for_more_models(tmp_path):
    sweep = compose([*QUICK.split(), "protocol.beta2=0.99,0.98", "logger=none", f"out={tmp_path}"])
    for job, beta2 in zip(sweep.jobs, (0.99, 0.98), strict=True):
        job.record(sweep.command)
        train(f"{QUICK} protocol.beta2={beta2}", tmp_path)
    results = read_results(Store(tmp_path))
    assert set(results.effects.query("question")["measure"]) == {"auc", "accuracy_out"}
    assert "study.models=16" in next_command(results)


def test_more_models_reuse_those_that_are_trained(tmp_path, monkeypatch):
    train(QUICK, tmp_path / "grown")
    updates = count_updates(monkeypatch)
    more = QUICK.replace("models=8", "models=10")
    grown = run(more, tmp_path / "grown")
    assert sum(updates) == 2 * 20 and list(grown.membership["models"]) == [10, 10]
    fresh = run(f"{more} stack_width=3", tmp_path / "fresh")
    assert grown.memorization.equals(fresh.memorization)
    assert not (tmp_path / "grown" / "weights").exists()
    assert ["input" in grown.examples(name) for name in grown.trials["trial"]].count(True) == 1


def test_each_pair_of_models_shares_out_one_pool_with_the_same_wrong_labels():
    job = job_for(f"{QUICK.replace(MAPPING, 'task=modular')} task.noise=0.3 task.zipf=1 seed=3")

    def rows(examples):
        return {*map(tuple, np.c_[examples.inputs, examples.targets, examples.counts])}

    specs = [job.any_spec(21, run.seed) for run in job.runs(job.find)]
    sets = [rows(job.study.training_data(job.task, job.protocol, spec).examples) for spec in specs]
    for first, second in zip(sets[0::2], sets[1::2], strict=True):
        assert first | second == rows(job.task.training_set(3, 21)) and not first & second
    assert len(set(map(frozenset, sets))) == 8


def test_epochs_are_of_a_models_own_half_and_stop_at_ends_training(tmp_path):
    settings = f"{TINY} study.models=8 protocol.max_epochs=300 protocol.eval_every=5"
    trials = train(f"{settings} study.stop_at=1", tmp_path)
    assert {(trial.outcome, trial.budget) for trial in trials} == {("learned", 300)}
    assert all(trial.last("epochs") == trial.last("updates") < 300 for trial in trials)
    results = read_results(Store(tmp_path))
    assert results.summary().findings[0].startswith("21 of the 21 examples are memorized")
    assert "has an AUC of" in results.summary().findings[1]


@pytest.mark.slow
def test_seeds_that_share_their_examples_are_not_taken_for_new_examples(images, tmp_path):
    results = run(f"{images} study.models=8 protocol.max_updates=5 seed=[0,1]", tmp_path)
    blocks = results.membership_blocks.query("attack == 'lira'")
    (pooled,) = (m.by_size[200] for m in results.measures() if m.measure.name == "accuracy_out")
    np.testing.assert_allclose(pooled.values, blocks.groupby("block")["accuracy_out"].mean())
    assert pooled.value == pytest.approx(results.memorization["accuracy_out"].mean())


def test_models_that_diverge_give_a_warning_and_no_rates(tmp_path):
    results = run(f"{QUICK} protocol.lr=1e30", tmp_path)
    assert results.membership.empty and "8 trials diverged" in results.summary().warnings[0]


@pytest.mark.slow
def test_a_damaged_file_of_scores_costs_one_pair_until_it_is_made_again(tmp_path, monkeypatch):
    more = QUICK.replace("models=8", "models=10")
    Store(tmp_path).examples_path(train(more, tmp_path)[3].spec.name).write_bytes(b"PK")
    assert list(read_results(Store(tmp_path)).membership["models"]) == [8, 8]
    updates = count_updates(monkeypatch)
    assert list(run(more, tmp_path).membership["models"]) == [10, 10] and sum(updates) == 20


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("study.models=9", "must be even"),
        ("study.models=6", "study.models=6"),
        ("size=7", "too few examples to halve"),
        ("task.repeated_size=4 task.repeated_share=0.5", "task.repeated_share: .* cannot honour"),
        ("protocol.plateau_patience=3", "study.stop_at"),
    ],
)
def test_what_the_method_cannot_do_is_refused_before_training(settings, message):
    with pytest.raises(SettingError, match=message):
        job_for(f"study=membership {settings}")


def test_a_prediction_is_the_one_target_that_starts_as_the_model_writes():
    targets = np.array([[1, 2, 9], [1, 3, 9], [4, 9, -1], [1, 2, 9], [1, 3, 9], [4, 9, -1]])
    chosen = np.array([[1, 2, 9], [1, 2, 7], [1, 9, -1], [4, 7, 7], [5, 3, 9], [4, 9, -1]])
    assert list(predicted(targets, chosen)) == [0, 0, NO_LABEL, 2, NO_LABEL, 2]


@pytest.mark.parametrize(
    ("shape", "shown"),
    [
        ((8, 8), (8, 8, 1)),
        ((3, 64, 64), (32, 32, 3)),
        ((6, 5, 3), (6, 5, 3)),
        ((1, 40), None),
        ((64,), None),
    ],
)
def test_only_images_get_thumbnails(shape, shown):
    values = np.random.default_rng(0).normal(size=(5, *shape)).astype(np.float32)
    vectors = Vectors(values.copy())
    pictures = thumbnails(vectors, np.array([3, 1]))
    assert (pictures is None) if shown is None else (pictures.shape == (2, *shown))
    assert (vectors.values == values).all()


@pytest.mark.slow
def test_a_pretrained_models_adapters_memorize_facts_that_cannot_be_guessed(tmp_path):
    from tests.pretrained import tiny

    source = tiny.save_model(tmp_path / "model")
    codes = np.random.default_rng(0).integers(100, 1000, 10)
    path = tmp_path / "facts.tsv"
    path.write_text("".join(f"code {name}\t{code}\n" for name, code in enumerate(codes)))
    settings = f"study=membership model=pretrained model.source={source} task=file task.path={path}"
    job = job_for(settings)
    assert (job.study.models, job.study.stop_at, job.protocol.max_epochs) == (16, 0.98, 200)
    results = run(f"{settings} study.models=8 protocol.lr=1e-2 protocol.rehearse=0", tmp_path)
    examples = results.memorization
    assert set(results.trials["outcome"]) == {"learned"} and not (tmp_path / "weights").exists()
    assert (examples["memorization"] == 1).all() and not examples["looks_wrong"].any()
    assert set(examples["target"]) == set(map(str, codes))
    assert results.membership["auc"].min() > 0.95
