import dataclasses
import json
import shutil
from pathlib import Path

import pytest

import memlab
from memlab.config.settings import added_later
from memlab.errors import StoreError
from memlab.store import files as store_module
from memlab.tasks.random_mapping import RandomMapping
from memlab.training.job import GROUPS
from tests.support import CROSSING, SEARCH, count_updates, curves, job_for, train

NW = "model=gpt task=needleman_wunsch study=crossing size=500"


def name(overrides):
    return job_for(overrides).traces()[0].missing.name


def test_trial_names_are_pinned():
    """A change here makes every user retrain. Give a new setting an `added_later` default."""
    assert name("model.hidden_size=49") == "d4d8f649a2a6f332abef"
    assert name("model=transformer model.d_ff=768 seed=3") == "ecc5d1ec2f71ce589f45"
    assert name(NW) == "596f723cd9e7066d6a7b"
    assert name(f"{NW} task=addition") == "488a202f95769b109646"
    assert job_for(NW).manifest.configuration == "4a9eda7305"


def test_a_setting_added_later_keeps_names_while_it_has_the_old_value():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(RandomMapping):
        bias: float = added_later(0.0)

    today = job_for("").task
    assert Later(**dataclasses.asdict(today)).identity() == today.identity()
    assert Later(**dataclasses.asdict(today), bias=0.1).identity() != today.identity()


@pytest.mark.parametrize("base", ["model=transformer", NW])
def test_every_setting_that_can_change_a_trial_changes_its_name(base):
    job = job_for(base)
    harmless = {"budget", "depth", "micro_batch", "lr_search", "double_budget"}
    harmless |= {"first_size", "max_size", "resolution", "rerun_epochs"}
    for group in GROUPS:
        component = getattr(job, group)
        for field in dataclasses.fields(component):
            changed, value = dataclasses.replace(component), getattr(component, field.name)
            new = (0.4,) if field.name == "levels" else 0 if value is True else 7
            if field.name == "optimizer":
                new = job_for("protocol.optimizer._target_=torch.optim.SGD").protocol.optimizer
            object.__setattr__(changed, field.name, new)
            other = dataclasses.replace(job, **{group: changed})
            vars(other)["shape"] = job.shape  # such values give no task
            assert (other.manifest.recipe == job.manifest.recipe) == (field.name in harmless), field


@pytest.mark.parametrize("group", GROUPS)
def test_a_new_revision_changes_the_name(group, monkeypatch):
    job = job_for(NW)
    before = job.manifest
    monkeypatch.setattr(type(getattr(job, group)), "revision", 99)
    after = dataclasses.replace(job).manifest
    assert after.recipe != before.recipe and after.configuration != before.configuration


def test_how_a_job_is_typed_or_run_is_not_part_of_the_name():
    how = "workers=3 stack_width=2 device=cpu kernels=false"
    assert name(f"model.budget=10k protocol.lr=0.01 protocol.clip=1 {how}") == name(
        "model.hidden_size=49"
    )
    assert name(f"{NW} study.levels=[0.7,0.98]") == name(NW)


def test_a_stored_trial_holds_what_made_it(tmp_path):
    trial = train(SEARCH, tmp_path)[0]
    record = json.loads((tmp_path / "trials" / f"{trial.spec.name}.json").read_text())
    assert (record["format"], record["outcome"]) == (5, "fitted")
    assert record["spec"]["model"]["hidden_size"] == 8 and record["curve"]["train"][-1] == 1
    assert record["versions"]["memlab"] == memlab.__version__ and "torch" in record["versions"]


@pytest.mark.parametrize("damage", [lambda text: text[:50], lambda text: "", lambda text: "[]"])
def test_a_damaged_trial_is_named_set_aside_and_made_again(damage, tmp_path, caplog):
    before = train(SEARCH, tmp_path)
    path = tmp_path / "trials" / f"{before[1].spec.name}.json"
    path.write_text(damage(path.read_text()))
    assert len(memlab.load(tmp_path).unfinished) == 1 and path.exists()
    after = train(SEARCH, tmp_path)
    assert curves(after) == curves(before) and after[2:] == before[2:]
    assert f"{path} is damaged" in caplog.text and (tmp_path / "damaged" / path.name).exists()


def test_a_newer_format_is_refused_by_name_and_left_alone(tmp_path):
    path = tmp_path / "trials" / f"{train(SEARCH, tmp_path)[0].spec.name}.json"
    path.write_text('{"format": 6}')
    with pytest.raises(StoreError, match=f"{path.name} has format 6"):
        train(SEARCH, tmp_path)
    assert path.read_text() == '{"format": 6}'


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "a").write_text("old")
    monkeypatch.setattr(store_module.os, "fsync", no_space)
    with pytest.raises(StoreError, match="No space left"):
        store_module.write_atomically(tmp_path / "a", b"new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_released_checkpoint_is_carried_on(tmp_path, monkeypatch):
    """It was written after 20 of its 45 updates."""
    out = shutil.copytree(Path(__file__).with_name("format_2_stopped"), tmp_path / "copy")
    (whole,) = train(f"{CROSSING} size=30", tmp_path / "fresh")
    counts = count_updates(monkeypatch)
    (resumed,) = train(f"{CROSSING} size=30", out)
    assert sum(counts) == 25
    assert resumed.curve["loss"] == pytest.approx(whole.curve["loss"], rel=1e-3)
