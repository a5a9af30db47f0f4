"""Tables and figures from made-up trials whose right answers are known."""

import dataclasses
import statistics

import pandas as pd
import pytest

import memlab
from memlab.cli import main
from memlab.report.files import spreadsheet_safe
from memlab.store.files import Store
from memlab.sweep.compose import compose
from memlab.training.job import GROUPS
from tests.support import crossing_at, invent, tables

NW = "+sweep=nw_l5 size=1k,2k,4k,100k protocol.eval_every=1000"
TIMES = {1000: 90_000, 2000: 20_000, 4000: 10_000, 100_000: 30_000}


def fits_up_to(limits):
    def curve_for(spec):
        fitted = spec.size <= limits[spec.seed]
        curve = {"updates": [1], "epochs": [1], "loss": [1.0], "train": [float(fitted)]}
        return "fitted" if fitted else "plateau", curve

    return curve_for


def valley(spec):
    return crossing_at(TIMES[spec.size] + 1000 * spec.seed, 50_000, 1000)


def test_the_threshold_summary_stands_beside_the_published_row(tmp_path, capsys):
    limits = [0, 10, 30, 45, 500]
    overrides = "+sweep=transformer_64k model.num_layers=1 model.num_heads=4,8 study.max_size=100"
    invent(overrides, tmp_path, fits_up_to(limits))
    assert main(["report", str(tmp_path)]) == 0
    seeds = pd.read_csv(tmp_path / "thresholds.csv").head(5)
    assert seeds["threshold"].tolist() == [0, 10, 30, 45, 100]
    assert seeds["first_failure"].fillna(-1).tolist() == [1, 11, 31, 46, -1]
    assert seeds["lower_bound"].tolist() == [False] * 4 + [True]
    assert seeds["bits_per_parameter"][1] == pytest.approx(10 * 33.219 / 1000, rel=1e-4)
    row = memlab.load(tmp_path).threshold_summary.iloc[0]
    assert (row["mean"], row["median"], row["published_mean"]) == (37, 30, 57.4)
    assert row["std"] == pytest.approx(statistics.stdev([0, 10, 30, 45, 100]))
    printed = capsys.readouterr().out
    assert "at least 37" in printed and "57.4" in printed and "a lower bound" in printed
    drawn = {path.stem for path in tmp_path.glob("figures/*.png")}
    assert drawn == {"threshold_vs_depth", "threshold_vs_heads", "by_settings", "comparisons"}


def test_an_unfinished_search_has_no_threshold(tmp_path, capsys, no_figures):
    invent("seed=[0,1]", tmp_path, fits_up_to([9, 99]), lambda spec: spec.size > 20)
    main(["report", str(tmp_path)])
    results = memlab.load(tmp_path)
    assert results.thresholds["threshold"].isna().tolist() == [False, True]
    assert results.threshold_summary[["seeds", "mean", "unfinished"]].values.tolist() == [[1, 9, 1]]
    assert results.unfinished[["seed", "size"]].values.tolist() == [[1, 32]]
    assert "1 run unfinished" in capsys.readouterr().out
    invent("seed=[0,1]", tmp_path, fits_up_to([9, 99]))
    main(["report", str(tmp_path)])
    assert not (tmp_path / "unfinished.csv").exists()


@pytest.mark.slow
def test_configurations_are_never_pooled_and_rows_can_be_typed_back(tmp_path, no_figures):
    invent("model.budget=10k,30k seed=[0,1] protocol.clip=1,null", tmp_path, fits_up_to([3, 5]))
    invent("model=transformer study.max_size=2,4", tmp_path, fits_up_to([3]))
    invent(NW, tmp_path, valley)
    main(["report", str(tmp_path)])
    assert memlab.load(tmp_path).threshold_summary["seeds"].tolist() == [2, 2, 2, 2, 1, 1]
    assert len(memlab.load(tmp_path).trials) == len(list(tmp_path.glob("trials/*")))
    for name in ("threshold_summary", "sweet_spot"):
        table = pd.read_csv(tmp_path / f"{name}.csv", dtype=str).drop_duplicates("configuration")
        for _, row in table.iterrows():
            typed = [
                f"{k}={v}" for k, v in row.items() if k.split(".")[0] in GROUPS and pd.notna(v)
            ]
            typed += ["protocol.clip=null"] * pd.isna(row["protocol.clip"])
            typed += ["size=1"] * (name == "sweet_spot")
            assert compose(typed).jobs[0].manifest.configuration == row["configuration"]


@pytest.mark.slow
def test_censored_runs_count_and_unfinished_ones_do_not(tmp_path, capsys):
    invent(NW, tmp_path, valley, lambda spec: (spec.size, spec.seed) == (100_000, 4))
    main(["report", str(tmp_path)])
    results = memlab.load(tmp_path)
    summary = results.crossing_summary.query("split == 'val' and level == 0.98").fillna(-1)
    columns = [
        "size",
        "runs",
        "crossed",
        "median",
        "restricted_mean",
        "published_mean",
        "unfinished",
    ]
    assert summary[columns].round().values.tolist() == [
        [1000, 5, 0, -1, 50_000, -1, 0],
        [2000, 5, 5, 22_000, 22_000, 20_175, 0],
        [4000, 5, 5, 12_000, 12_000, 14_000, 0],
        [100_000, 4, 4, 31_000, 31_500, 36_475, 1],
    ]
    censored = results.crossings.query("censored")
    assert set(censored["size"]) == {1000} and set(censored["updates"]) == {50_000}
    spot = results.sweet_spot.iloc[-1]
    assert (spot["critical_size"], spot["sweet_spot"], spot["verdict"]) == (2000, 4000, "interior")
    assert spot["slowdown_low"] < 31 / 12 < spot["slowdown_high"]
    assert results.train_speedup["verdict"].iloc[-1] == "earlier"
    printed = capsys.readouterr().out
    assert "14,000" in printed and "with 1 run unfinished" in printed
    assert len(list(tmp_path.glob("figures/crossings*.png"))) == 3


def test_diverged_runs_do_not_flatter_the_median(tmp_path):
    def mostly_diverging(spec):
        return valley(spec) if spec.seed == 0 else ("diverged", crossing_at(9999, 1000, 1000)[1])

    invent(f"{NW} size=4k", tmp_path, mostly_diverging)
    results = memlab.load(tmp_path)
    assert set(results.crossings.query("censored")["updates"]) == {1000}
    assert results.crossing_summary["median"].isna().all()


@pytest.mark.slow
def test_the_gap_is_train_minus_suffix_beside_validation(tmp_path):
    def probed(spec):
        outcome, curve = crossing_at(200, 200)
        return outcome, curve | {"train": [0.75, 1.0], "val": [0.4, 1.0], "suffix": [0.25, 0.5]}

    invent("+sweep=nw_suffix_cpu size=1k study.levels=[0.3]", tmp_path, probed)
    main(["report", str(tmp_path)])
    assert set(pd.read_csv(tmp_path / "curves.csv")["gap"]) == {0.5}
    assert "0.50 / 0.40" in (tmp_path / "summary.md").read_text()
    assert {"gap", "suffix"} < {path.stem for path in tmp_path.glob("figures/*.png")}


@pytest.mark.slow
def test_report_merges_folders_as_if_one_machine_had_run_them(tmp_path, no_figures):
    a, b, merged, whole = (tmp_path / name for name in ("a", "b é", "merged", "whole"))
    invent(f"{NW} seed=[0,1,2]", a, valley)
    invent(f"{NW} seed=[2,3,4]", b, valley)
    invent(NW, whole, valley)
    before = sorted(a.rglob("*"))
    assert main(["report", str(a), str(b), f"out={merged}"]) == main(["report", str(whole)]) == 0
    assert tables(merged) == tables(whole) and sorted(a.rglob("*")) == before
    assert main(["report", str(a), str(b)]) == 2
    assert main(["report", str(tmp_path / "missing")]) == 1


@pytest.mark.parametrize("name", ['=1+1, "x"', "two\nlines", "a\rb", "a\u2028b\x0c", "\udcff"])
def test_a_users_name_stays_text_in_a_spreadsheet(name, tmp_path, no_figures):
    invent("seed=[0,1]", tmp_path, fits_up_to([1, 2]))
    store = Store(tmp_path)
    ((manifest,), _), (path,) = store.manifests(), tmp_path.glob("jobs/*")
    path.unlink()
    store.save_manifest(dataclasses.replace(manifest, sweep=name))
    assert main(["report", str(tmp_path)]) == 0
    wanted = name.replace("=", "'=").replace("\r", "\n").replace("\udcff", "?")
    assert pd.read_csv(tmp_path / "thresholds.csv")["sweep"].tolist() == [wanted] * 2


def test_no_column_of_any_table_holds_a_live_formula():
    cells = ["=1+1", "+cmd", "-x", "@SUM(A1)", " =1", "\t=1"]
    table = pd.DataFrame({"wrote": cells, "=heading": pd.array(cells, "string"), "loss": -1.5})
    safe = spreadsheet_safe(table)
    assert list(safe) == ["wrote", "'=heading", "loss"] and set(safe["loss"]) == {-1.5}
    assert list(safe["wrote"]) == list(safe["'=heading"]) == [f"'{cell}" for cell in cells]


def test_after_a_file_is_edited_the_answer_is_about_the_version_that_was_run_last(tmp_path):
    def run_on(rows):
        (tmp_path / "facts.csv").write_text("input,target\n" + "\n".join(rows))
        words = f"task=file task.path={tmp_path}/facts.csv seed=[0,1]"
        invent(words, tmp_path / "out", fits_up_to([len(rows)] * 2))
        return memlab.load(tmp_path / "out")

    short, long = ([f"q{n},a{n}" for n in range(count)] for count in (4, 9))
    run_on(short)
    for rows in long, short:
        results = run_on(rows)
        summary = results.summary()
        assert f" {len(rows)} examples" in summary.findings[0] and results.effects.empty
        assert any("before your data or code was changed" in text for text in summary.warnings)
        assert not summary.next_steps and len(results.thresholds) == 4
