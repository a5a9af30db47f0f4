"""The commands, as a user runs them."""

import csv
import io
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from memlab.cli import main
from memlab.sweep.compose import compose
from memlab.sweep.launch import check_machine
from tests.support import CROSSING, SEARCH, run_command, tables, train


def imported_by(*words, cwd=None):
    """Which of the slow libraries a command loads."""
    script = (
        "import sys, contextlib, memlab.cli\n"
        "with contextlib.suppress(SystemExit): memlab.cli.main(sys.argv[1:])\n"
        "print(*{'torch', 'lightning', 'wandb', 'matplotlib', 'pandas'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *words], capture_output=True, text=True, cwd=cwd
    )
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.slow
def test_a_multirun_on_two_workers_equals_the_list_form_and_a_rerun_trains_nothing(tmp_path):
    home, folder = tmp_path / "home", tmp_path / "work"
    home.mkdir(), folder.mkdir()
    out = folder / "mes résultats"
    swept = [*CROSSING.split(), "seed=0,1", "-m", "size=20,1e2", "workers=2", f"out={out.name}"]
    # SLURM_NTASKS alone crashes a default Lightning Trainer.
    environment = os.environ | {
        "HOME": str(home),
        "MPLCONFIGDIR": str(tmp_path),
        "SLURM_NTASKS": "2",
    }
    done = run_command(*swept, cwd=folder, env=environment)
    assert done.returncode == 0, done.stderr
    first, *progress = done.stderr.splitlines()
    assert first.startswith("Training 4 job") and all(line.startswith("[") for line in progress)
    assert "No run reached validation accuracy" in done.stdout
    assert list(folder.iterdir()) == [out] and not [p for p in home.rglob("*") if p.is_file()]
    assert len(list(out.glob("wandb/offline-run-*"))) == 5  # and the summary

    listed = tmp_path / "listed"
    assert (
        main([*CROSSING.split(), "seed=[0,1]", "size=[20,100]", "logger=none", f"out={listed}"])
        == 0
    )
    assert tables(listed) == tables(out)
    assert imported_by(*swept, cwd=folder) == {"pandas"}


def test_help_and_bad_settings_load_nothing_slow():
    assert (
        imported_by("--help") == imported_by("+sweep=transformer_64k", "model.num_heads=5") == set()
    )
    assert "transformer_64k" in run_command("--help").stdout


def test_on_windows_help_works_and_training_names_wsl(monkeypatch, capsys):
    script = "import sys; sys.modules['resource'] = None; import memlab.cli; memlab.cli.main()"
    printed = subprocess.check_output([sys.executable, "-c", script, "--help"], text=True)
    first_presets = printed.partition("start with these:")[2].partition("\n\n")[0]
    assert "mlp_10k" in first_presets and "membership" in first_presets
    monkeypatch.setattr("memlab.config.settings.sys", SimpleNamespace(**vars(sys)))
    monkeypatch.setattr("memlab.config.settings.sys.platform", "win32")
    assert main(["model=mlp"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "WSL" in line


def test_plan_shows_true_counts_what_is_done_and_the_time_left(tmp_path, capsys):
    assert (
        main(["plan", "+sweep=transformer_64k", "model.num_heads=1", f"out={tmp_path / 'no'}"]) == 0
    )
    printed = capsys.readouterr().out
    assert "134,090" in printed and "left on" in printed and not (tmp_path / "no").exists()
    train(f"{SEARCH} seed=0", tmp_path)
    main(["plan", *SEARCH.split(), "seed=[0,1]", f"out={tmp_path}"])
    assert " 1/2 " in capsys.readouterr().out
    main(["plan", *SEARCH.split(), f"out={tmp_path}"])
    assert "Everything is done" in capsys.readouterr().out


def test_examples_prints_the_data_as_csv(capsys):
    assert main(["examples", "task=needleman_wunsch", "size=5"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [row["split"] for row in rows] == ["train"] * 5 + ["val"] * 1000
    assert rows[0]["target"].startswith("0 -5 -10 ") and len(rows[0]["input"]) == 11
    main(["examples", "task=addition", "size=1", "task.suffix_bits=4", "task.held_out=1"])
    row = next(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    total, *bits = row["target"].split()
    assert int(total) == sum(map(int, row["input"].split())) and len(bits) == 4


def test_examples_says_what_it_read_on_stderr(tmp_path, capsys):
    (tmp_path / "table.csv").write_text("height,kind\n1.5,a\n2.5,b\n3.5,a\n")
    assert main(["examples", "task=file", f"task.path={tmp_path / 'table.csv'}"]) == 0
    printed = capsys.readouterr()
    assert printed.err.startswith("Read 3 ") and printed.out.startswith("split,input,target")


def test_a_paper_scale_preset_on_a_cpu_names_the_small_one(tmp_path, caplog):
    check_machine(compose(["+sweep=addition", "device=cpu", f"out={tmp_path}"]), [0])
    assert "would take at least" in caplog.text and "+sweep=addition_cpu" in caplog.text


@pytest.mark.parametrize("name", ["curves.csv", "summary.md"])
def test_no_command_overwrites_a_file_of_the_users(name, tmp_path, capsys):
    (mine := tmp_path / "mine").mkdir()
    (mine / name).write_text("mine")
    root = Path(__file__).parents[1]
    report = ["report", str(root / "tests/store/format_1")]
    for words in SEARCH.split(), report, ["analyze", str(root / "examples/curves.csv")]:
        assert main([*words, f"out={mine}"]) == 2
        assert name in capsys.readouterr().err
        assert [path.read_text() for path in mine.iterdir()] == ["mine"]


def test_an_unwritable_out_is_one_line(tmp_path, capsys):
    (tmp_path / "file").write_text("mine")
    assert main([f"out={tmp_path / 'file' / 'out'}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "out: cannot write" in line and (tmp_path / "file").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize(
    "preset", ["nw_l5", "nw_l4", "nw_depth", "nw_suffix", "multiplication", "addition"]
)
def test_each_paper_scale_preset_trains_at_its_true_shape(preset, tmp_path):
    # fp32, because a CPU without bf16 instructions takes minutes over these.
    few = "size=500 seed=0 protocol.max_updates=2 task.held_out=8 study.train_sample=8"
    depth = 3 if preset in ("nw_l4", "nw_depth") else 6
    (trial,) = train(f"+sweep={preset} {few} model.depth={depth} protocol.precision=fp32", tmp_path)
    assert trial.last("updates") == 2 and trial.last("loss") < 5
    assert trial.parameters > 12 * depth * (64 * depth) ** 2
