"""No damaged file changes a result, and no sound one is taken for damaged."""

import json
import logging
import random
import shutil
from pathlib import Path

import pytest
import torch

import memlab
from memlab.cli import main
from memlab.errors import StoreError
from memlab.store.files import Store
from tests.support import CROSSING, SEARCH, curves, job_for, stop_after, tables, train

FORMAT_1 = Path(__file__).with_name("format_1")
ONE = f"{CROSSING} size=20"
pytestmark = pytest.mark.usefixtures("no_figures")


def test_a_changed_byte_of_a_trial_or_a_job_is_noticed(tmp_path, caplog):
    (trial,), store, rng = train(ONE, tmp_path), Store(tmp_path), random.Random(0)
    caplog.set_level(logging.ERROR, "memlab")
    reads = {
        store.trial_path(trial.spec.name): lambda: store.find(trial.spec),
        next(tmp_path.glob("jobs/*")): lambda: next(iter(store.manifests()[0]), None),
    }
    for path, read in reads.items():
        content, sound = path.read_bytes(), read()
        for at in range(len('{"format":2'), len(content), 7):
            other = rng.choice(b'0123456789eF"\0')
            path.write_bytes(content[:at] + bytes([other]) + content[at + 1 :])
            assert read() in (None, sound), content[at - 20 : at + 20]
        path.write_text(json.dumps(json.loads(content), indent=2) + "\n")  # an editor's doing
        assert sound and read() == sound


EDITS = {
    "capital": lambda record: record.update(outcome="Fitted"),
    "another outcome": lambda record: record.update(outcome="budget"),
    "no curve": lambda record: record.update(curve={}),
    "empty lists": lambda record: record.update(curve={m: [] for m in record["curve"]}),
    "short list": lambda record: record["curve"]["loss"].pop(),
    "text": lambda record: record["curve"].update(train=["1"] * len(record["curve"]["train"])),
    "no parameters": lambda record: record.update(parameters=0),
    "another size": lambda record: record["spec"].update(size=999),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.slow
def test_a_trial_without_a_checksum_is_checked_by_what_it_says(edit, tmp_path, caplog):
    folder = shutil.copytree(FORMAT_1, tmp_path / "copy")
    path = next(p for p in sorted(folder.glob("trials/*")) if '"fitted"' in p.read_text())
    edit(record := json.loads(path.read_text()))
    path.write_text(json.dumps(record))
    assert main(["report", str(folder)]) == 0
    assert f"{path} is damaged" in caplog.text and (folder / "damaged" / path.name).exists()
    assert "is provisional" in (folder / "summary.md").read_text()


@pytest.mark.parametrize("where", [0, 0.3, 0.6, 0.95])
def test_a_checkpoint_with_a_zeroed_block_is_set_aside(where, tmp_path, caplog):
    train(ONE, tmp_path, stop_after(2))
    (path,) = tmp_path.glob("checkpoints/*.pt")
    content = bytearray(path.read_bytes())
    start = int(where * (len(content) - 4096))
    content[start : start + 4096] = bytes(4096)
    path.write_bytes(content)
    assert curves(train(ONE, tmp_path)) == curves(train(ONE, tmp_path / "clean"))
    assert f"{path} is damaged" in caplog.text and (tmp_path / "damaged" / path.name).exists()


def test_damaged_weights_are_refused_and_made_again(tmp_path):
    (trial,) = train(f"{ONE} save_weights=true", tmp_path)
    (path,) = tmp_path.glob("weights/*")
    sound = path.read_bytes()
    path.write_bytes(sound[:9000] + bytes(64) + sound[9064:])
    with pytest.raises(StoreError, match="no final weights"):
        memlab.load(tmp_path).model(trial.spec.name)
    train(f"{ONE} save_weights=true", tmp_path)
    assert memlab.load(tmp_path).model(trial.spec.name) and (tmp_path / "damaged").exists()


@pytest.mark.parametrize(
    "error", [MemoryError(), OSError(5, "I/O error"), RuntimeError("can't allocate memory")]
)
def test_a_passing_failure_sets_nothing_aside(error, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise error

    train(f"{ONE} seed=[0,1] stack_width=1", tmp_path, stop_after(7))
    stored = sorted(tmp_path.rglob("*"))
    assert {"trials", "checkpoints"} <= {path.parent.name for path in stored}
    for library, function in (json, "loads"), (torch, "load"):
        with monkeypatch.context() as patch, pytest.raises(Exception, match=r"^$|memory|I/O"):
            patch.setattr(library, function, fail)
            train(f"{ONE} seed=[0,1] stack_width=1", tmp_path)
        assert sorted(tmp_path.rglob("*")) == stored


@pytest.mark.parametrize("harm", [lambda p: p.write_text(p.read_text()[:40]), Path.unlink])
@pytest.mark.slow
def test_without_its_job_file_report_changes_nothing_and_the_sweep_mends_it(harm, tmp_path, capsys):
    sweep = [*SEARCH.split(), "logger=none", f"out={tmp_path}"]
    assert main(sweep) == 0
    before, trials = tables(tmp_path), {p: p.stat().st_mtime_ns for p in tmp_path.glob("trials/*")}
    harm(next(tmp_path.glob("jobs/*")))
    capsys.readouterr()
    assert main(["report", str(tmp_path)]) == 1 and tables(tmp_path) == before
    assert "sweep's command" in capsys.readouterr().err
    assert main(sweep) == main(["report", str(tmp_path)]) == 0 and tables(tmp_path) == before
    assert trials == {path: path.stat().st_mtime_ns for path in tmp_path.glob("trials/*")}


def test_another_commands_damaged_job_stands_as_a_warning(tmp_path):
    train(f"{SEARCH} seed=1", tmp_path)
    (path,) = tmp_path.glob("jobs/*")
    path.write_text("")
    assert main([*SEARCH.split(), "logger=none", f"out={tmp_path}"]) == 0
    assert f"{path.name} is damaged" in (tmp_path / "report.html").read_text() and path.exists()


def test_a_newline_in_a_setting_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("noted.py").write_text("def rule(tokens, note):\n    return tokens[:1]\n")
    words = [
        "task._target_=noted.rule",
        "task.note='two\nlines'",
        "task.length=2",
        "task.held_out=9",
    ]
    words += ["study.max_size=2", "logger=none", "out=out"]
    assert main(words) == main(["report", "out"]) == 0
    assert '"two\nlines"' in tables(Path("out"))["thresholds"]


@pytest.mark.slow
def test_a_deleted_page_or_figure_is_made_again(tmp_path, monkeypatch):
    monkeypatch.undo()
    sweep = [*SEARCH.split(), "study.max_size=2", "logger=none", f"out={tmp_path}"]
    assert main(sweep) == 0
    for name in ("report.html", "figures/threshold_vs_depth.pdf"):
        (tmp_path / name).unlink()
        assert main(sweep) == 0 and (tmp_path / name).exists()
    assert not job_for(f"{SEARCH} study.max_size=2", tmp_path).traces()[0].missing
