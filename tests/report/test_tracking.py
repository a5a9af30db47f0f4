"""Real offline W&B runs, read back from their files."""

import json
import struct
from types import SimpleNamespace

import pandas as pd
import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

import memlab
from memlab.answers.figures import style as figures
from memlab.cli import main
from memlab.errors import SettingError, SweepError
from memlab.report.logger_base import logger_settings
from memlab.report.tracking import Tracker
from memlab.training.stack import Stack
from tests.support import CROSSING, SEARCH, TRANSFORMER

BLOCK = 32 * 1024
# wandb-workspaces uses a form that pydantic has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:wandb_workspaces")


@pytest.fixture(autouse=True)
def fresh_service(monkeypatch, request):
    if "dashboard" not in request.node.name:
        monkeypatch.setattr(figures, "write_figures", lambda *_: {})
    yield
    wandb.teardown()


def records(path):
    """The file is a LevelDB log: records are cut into fragments that never cross a block."""
    data, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := BLOCK - at % BLOCK) < 7:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):  # a whole record, or its last fragment
            yield Record.FromString(pending)
            pending = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_runs(out, summary=False):
    wandb.teardown()  # flushes the files
    runs = []
    for path in out.glob("wandb/offline-run-*/*.wandb"):
        run = {"history": [], "summary": {}, "axes": {}}
        for record in records(path):
            kind = record.WhichOneof("record_type")
            if kind == "run":
                run |= {"group": record.run.run_group, "config": values(record.run.config.update)}
                run["is_summary"] = record.run.job_type == "summary"
            elif kind == "history":
                run["history"].append(values(record.history.item))
            elif kind == "summary":
                run["summary"] |= values(record.summary.update)
            elif kind == "metric":
                run["axes"][record.metric.glob_name] = record.metric.step_metric
            elif kind == "exit":
                run["exit_code"] = record.exit.exit_code
        runs.append(run)
    return [run for run in runs if run["is_summary"] == summary]


def series(run, key):
    return [row[key] for row in run["history"] if key in row]


def test_each_job_is_a_run_with_its_config_probes_and_thresholds(tmp_path):
    overrides = "+sweep=mlp_10k model.num_layers=1,2 seed=[0,1] study.max_size=4 workers=1"
    results = memlab.run([*overrides.split(), f"out={tmp_path}"])
    runs = sorted(read_runs(tmp_path), key=lambda run: run["config"]["model.num_layers"])
    assert [run["config"]["model.hidden_size"] for run in runs] == [49, 41]
    for run in runs:
        mine = f"configuration == '{run['config']['configuration']}'"
        probes, thresholds = (
            results.trials.query(f"{mine} and seed == 1"),
            results.thresholds.query(mine),
        )
        assert (run["group"], run["exit_code"]) == ("mlp_10k", 0)
        assert series(run, "seed_1/size") == probes["size"].tolist()
        assert series(run, "seed_1/outcome") == probes["outcome"].tolist()
        assert run["summary"]["seed_1/threshold"] == thresholds["threshold"].iloc[1]
        assert run["summary"]["threshold_mean"] == thresholds["threshold"].mean()


@pytest.mark.slow
def test_curves_and_crossings_are_logged_against_updates(tmp_path):
    overrides = f"{CROSSING} size=[20,150] study.levels=[0.02,1] out={tmp_path}"
    results = memlab.run([*overrides.split(), "metrics=[val_loss]"])
    (run,) = read_runs(tmp_path)
    curve = results.curves.query("size == 150")
    assert run["axes"]["size_150/seed_0/*"] == "size_150/seed_0/updates"
    assert series(run, "size_150/seed_0/updates") == curve["updates"].tolist()
    for column in ("val", "val_loss"):
        assert series(run, f"size_150/seed_0/{column}") == curve[column].tolist()
    assert set(results.crossings["censored"]) == {True, False}
    for row in results.crossings.itertuples():
        key = f"size_{row.size}/seed_0/{row.split}_{row.level}".replace(".", "_")
        assert (
            run["summary"][f"{key}/{'censored_at' if row.censored else 'crossed_at'}"]
            == row.updates
        )


@pytest.mark.slow
def test_every_key_that_the_dashboard_names_is_in_a_run(tmp_path):
    search = f"{TRANSFORMER} study.max_size=2 protocol.max_epochs=3 seed=[0,1]"
    for overrides in (search, f"{CROSSING} size=[20,150] task.suffix_bits=1"):
        memlab.run([*overrides.split(), "metrics=[weight_norm]", f"out={tmp_path}"])
    summaries = read_runs(tmp_path, summary=True)
    runs = read_runs(tmp_path) + summaries
    assert [run["exit_code"] for run in summaries] == [0, 0]
    history = {key.split(".")[0] for run in runs for row in run["history"] for key in row}
    assert {"tables/threshold_summary", "tables/sweet_spot"} <= history

    assert main(["dashboard", str(tmp_path)]) == 0
    spec = json.loads((tmp_path / "dashboard.json").read_text())["section"]
    assert runs[0]["group"] in json.dumps(spec["runSets"])
    sections = {s["name"]: s["panels"] for s in spec["panelBankConfig"]["sections"]}
    assert list(sections) == ["Summary", "Thresholds", "Probes", "weight_norm", "Accuracy"]
    assert len(sections["weight_norm"]) == 4  # two searches and two curves
    known = history | {f"summary:{key}" for run in runs for key in run["summary"]}
    for config in (panel["config"] for panels in sections.values() for panel in panels):
        named = [config[axis] for axis in ("xAxis", "yAxis") if axis in config]
        named += config.get("metrics", []) + config.get("mediaKeys", [])
        assert named and set(named) <= known, config


@pytest.mark.slow
def test_a_failing_job_is_marked_and_listed_and_the_others_finish(tmp_path, monkeypatch, capsys):
    admit = Stack.admit

    def admit_badly(self, spec):
        return {1: lambda: 1 / 0, 2: exit}.get(spec.seed, lambda: admit(self, spec))()

    monkeypatch.setattr(Stack, "admit", admit_badly)
    with pytest.raises(
        SweepError, match=r"(?s)2 of 4 jobs failed.*seed=1: ZeroDiv.*seed=2: SystemExit"
    ):
        memlab.run(f"{SEARCH} seed=0,1,2,3 workers=1 out={tmp_path}".split())
    assert "seed=1 failed: ZeroDivisionError" in capsys.readouterr().err
    assert memlab.load(tmp_path).thresholds["finished"].tolist() == [True, False, False, True]
    codes = {run["config"]["seed"][0]: run["exit_code"] for run in read_runs(tmp_path)}
    assert codes == {0: 0, 1: 1, 2: 1, 3: 0}


@pytest.mark.parametrize("study", [SEARCH, "study=capacity", f"{CROSSING} size=20"])
@pytest.mark.slow
def test_a_stopped_job_is_marked_and_claims_no_result(study, tmp_path, no_figures):
    timer = "callbacks=timer callbacks.timer.duration.minutes=0"
    assert main(f"{study} {timer} out={tmp_path}".split()) == 0
    (run,) = read_runs(tmp_path)
    assert run["exit_code"] == 1
    claimed = {key for key in run["summary"] if not key.startswith("_")}  # not W&B's own
    assert claimed <= {"num_layers", "num_heads", "parameters", "lr"}


@pytest.mark.parametrize("broken", [(wandb, "init"), (wandb.Run, "log"), (wandb.Run, "finish")])
@pytest.mark.slow
def test_a_wandb_failure_costs_no_result(broken, tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(*broken, lambda *_, **__: 1 / 0)
        results = memlab.run(f"{SEARCH} out={tmp_path}".split())
    assert results.thresholds["finished"].all() and "W&B failed" in caplog.text


def test_each_run_has_its_own_id_whatever_the_shell_says(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "fromshell")
    monkeypatch.setenv("WANDB_RESUME", "must")
    memlab.run(f"{SEARCH} study.max_size=1 seed=0,1 workers=1 out={tmp_path}".split())
    ids = {path.stem for path in tmp_path.glob("wandb/offline-run-*/*.wandb")}
    assert len(ids) == 3 and "run-fromshell" not in ids  # two jobs, and the summary


@pytest.mark.slow
def test_a_long_table_is_logged_whole(tmp_path):
    Tracker({}, tmp_path, SimpleNamespace(sweep="s")).log_summary(
        {"long": pd.DataFrame({"n": range(12_000)})}
    )
    wandb.teardown()
    (path,) = tmp_path.glob("wandb/offline-run-*/files/media/table/**/*.json")
    assert json.loads(path.read_text())["data"] == [[n] for n in range(12_000)]


@pytest.mark.parametrize("name", [*(f"team{sign}memlab" for sign in "/\\#?%:"), "a" * 129])
def test_a_project_that_wandb_would_refuse_is_refused_at_once(name):
    with pytest.raises(wandb.Error):
        wandb.Settings(project=name)
    with pytest.raises(SettingError, match=r"^logger\.project="):
        logger_settings({"project": name})
