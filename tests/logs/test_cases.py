"""Small logs whose right answers are known, analyzed with the words that a user would type."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

import memlab
from memlab.cli import main
from memlab.errors import MemlabError
from memlab.logs.options import from_words

CASES = Path(__file__).parent / "cases"


@pytest.fixture(autouse=True)
def among_the_cases(monkeypatch):
    monkeypatch.chdir(CASES)
    monkeypatch.setattr("memlab.report.drawing.write_figures", lambda *_: {})


def analyze(line):
    return memlab.analyze(**from_words([*shlex.split(line), "out=unused"]) | {"out": None})


def crossed(results, split="val"):
    table = results.crossings
    return table.loc[(table["split"] == split) & ~table["censored"], "updates"].tolist()


@pytest.fixture
def printed(tmp_path, capsys):
    def printed(line):
        assert main(["analyze", *shlex.split(line), f"out={tmp_path}"]) == 0
        return capsys.readouterr().out

    return printed


def test_a_dip_is_no_sweet_spot_when_the_largest_size_is_fastest(printed, tmp_path):
    assert "More data slows" not in printed("dip_then_fastest.csv levels=[0.98]")
    (row,) = pd.read_csv(tmp_path / "sweet_spot.csv").itertuples()
    assert row.sweet_spot == 100_000 and row.verdict != "interior"


def test_one_size_alone_crossed_and_its_median_has_two_ends(printed, tmp_path):
    text = printed("one_size_crossed.csv levels=[0.98]")
    assert "At N = 400" in text and "2 of 2 runs" in text and "no other size" in text
    assert "More data" not in text
    summary = pd.read_csv(tmp_path / "crossing_summary.csv").set_index("size")
    assert summary.loc[400, ["median", "median_high"]].tolist() == [250, 1200]


def test_epochs_become_updates():
    line = "epochs.csv offset=1 levels=[0.9]"
    results = analyze(f"{line} columns.epochs=epoch batch_size=25")
    assert results.crossing_summary["median"].tolist() == [1680, 480, 880, 1696]
    assert results.crossing_summary["median_epochs"].tolist() == [420, 60, 55, 53]
    assert results.sweet_spot[["verdict", "sweet_spot"]].iloc[0].tolist() == ["interior", 200]


def test_validating_once_an_epoch_makes_no_sweet_spot(write):
    """The two larger sizes cross near update 100, which shows only at the end of an epoch."""
    lines = ["size,seed,updates,val"]
    for size, crossing in {100: 900, 400: 100, 40_000: 100}.items():
        for seed in range(8):
            updates = range(size // 100, 1300, size // 100)
            lines += [f"{size},{seed},{n},{int(n >= crossing + 4 * seed)}" for n in updates]
    path = write("\n".join(lines))
    results = analyze(f"{path} levels=[0.9]")
    assert results.sweet_spot[["verdict", "reason"]].iloc[0].tolist() == ["undecided", "coarse"]
    assert "More data slows" not in str(results.summary())


def test_percentages():
    names = "columns.updates=step columns.val=val_acc columns.train=train_acc"
    results = analyze(f"percent.csv size=50 seed=0 {names} percent=true levels=[0.5,0.98]")
    assert results.crossings["updates"].tolist() == [200, 300, 400, 400]
    assert crossed(results, "train") == [200, 300] and crossed(results) == []


def test_a_file_per_metric():
    line = "run_train.csv run_val.csv size=5 seed=0 columns.updates=Step columns.val=Value"
    results = analyze(f"{line} place=run_{{split}} levels=[0.5,0.9]")
    assert crossed(results, "train") == [5, 15] and crossed(results) == [30, 30]
    with pytest.raises(MemlabError, match="look like two metrics"):
        analyze(line)


SEEDS = "trial_wide_seed_1.csv trial_wide_seed_2.csv"


@pytest.mark.parametrize(
    ("line", "sizes", "updates"),
    [
        (f"{SEEDS} place=*_seed_{{seed}} size=9", [9, 9], [30, 40]),
        ("fractions.csv columns.size=fraction", [0.25, 0.5], [300, 200]),
        ("fractions.csv columns.size=fraction total=400", [100, 200], [300, 200]),
    ],
)
def test_runs_named_by_paths_and_fractions(line, sizes, updates):
    results = analyze(f"{line} levels=[0.98]")
    assert results.crossings["size"].tolist() == sizes and crossed(results) == updates


def test_what_is_not_known_is_asked_for_with_samples_and_blanks(write):
    history = [{"epoch": n, "step": 100 * n, "eval_accuracy": n / 2} for n in (1, 2)]
    state = {"global_step": 200, "num_train_epochs": 2, "log_history": history}
    pandas_index = ",_step,_runtime,train/step,eval/accuracy\n0,0,1.5,100,0.5\n1,1,3.1,200,1\n"
    for path, sample, blanks in [
        (write(json.dumps(state), "state.json"), "'num_train_epochs' ('2')", ""),
        (write(pandas_index), "'train/step' ('100')", " columns.updates=NAME"),
    ]:
        with pytest.raises(MemlabError) as caught:
            analyze(f"{path}")
        message, _, command = str(caught.value).partition("python -m memlab analyze ")
        assert sample in message and command == f"{path}{blanks} size=N seed=S"
        filled = command.replace("=NAME", "=train/step").replace("=N", "=7").replace("=S", "=0")
        results = analyze(f"{filled} levels=[0.5,0.98]")
        assert crossed(results) == [100, 200] and not results.notes


def test_each_group_has_the_tables_that_it_has_alone(printed, write, tmp_path):
    logs = {"=b": "dip_then_fastest.csv", "a": "one_size_crossed.csv"}
    both = pd.concat(pd.read_csv(file).assign(optimizer=name) for name, file in logs.items())
    path = write(both.to_csv(index=False), "in/log.csv")
    line = f"{path} columns.group=optimizer levels=[0.98]"
    together = analyze(line)
    for name, file in logs.items():
        alone = analyze(f"{file} levels=[0.98] horizon=34k")
        for table in alone.measured:
            ours, theirs = together.table(table), alone.table(table).drop(columns="configuration")
            ours = ours.loc[ours["group"] == name, theirs.columns].reset_index(drop=True)
            assert ours.astype(object).equals(theirs.astype(object))
    assert "a against =b is undecided, because the sizes tried" in printed(line)
    assert pd.read_csv(tmp_path / "sweet_spot.csv")["group"].tolist() == ["'=b", "a"]


def test_groups_that_are_measured_less_often_do_not_look_slower(tmp_path):
    rows = [
        f"{group},100,{seed},{update},{float(update >= 210 + 40 * seed)}"
        for group, step in (("often", 10), ("seldom", 200))
        for seed in range(8)
        for update in range(step, 1001, step)
    ]
    (tmp_path / "log.csv").write_text("\n".join(["kind,size,seed,updates,val", *rows]))
    results = memlab.analyze(tmp_path / "log.csv", levels=[0.9], columns={"group": "kind"})
    assert results.effects.query("question")["ratio"].item() == pytest.approx(1)
