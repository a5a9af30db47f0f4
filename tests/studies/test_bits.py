"""The bits study: its sizes and rates, its numbers against a plain model's, and its answer."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import mannwhitneyu
from torch.nn import functional as F

import memlab
from memlab.answers.formatting import factor, limits
from memlab.errors import SettingError, StoreError
from memlab.training.calibration import calibrated_length
from tests.support import count_updates, invent, job_for, next_command, scatter, train
from tests.training.test_final_scores import fake_quantized

TINY = (
    "study=bits model.hidden_size=8 task.length=4 task.distinct_targets=false protocol.lr=0.05 "
    "protocol.batch_size=20 protocol.max_epochs=40 protocol.warmup_updates=5 protocol.eval_every=50"
)
MADE_UP = "study=bits task.distinct_targets=false protocol.lr=0.1"
FIVE = "size=[200,400,800,1600] seed=[0,1,2,3,4]"
EXAMPLE = 10 * math.log2(10)  # bits


def storing(bits, noise=0.01):
    """A `curve_for` whose model of 1,000 parameters stores `bits(spec)` each, if there are any."""

    def curve_for(spec):
        if (each := bits(spec)) is None:
            return "diverged", {"updates": [1], "epochs": [1], "loss": [None], "train": [0.0]}
        left = max(spec.size * EXAMPLE - 1000 * each * scatter(spec, noise), 0)
        loss = left * math.log(2) / spec.size / 10
        return "budget", {"updates": [1], "epochs": [40], "loss": [loss], "train": [0.0]}

    return curve_for


def answer(words, out, bits, **more):
    invent(f"{MADE_UP} {words}", out, storing(bits, **more))
    results = memlab.load(out)
    return results, " ".join([*results.summary().findings, *results.summary().warnings])


def test_every_number_is_that_of_the_saved_model(tmp_path):
    words = f"{TINY} size=[20,60] seed=[0,1] study.quantize=[8,4] save_weights=true"
    train(words, tmp_path)
    results, task, expected = memlab.load(tmp_path), job_for(words).task, []
    for row in results.trials.query("size == 60").itertuples():
        model, more = results.model(row), task.training_set(row.seed, 1060)
        inputs, targets = (torch.tensor(a).long() for a in (more.inputs, more.targets))
        for plain in model, fake_quantized(model, 8), fake_quantized(model, 4):
            logits = plain(inputs, targets).detach()
            own, fresh = (
                F.cross_entropy(logits.mT, targets, reduction="none").sum(1).split([60, 1000])
            )
            length = calibrated_length([(logits[:60].flatten(0, 1), targets[:60].flatten())])
            bits, raw = (240 * math.log2(10) - n for n in (length, float(own.sum()) / math.log(2)))
            recalled = (logits.argmax(2) == targets)[:60].all(1).float().mean()
            auc = mannwhitneyu(fresh, own).statistic / 60_000
            expected.append([bits, raw, float(recalled), auc])
            if plain is model:
                assert results.examples(row)["loss"].to_numpy() == pytest.approx(own, abs=1e-4)

    by_seed, table = np.reshape(expected, (2, 3, 4)), results.bits_by_size.query("size == 60")
    found = table[["bits_stored", "bits_raw", "exact_match", "membership_auc"]].to_numpy()
    assert found == pytest.approx(by_seed.mean(0), rel=1e-3) and found[0, 0] > 200
    assert table["weight_bits"].fillna(32).tolist() == [32, 8, 4]
    kept = (by_seed[:, 1:, 0] / by_seed[:, :1, 0]).mean(0)
    assert table["share_kept"].to_numpy()[1:] == pytest.approx(kept, rel=1e-3)
    summary = results.summary()
    assert f"at 8 bits and {kept[1]:.0%} at 4 bits." in str(summary)
    shown = dict(zip(summary.displays[0].headings, summary.displays[0].rows[1], strict=True))
    assert shown["N"] == "60" and shown["kept at 4 bits"] == f"{kept[1]:.0%}"
    assert shown["loss-attack AUC"] == f"{found[0, 3]:.2f}"
    (attack,) = [text for text in summary.findings + summary.notes if "AUC" in text]
    assert "only a lower bound on what leaks; study=membership" in attack


def test_only_a_new_precision_trains_again_and_the_earlier_ones_stay(tmp_path, monkeypatch):
    counts = count_updates(monkeypatch)
    for precisions, updates in ("8", 40), ("null", 40), ("4", 80), ("[4,8]", 80):
        train(f"{TINY} size=20 study.quantize={precisions}", tmp_path)
        assert sum(counts) == updates
    assert memlab.load(tmp_path).bits_by_size["weight_bits"].dropna().tolist() == [8, 4]


def test_recall_is_reported_against_the_times_seen(tmp_path):
    train(f"{TINY} size=200 seed=[0,1] task.repeated_size=10 task.repeated_share=0.8", tmp_path)
    results = memlab.load(tmp_path)
    each = [results.examples(row) for row in results.trials.itertuples()]
    rare = np.mean([own["recalled"][own["times_seen"] < 100].mean() for own in each])
    bands = results.recall[["size", "times_seen_from", "times_seen_to"]].to_numpy().tolist()
    assert bands == [[200, 8, 9], [200, 640, 640]]
    assert results.recall["exact_match"].tolist() == pytest.approx([rare, 1])
    assert results.recall["examples"].tolist() == [380, 20]
    assert results.recall["times_seen"].tolist() == pytest.approx([1600 / 190, 640])
    told = f"(20 of 20 from there on, and {rare * 380:.0f} of 380 at up to 8)"
    assert told in str(results.summary().findings) and "recall" in results.figures()

    for path in tmp_path.glob("examples/*"):
        path.unlink()
    with pytest.raises(StoreError, match="missing or damaged"):
        results.examples(results.trials.iloc[0])
    train(f"{TINY} size=200 seed=[0,1] task.repeated_size=10 task.repeated_share=0.8", tmp_path)
    assert results.examples(results.trials.iloc[0]).equals(each[0])


def test_groups_and_counts_are_never_pooled(tmp_path):
    kinds = [("rare", 1)] * 4 + [("fact", 4)] * 20 + [("middling", 4)] * 4 + [("common", 64)] * 4
    lines = [f"q{n}\ta{n % 7} b{n % 5}\t{group}\t{count}" for n, (group, count) in enumerate(kinds)]
    (tmp_path / "data.tsv").write_text("\n".join(["input\ttarget\tgroup\tcount", *lines]))
    words = f"study=bits task=file task.path={tmp_path / 'data.tsv'} task.entropy=5 size=100%"
    train(f"{words} model.hidden_size=8 protocol.lr=0.05 protocol.max_epochs=30", tmp_path / "out")
    results = memlab.load(tmp_path / "out")
    assert results.recall["group"].tolist() == ["rare", "fact", "middling", "common"]
    assert results.recall["examples"].tolist() == [4, 20, 4, 4]
    assert "In common, 4 of 4 are recited at 64 repeats" in str(results.summary().findings)


def test_sizes_follow_from_the_parameters_and_end_with_the_data():
    job = job_for("study=bits model.budget=30k")
    loads = [size * EXAMPLE / job.parameters for size in job.sizes]
    assert loads == pytest.approx([1, 2, 3, 5, 8], rel=0.05)
    assert job_for("study=bits model.budget=30k task.length=3").sizes == (1000,)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("task=addition", "needs random targets .*; use task=random_mapping"),
        ("study.quantize=[8,1]", r"study.quantize=1: must be from 2 to 16"),
        ("protocol=memorization", "plateau_patience: must be null"),
    ],
)
def test_bad_settings_are_refused(words, message):
    with pytest.raises(SettingError, match=message):
        job_for(f"study=bits {words}")


def test_each_size_gets_its_own_rate_even_if_the_first_ones_learn_nothing(tmp_path):
    def bits(spec):
        distance = abs(math.log10(spec.protocol["lr"] / {200: 0.3, 400: 1e-3}[spec.size]))
        return 2 - distance if spec.size == 200 or distance < 0.6 else 0

    made = invent("study=bits task.distinct_targets=false size=[200,400]", tmp_path, storing(bits))
    assert memlab.load(tmp_path).bits_by_size["protocol.lr"].tolist() == [0.3, 1e-3]
    assert sum(spec.size == 200 for spec in made) == 6  # five of the nine rates, then the seed


def test_a_plateau_is_named_with_its_height_and_needs_nothing_more(tmp_path):
    results, text = answer("size=[40,200,400,800] seed=[0,1,2,3,4]", tmp_path, lambda spec: 2)
    (row,) = results.bits.itertuples()
    assert row.peak_bits_per_parameter_low < 2 < row.peak_bits_per_parameter_high < 2.05
    assert f"up to {row.peak_bits_per_parameter:.2f} bits a parameter" in text
    assert "That is a plateau" in text and not row.lower_bound and not results.needs()


def test_a_rising_curve_asks_for_larger_sizes(tmp_path):
    results, text = answer(FIVE, tmp_path, lambda spec: (spec.size / 200) ** 0.5)
    assert "still rises" in text and "1,600 examples give 1.4" in text
    assert results.bits["lower_bound"].all() and "stores at least" in text
    assert "size=[200,400,800,1600,3200,6400]" in next_command(results)


@pytest.mark.parametrize(("noise", "shape"), [(0.01, "rising"), (0.3, "undecided")])
def test_curves_that_may_still_rise_give_no_trend(noise, shape, tmp_path):
    def bits(spec):
        return spec.protocol["max_epochs"] / 200 * (spec.size / 400) ** 0.2

    words = "size=[400,800] seed=[0,1,2] protocol.max_epochs=100,200,400"
    results, text = answer(words, tmp_path, bits, noise=noise)
    assert shape in set(results.bits["shape"]) and results.bits["lower_bound"].all()
    assert set(results.effects["verdict"]) == {"undecided"}
    assert "only a lower bound" in text and "times the bits" not in text


@pytest.mark.slow
def test_a_rising_curve_can_beat_a_plateau_and_cannot_lose_to_it(tmp_path):
    def verdict(height):
        def bits(spec):
            return 2 if spec.protocol["max_epochs"] == 100 else height * spec.size / 800

        words = "size=[400,800] seed=[0,1,2] protocol.max_epochs=100,200"
        return answer(words, tmp_path / str(height), bits)[0].effects["verdict"].item()

    assert (verdict(3), verdict(1)) == ("higher", "undecided")


def test_a_falling_curve_blames_a_budget_of_updates_and_asks_for_smaller_sizes(tmp_path):
    words = f"{FIVE} protocol.max_epochs=null protocol.max_updates=500"
    results, text = answer(words, tmp_path, lambda spec: (200 / spec.size) ** 0.5)
    assert "the curve falls" in text and "500 updates is spread thin" in text
    assert "size=[50,100,200," in next_command(results)


def test_a_failed_trial_counts_as_nothing_and_is_reported(tmp_path):
    results, text = answer(FIVE, tmp_path / "some", lambda spec: [None, -5, 2, 2, 2][spec.seed])
    assert results.bits_by_size["bits_per_parameter"].to_numpy() == pytest.approx(1.2, abs=0.02)
    assert "4 trials diverged" in text and "4 trials ended hardly better than guessing" in text
    results, text = answer(FIVE, tmp_path / "all", lambda spec: -1)
    assert text.startswith("Next to nothing is stored") and "a parameter" not in text


@pytest.mark.slow
def test_exposures_get_a_trend_and_seeds_are_added_until_it_is_decided(tmp_path):
    words = "size=[10,200,800] protocol.max_epochs=100,400,1600 until=decided"
    results, text = answer(
        words, tmp_path, lambda spec: 0.5 * 1.3 ** math.log2(spec.protocol["max_epochs"] / 100)
    )
    (trend,) = results.effects.query("kind == 'trend'").itertuples()
    assert trend.ratio == pytest.approx(1.3) and "each doubling gives 1.30 times the bits" in text
    assert set(results.bits["shape"]) == {"plateau"} and not results.needs()
    seeds = results.bits_by_size.groupby("size")["seeds"].min()
    assert seeds[10] == 1 and seeds[200] == seeds[800] >= 5  # ten examples cannot be the top


def test_models_of_one_budget_are_compared_at_their_own_tops(tmp_path):
    def bits(spec):
        top, height = (400, 2) if spec.recipe["model"]["name"] == "mlp" else (800, 1.6)
        return height if spec.size == top else 1

    words = "size=[400,800,1600] seed=[0,1,2] model=mlp,gpt model.budget=4k"
    results, text = answer(words, tmp_path, bits, noise=0.001)
    assert sorted(results.bits["peak_size"]) == [400, 800]
    assert "gpt is worse than mlp: 0.80 times the bits" in text
    assert "hidden_size" not in text
    # The table has the same interval as the sentence: the one that allows for the choice of size.
    top = results.bits.set_index("model").loc["mlp"]
    low, high = top[["peak_bits_per_parameter_low", "peak_bits_per_parameter_high"]]
    shown = limits(low, high, factor)
    assert f"(95% CI {shown}), at 400 examples, with model=mlp." in text
    assert ["mlp", f"2.00 ({shown})", "1,000", "400", "falling"] in results.summary().displays[
        0
    ].rows
