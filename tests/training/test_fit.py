import pytest
import torch

from memlab.errors import MemlabError
from memlab.training.device import stack_width
from memlab.training.stack import Stack
from tests.support import CROSSING, SEARCH, count_updates, curves, job_for, stop_after, train

JOBS = [f"{SEARCH} seed=[0,1]", f"{CROSSING} size=[20,30] model.dropout=0.1"]


@pytest.mark.parametrize("overrides", JOBS, ids=["search", "crossing"])
def test_a_stopped_job_carries_on_with_the_same_curves_and_repeats_nothing(
    overrides, tmp_path, monkeypatch
):
    counts = count_updates(monkeypatch)
    whole = train(overrides, tmp_path / "whole")
    assert sum(counts) == sum(trial.last("updates") for trial in whole)
    counts.clear()
    for _ in range(2):
        train(overrides, tmp_path, stop_after(2))
        assert list(tmp_path.glob("checkpoints/*.pt"))
    assert curves(train(overrides, tmp_path)) == curves(whole)
    assert curves(train(overrides, tmp_path)) == curves(whole)
    assert sum(counts) == sum(trial.last("updates") for trial in whole)
    assert not list(tmp_path.glob("checkpoints/*.pt"))


def test_checkpoints_are_written_by_time_and_a_cut_off_one_is_set_aside(tmp_path, caplog):
    overrides = f"{CROSSING} size=20 checkpoint_seconds=0"

    def crash(study):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        train(overrides, tmp_path, crash)
    (checkpoint,) = tmp_path.glob("checkpoints/*.pt")
    checkpoint.write_bytes(checkpoint.read_bytes()[:2000])
    assert curves(train(overrides, tmp_path)) == curves(train(overrides, tmp_path / "clean"))
    assert f"{checkpoint} is damaged" in caplog.text
    assert (tmp_path / "damaged" / checkpoint.name).exists()


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    job = job_for(f"{CROSSING} size=20", tmp_path)
    path = job.store.checkpoint_path(job.traces()[0].missing.name)
    path.parent.mkdir()
    torch.save({"format": 1, "weights": Marker()}, path)
    assert train(f"{CROSSING} size=20", tmp_path)
    assert not (tmp_path / "ran").exists() and (tmp_path / "damaged" / path.name).exists()


@pytest.mark.slow
def test_running_out_of_memory_narrows_the_stack_then_says_what_to_lower(
    tmp_path, monkeypatch, caplog
):
    overrides, update = f"{CROSSING} size=20 seed=[0,1,2,3]", Stack.training_step
    roomy = train(overrides, tmp_path / "roomy")

    def cramped(self, segment, index):
        if self.width > room:
            torch.empty(2**60, dtype=torch.uint8)  # the allocator's real error
        update(self, segment, index)

    monkeypatch.setattr(Stack, "training_step", cramped)
    room = 2
    assert curves(train(overrides, tmp_path / "narrow")) == curves(roomy)
    assert "stack_width=2" in caplog.text
    room = 0
    with pytest.raises(MemlabError, match=r"protocol\.micro_batch below 16"):
        train(overrides, tmp_path / "none")


def test_a_gpu_stack_is_as_wide_as_free_memory_allows(monkeypatch):
    def width(overrides, free):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, free))
        return stack_width(job_for(f"{overrides} seed=[0,1,2,3,4,5,6,7,8,9]"), torch.device("cuda"))

    small = "model=transformer model.d_ff=768"
    assert width(small, 2**20) == 1 < width(small, 2**28) < width(small, 2**36) == 10
    assert width("model=gpt model.depth=6", 2**36) == 1
