"""The forgetting study: against a plain loop, its shared first stage, and its answer."""

import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import memlab
from memlab.cli import main
from memlab.errors import SettingError
from memlab.store import ledger
from memlab.store.files import Store
from memlab.studies.forgetting import replaying_sampler, retention
from memlab.sweep import rounds
from memlab.sweep.compose import compose
from memlab.training.sampler import choose_sampler
from memlab.training.stack import initial_model
from tests.pretrained import tiny
from tests.support import GPT, count_updates, job_for, next_command, stop_after, train

OLD, NEW, FIRST, SECOND = 16, 24, 60, 70
SMALL = (
    "study=forgetting model.hidden_size=24 task.length=3 task.vocabulary=8 protocol.lr=0.03 "
    f"protocol.batch_size=8 protocol.eval_every=20 size={OLD} protocol.max_updates={FIRST} "
    f"study.new_size={NEW} study.new_updates={SECOND}"
)
SOLO = "protocol.optimizer._target_=torch.optim.AdamW"


def small(changes=""):
    """`SMALL` with some settings replaced or added."""
    words = dict(word.split("=", 1) for word in f"{SMALL} {changes}".split())
    return " ".join(f"{key}={value}" for key, value in words.items())


def sweep(changes, out):
    return compose([*small(changes).split(), "logger=none", f"out={out}"])


def plain_loop(job, replay, new_lr):
    """Both stages in stock PyTorch, from memlab's first weights and on its order of examples."""
    both = job.task.training_set(0, OLD + NEW)
    x = F.one_hot(torch.tensor(both.inputs).long(), 8).float().flatten(1)
    y = torch.tensor(both.targets).long()
    model = nn.Sequential(nn.Linear(24, 24), nn.ReLU(), nn.Linear(24, 24))
    start = nn.utils.parameters_to_vector(initial_model(job, 0).parameters())
    nn.utils.vector_to_parameters(start.detach(), model.parameters())

    def loss(rows):
        return F.cross_entropy(model(x[rows]).view(-1, 8), y[rows].flatten())

    def scores():
        right = (model(x).view(-1, 3, 8).argmax(2) == y).all(1).float()
        sets = slice(OLD), slice(OLD, None)
        return [loss(s).item() for s in sets] + [right[s].mean().item() for s in sets]

    def learn(batches, lr, warmup=0):
        optimizer, curve = torch.optim.Adam(model.parameters(), betas=(0.9, 0.99)), [scores()]
        for update, rows in enumerate(batches):
            falling = 1 - (update - warmup) / (len(batches) - warmup)
            height = (update + 1) / warmup if update < warmup else falling
            optimizer.param_groups[0]["lr"] = lr * height
            optimizer.zero_grad()
            loss(rows).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            curve.append(scores())
        return np.array(curve)

    learn(choose_sampler(job.protocol, 0, both.select(slice(OLD))).batches(0, FIRST), 0.03)
    batches = replaying_sampler(job.protocol, 0, OLD, NEW, replay).batches(0, SECOND)
    return learn(batches, new_lr, warmup=20)


@pytest.mark.parametrize("path", ["", "kernels=false", SOLO])
def test_both_stages_are_those_of_a_plain_loop(tmp_path, path):
    words = small(f"{path} study.replay=0.25 study.new_lr=0.02 protocol.schedule=linear")
    (trial,) = train(words, tmp_path)
    curve = trial.curve
    assert curve["updates"] == [*range(16), *range(16, 32, 2), *range(32, 64, 4), 64, SECOND]
    expected = plain_loop(job_for(words), 0.25, 0.02)[curve["updates"]]
    found = np.transpose([curve[name] for name in ("loss", "new_loss", "old", "new")])
    assert found == pytest.approx(expected, rel=2e-3)
    assert min(curve["old"]) < 0.7 < curve["old"][0] and curve["new"][-1] > curve["new"][0]


@pytest.mark.parametrize(
    "model",
    [
        "model.hidden_size=64 protocol.max_epochs=300",
        pytest.param(
            "model=gpt model.depth=1 model.hidden_size=32 protocol.max_epochs=1200",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "model=pretrained model.source=EleutherAI/pythia-14m model.answers=task "
            "task=phone_book task.syllables=2 task.digits=3 protocol.lr=2e-3 "
            "protocol.batch_size=16 protocol.max_updates=400",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["mlp", "gpt", "adapter"],
)
def test_new_data_makes_a_model_forget_and_a_restarted_optimizer_does_not(model, tmp_path):
    for replay in 0, 1:
        words = f"study=forgetting size=50 {model} study.new_updates=150 study.replay={replay}"
        train(words, tmp_path)
    runs = memlab.load(tmp_path).forgetting.set_index("study.replay")
    assert runs.at[1, "old"] > 0.9 and runs.at[1, "censored"]
    assert not runs.at[0, "censored"] and runs.at[0, "half_life"] > 2


@pytest.mark.parametrize("share", [0, 1 / 32, 0.25, 1])
def test_the_old_set_fills_its_share_of_every_batch(share):
    batches = replaying_sampler(job_for(SMALL).protocol, 0, OLD, NEW, share).batches(0, 96)
    old = (batches < OLD).sum(1)
    assert old.mean() == 8 * share and np.ptp(old) <= 1
    assert all(np.ptp(seen) <= 1 for seen in np.split(np.bincount(batches.flat, None, 40), [OLD]))


@pytest.mark.parametrize("path", ["", pytest.param(SOLO, marks=pytest.mark.slow)])
def test_a_stop_in_either_stage_resumes_to_the_same_result(tmp_path, monkeypatch, path):
    words = small(f"{path} study.replay=0.125")
    (whole,) = train(words, tmp_path / "whole")
    counts = count_updates(monkeypatch)
    for steps in 1, 2, 5, 19:  # within the first stage, at its end, and twice in the second
        assert not train(words, tmp_path, stop_after(steps))
    (resumed,) = train(words, tmp_path)
    assert (resumed.curve, resumed.final) == (whole.curve, whole.final)
    assert sum(counts) == FIRST + SECOND


@pytest.mark.slow
def test_a_trial_is_the_same_in_any_stack(tmp_path):
    words = small(f"{GPT} model.num_layers=1 model.dropout=0.1 seed=[0,1,2] size=[8,16]")
    alone, mixed = (train(f"{words} stack_width={n}", tmp_path / str(n)) for n in (1, 4))
    assert len(alone) == 6 and [t.curve for t in alone] == [t.curve for t in mixed]


def test_arms_share_the_first_stage_and_the_search_for_its_rate(tmp_path, monkeypatch):
    counts, search = count_updates(monkeypatch), "protocol.lr=null protocol.lr_search=[0.03]"
    for arm in "", "study.replay=0.5 study.new_size=8 study.new_lr=0.1":
        train(small(f"{search} {arm}"), tmp_path)
    assert sum(counts) == 3 * FIRST + 2 * SECOND  # two seeds try the rate
    assert sorted(memlab.load(tmp_path).trials["stage"]) == [1, 2, 2]


def test_no_two_workers_are_given_one_first_stage(tmp_path):
    arms = sweep("study.replay=0,0.5 seed=0,1", tmp_path)
    pending = rounds.pending_pieces(arms)
    ready = [arms.jobs[piece.job] for piece in rounds._ready(arms, pending)]
    assert [(job.study.replay, job.seeds) for job in ready] == [(0, (0,)), (0, (1,))]


def test_a_longer_first_stage_does_not_carry_on_from_a_second(tmp_path):
    train(small("keep_state=true protocol.max_updates=20 study.new_updates=40"), tmp_path)
    job = job_for(small("keep_state=true study.new_updates=40"), tmp_path)
    second = replace(job.any_spec(OLD), recipe=job.manifest.recipe)
    assert job.beginnings(second.first_stage) and not job.beginnings(second)


@pytest.mark.slow
def test_a_folder_is_read_merged_and_planned_with_or_without_its_ledger(tmp_path, capsys):
    out, merged = tmp_path / "out", tmp_path / "merged"
    train(SMALL, out)
    job_for(other := small("study.replay=0.5"), out).record()  # its first stage is no result

    def tables(folder):
        results = memlab.load(folder)
        assert len(results.unfinished) == len(results.forgetting) == 1
        return results.forgetting.to_csv(), results.trials.to_csv()

    before = tables(out)
    ledger.merge(Store(merged, repair=True), Store(out))
    shutil.rmtree(out / "ledger")
    assert tables(out) == tables(merged) == before
    assert job_for(other, merged).traces()[0].missing.second_stage  # the weights came along
    assert main(["plan", *other.split(), f"out={merged}"]) == 0
    assert "left on 1 cpu worker" in capsys.readouterr().out
    shutil.rmtree(merged / "weights")
    assert train(other, merged)[0].curve == train(other, out)[0].curve


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("forgetting")
    for replay in 0, 0.5:
        train(small(f"study.new_updates=200 seed=[0,1,2] study.replay={replay}"), out)
    return memlab.load(out)


def test_the_answer_says_what_replay_keeps_and_what_it_costs(trained):
    said = " ".join(trained.summary().findings)
    assert (
        said.startswith("For replay=0, which forgot most in these runs, old recall goes from ")
        and "halves after" in said
    )
    assert "replay=0.5 is better than replay=0: +" in said
    asked = trained.effects.query("question").set_index("measure")
    assert asked.loc["old", "difference"] > 0.8 and asked.loc["new_learned_after", "ratio"] > 1
    final = trained.final.groupby(["study.replay", "measure"])[["before", "value"]].mean().round()
    assert final.loc[0].to_dict("index") == {
        "new": {"before": 0, "value": 1},
        "old": {"before": 1, "value": 0},
    }


def test_bits_outlast_recall_and_are_those_of_the_two_stages(trained):
    runs = trained.forgetting.query("`study.replay` == 0").set_index("seed")
    own = trained.trials.query("`study.replay` == 0")
    bits = own.pivot(index="seed", columns="stage", values="bits_stored")
    assert list(runs["old_bits_kept"]) == pytest.approx(list(bits[2] / bits[1]))
    assert runs["old_bits_when_gone"].mean() > runs["old_bits_kept"].mean() > 0


@pytest.mark.slow
def test_the_figures_draw_the_curves(trained):
    figures = trained.figures()
    old, new = (axes.lines[0] for axes in figures["forgetting"].axes)
    assert old.get_ydata()[0] > 0.9 > 0.1 > old.get_ydata()[-1] and new.get_ydata()[-1] > 0.9
    assert figures["kept_against_learned"].axes[0].lines[1].get_xydata()[-1].min() > 0.9


@pytest.mark.parametrize(
    ("old", "guessing", "half_life", "censored"),
    [
        ([1, 0.75, 0.25, 0], 0, 15, False),
        ([0.8, 0.4, 0.9, 1], 0, 10, False),  # of what was known, though it comes back
        ([1, 0.9, 0.6, 0.5], 0.5, 15, False),  # with two labels, a half is nothing at all
        ([1, 0.9, 0.8, 0.6], 0, 40, True),
        ([0.6, 0.5, 0.5, 0.5], 0.5, math.nan, False),
    ],
)
def test_the_half_life(trained, old, guessing, half_life, censored):
    own = next(iter(trained.configurations.values()))
    curve = {"updates": [0, 10, 20, 40], "old": old, "new": [0, 0, 0.8, 1]}
    curve |= {"guessing": [guessing] * 4, "calibrated_length": [1] * 4}
    row = retention.of_run(own.manifest, replace(own.trials[0], curve=curve))
    assert row["half_life"] == pytest.approx(half_life, nan_ok=True)
    assert (row["censored"], row["new_learned_after"]) == (censored, 30)


def test_guessing_is_what_the_new_targets_alone_would_give(tmp_path):
    labels = "task.target_length=1 task.target_vocabulary=2 task.distinct_targets=false"
    (trial,) = train(words := small(f"{labels} study.new_updates=1"), tmp_path)
    targets = job_for(words).task.training_set(0, OLD + NEW).targets
    assert trial.last("guessing") == pytest.approx((targets[:OLD] == targets[OLD:].T).mean())


@pytest.mark.parametrize("cause", ["protocol.max_updates=2", "protocol.lr=1e30"])
def test_an_old_set_that_was_never_learned_is_all_that_is_said(tmp_path, cause):
    arms = sweep(f"{cause} study.new_updates=3 study.replay=0,0.5 workers=1", tmp_path)
    assert rounds.Rounds(arms).run() is None
    results = memlab.load(tmp_path)
    (finding,) = results.summary().findings
    assert finding.startswith("The old set was never learned") and results.effects.empty
    assert results.forgetting[["half_life", "old_bits_kept"]].isna().all(axis=None)
    longer = 4 * arms.jobs[0].protocol.max_updates
    assert f"protocol.max_updates={longer}" in next_command(results)


def test_a_second_stage_that_diverged_is_not_taken_for_forgetting(tmp_path):
    for rate in "0.03", "1e30":
        train(small(f"study.new_lr={rate}"), tmp_path)
    summary = memlab.load(tmp_path).summary()
    assert summary.findings[0].startswith("For new_lr=0.03, old recall goes from ")
    assert summary.warnings[0].startswith("1 trial diverged (new_lr=1e+30)")


@pytest.mark.slow
def test_until_decided_adds_seeds_for_the_half_life(tmp_path):
    arms = "study.new_lr=0.01,0.04 study.new_size=64 study.new_updates=400"
    arms += " until=decided max_seeds=5 workers=1"
    assert rounds.Rounds(sweep(arms, tmp_path)).run() is None
    results = memlab.load(tmp_path)
    asked = results.effects.query("question").set_index("measure")
    assert results.forgetting["seed"].nunique() == 5 and asked.loc["half_life", "ratio"] < 0.5


@pytest.mark.slow
def test_an_adapter_goes_on_from_its_first_stage(tmp_path):
    facts = [f"{question}\t{fact}\n" for question, fact in tiny.FACTS.items()]
    for name, rows in {"old": facts[:3], "new": facts[3:]}.items():
        (tmp_path / f"{name}.tsv").write_text("input\ttarget\n" + "".join(rows))
    words = (
        f"study=forgetting model=pretrained model.source={tiny.save_model(tmp_path / 'model')} "
        f"task=file task.path={tmp_path}/old.tsv task.new_path={tmp_path}/new.tsv "
        "protocol.max_updates=10 protocol.lr=0.02 study.new_updates=10"
    )
    (second,) = train(words, tmp_path)
    (first,) = job_for(words, tmp_path).traces()[0].first_stages
    assert second.spec.size == 3 and second.final["base"] == first.final["base"]
    assert second.curve["loss"][0] == first.last("loss") < first.curve["loss"][0]
    assert second.last("new_loss") < second.curve["new_loss"][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("study.replay=1.5", "study.replay=1.5: must be from 0 to 1"),
        ("study.replay=-0.1", "must be from 0 to 1"),
        ("study.new_size=500", "after size=16, this task has only 496 new examples"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(change, message):
    with pytest.raises(SettingError, match=message):
        job_for(small(change))


def test_no_other_study_takes_a_new_file(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(f"input\ttarget\n{name}\tx\n{name * 2}\ty\n")
    with pytest.raises(SettingError, match="use study=forgetting"):
        job_for(f"study=final size=2 task=file task.path={tmp_path}/a task.new_path={tmp_path}/b")
