import io
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

import memlab
from memlab.cli import main
from memlab.logs.analyze import TABLE_NAMES
from memlab.logs.options import from_words

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "curves.csv"
SWEEP = ROOT / "tests" / "store" / "format_1"


@pytest.mark.slow
def test_the_example_gives_an_answer_tables_and_figures(tmp_path, capsys):
    assert main(["analyze", str(EXAMPLE), f"out={tmp_path}"]) == 0
    assert "N = 8,000 takes 1.89 times as long as N = 2,000" in capsys.readouterr().out
    assert {path.stem for path in tmp_path.glob("*.csv")} == set(TABLE_NAMES) - {
        "comparisons",
        "effects",
    }
    assert {path.stem for path in tmp_path.glob("figures/*.png")} >= {"crossings_by_seed"}
    assert not (tmp_path / "figures" / "crossings_in_epochs.png").exists()
    found = pd.read_csv(tmp_path / "sweet_spot.csv").set_index("level")
    assert list(found.index) == [0.1, 0.2, 0.3, 0.5, 0.9, 0.98]
    assert found.loc[0.98, ["sweet_spot", "verdict"]].tolist() == [2000, "interior"]


def test_a_sweeps_curves_give_the_sweeps_own_tables():
    sweep, logs = memlab.load(SWEEP), memlab.analyze(SWEEP / "curves.csv")
    for name in ("crossings", "crossing_summary", "sweet_spot", "train_speedup"):
        ours, theirs = logs.measured[name], sweep.measured[name]
        assert list(ours) == list(theirs)
        if "split" in theirs:
            theirs = theirs[theirs["split"] != "suffix"].reset_index(drop=True)
        known = ours.columns.difference(["epochs", "median_epochs", "configuration"])
        pd.testing.assert_frame_equal(ours[known], theirs[known])


def test_each_split_of_each_run_is_censored_where_it_ends(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(
        "size,seed,updates,train,val\n"
        "1,a,10,0.1,0.1\n1,a,15,0.2,\n"
        "1,b,20,0.1,0.8999999761581421\n"  # 0.9 in float32
        "1,c,40,0.1,0.9\n"
        "2,a,30,0.1,0.89999\n"
    )
    results = memlab.analyze(path, levels=[0.9])
    runs = results.crossings.set_index(["split", "size", "seed"]).sort_index()
    assert runs.loc["train", "updates"].tolist() == [15, 20, 40, 30]
    assert runs.loc["val", "updates"].tolist() == [10, 20, 40, 30]
    assert runs.loc["val", "censored"].tolist() == [True, False, False, True]

    # Run a leaves before any crossing, so b and c carry half each. Extended, it would make 33.3.
    val = results.crossing_summary.query("split == 'val'")
    assert val[["median", "restricted_mean", "study.horizon"]].iloc[0].tolist() == [20, 30, 40]
    assert val[["median", "restricted_mean"]].iloc[1].isna().all()
    shorter = memlab.analyze(path, levels=[0.9], horizon=30).crossing_summary
    assert shorter.query("split == 'val'")["restricted_mean"].tolist() == [25, 30]


@pytest.mark.slow
def test_a_log_without_train_is_drawn_and_its_names_stay_text(tmp_path, capsys):
    path, out = tmp_path / "log.csv", tmp_path / "out"
    path.write_text('size,seed,updates,val\n5k,=1+1,0,1\n5k,"a,b",10,0\n9k,NA,10,\n')
    assert main(["analyze", str(path), f"out={out}", "levels=0.5"]) == 0
    printed = capsys.readouterr().out
    assert "to update 10 " in printed and "columns.train=" in printed and "earlier" not in printed
    written = pd.read_csv(out / "crossings.csv", keep_default_na=False)
    assert written["seed"].tolist() == ["'=1+1", "a,b", "NA"]


def test_out_may_be_reused_and_other_files_in_it_are_kept(tmp_path, no_figures):
    (tmp_path / "trials.csv").write_text("mine")
    for level in 0.5, 0.9:
        results = memlab.analyze(EXAMPLE, tmp_path, [level])
    assert (tmp_path / "trials.csv").read_text() == "mine"
    expected = pd.read_csv(io.StringIO(results.sweet_spot.to_csv(index=False)))
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "sweet_spot.csv"), expected)


def test_neither_an_input_nor_a_sweep_is_written_over(tmp_path, capsys):
    own = Path(shutil.copy(EXAMPLE, tmp_path))
    (tmp_path / "link.csv").symlink_to(own)
    sweep = shutil.copytree(SWEEP, tmp_path / "sweep")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    for source, out, message in [
        (own, tmp_path, "would overwrite the input"),
        (own, tmp_path / "new" / "..", "would overwrite the input"),
        (tmp_path / "link.csv", tmp_path, "would overwrite the input"),
        (EXAMPLE, tmp_path, "which analyze did not write"),
        (own, sweep, "a sweep's results folder"),
        (own, sweep / "trials", "a sweep's results folder"),
    ]:
        assert main(["analyze", str(source), f"out={out}", "levels=0.5"]) == 2
        assert message in capsys.readouterr().err
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("level=0.5", "did you mean levels?"),
        ("levels=[50,98]", "levels=50.0: must be from"),
        ("levels=high", "write shares"),
        ("columns.vall=x", "did you mean val?"),
        ("columns.train=val", "also the column for val"),
        ("out=again", "out: given twice"),
        ("percent=maybe", "must be true or false"),
        ("absent.csv", "absent.csv: cannot be read"),
    ],
)
def test_a_wrong_word_is_one_line(tmp_path, capsys, word, message):
    assert main(["analyze", str(EXAMPLE), f"out={tmp_path}", word]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_names_and_paths_may_hold_any_character():
    words = ["runs/size=5k/m.csv", "out=o", "columns.val=eval/top 1, k=5", "columns.train=null"]
    assert from_words([*words, "columns.seed='Run name'"]) == {
        "files": ["runs/size=5k/m.csv"],
        "out": "o",
        "columns": {"val": "eval/top 1, k=5", "train": None, "seed": "Run name"},
    }


@pytest.mark.slow
def test_analyze_does_not_import_torch():
    code = "import sys, memlab.logs.analyze; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


@pytest.mark.slow
def test_a_command_that_is_killed_while_it_draws_leaves_no_figure_behind(tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    def pictures(results):
        shown = "other" if results.curves["size"].max() < 100 else "own"
        yield shown, "A caption.", Figure(figsize=(1, 1))
        if shown == "other":
            raise Killed

    monkeypatch.setattr("memlab.report.drawing.pictures", pictures)
    other, out = tmp_path / "other.csv", tmp_path / "out"
    other.write_text("size,seed,updates,val\n5,0,10,1\n")
    memlab.analyze(EXAMPLE, out)
    with pytest.raises(Killed):
        memlab.analyze(other, out)
    memlab.analyze(EXAMPLE, out)
    assert {path.name for path in out.glob("figures/[!.]*")} == {"own.png", "own.pdf"}


@pytest.mark.parametrize(
    "rows",
    [
        "5,0,10,,1,a",
        pytest.param("5,0,10,0,0,a", marks=pytest.mark.slow),
        pytest.param("5,0,0,1,1,a", marks=pytest.mark.slow),
        pytest.param("5,0,10,,0,a 5,0,10,,0,b", marks=pytest.mark.slow),
        pytest.param("5,0,10,,0,a 9,0,10,,,b", marks=pytest.mark.slow),
    ],
)
def test_a_row_for_each_group_gives_an_answer_and_figures(rows, write):
    path = write("\n".join(["size,seed,updates,train,val,kind", *rows.split()]))
    results = memlab.analyze(path, levels=[0.5], columns={"group": "kind"})
    assert "validation accuracy" in results.summary().findings[0] and results.figures()


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json", ".parquet"])
def test_a_table_with_no_rows_is_refused_in_one_line(suffix, tmp_path, capsys):
    empty = pd.DataFrame(columns=["size", "seed", "updates", "val"], dtype=float)
    contents = {
        ".csv": empty.to_csv(index=False).encode(),
        ".jsonl": b"",
        ".json": b"[]",
        ".parquet": empty.to_parquet(),
    }
    path = tmp_path / f"log{suffix}"
    path.write_bytes(contents[suffix])
    assert main(["analyze", str(path), f"out={tmp_path / 'out'}"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert str(path) in line and not (tmp_path / "out").exists()
