"""The real W&B client and its commands, against a stand-in server."""

import json
import os
import shlex
import socket
import subprocess
import sys

import pytest
import wandb

import memlab
from memlab.cli import main
from memlab.training.stack import Stack
from tests.report.wandb_server import KEY, StandIn
from tests.support import CROSSING, SEARCH, run_command, wait_until

CURVES = [*CROSSING.split(), "size=20", "logger.mode=online", "out=out"]
FALLBACK = "the W&B server cannot be used"
# wandb-workspaces uses a form that pydantic has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:wandb_workspaces")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A stand-in that the client is pointed at, with its key, in a home of its own."""
    wandb.teardown()
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    with StandIn() as stand_in:
        for name, value in {
            "NETRC": tmp_path / "netrc",
            "WANDB_CONFIG_DIR": tmp_path / "config",
            "WANDB_CACHE_DIR": tmp_path / "cache",
            "WANDB_DATA_DIR": tmp_path / "data",
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_BASE_URL": stand_in.url,
            "WANDB_API_KEY": KEY,
        }.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setenv("WANDB_SILENT", "")  # so that memlab's own value is undone afterwards
        monkeypatch.delenv("WANDB_SILENT")
        yield stand_in
        wandb.teardown()


def wandb_command(*words):
    command = [sys.executable, "-m", "wandb", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_whole(run, results, seed):
    """The server has this job's every point, its result and its end."""
    key, curve = f"size_20/seed_{seed}", results.curves.query(f"seed == {seed}")
    for column in ("updates", "loss", "val"):
        assert [row[f"{key}/{column}"] for row in run["history"].values()] == list(curve[column])
    row = next(results.crossings.query(f"seed == {seed}").itertuples())
    name = f"{key}/{row.split}_{row.level}/{'censored_at' if row.censored else 'crossed_at'}"
    assert run["summary"][name.replace(".", "_")] == row.updates
    assert run["exit_code"] == 0 and run["config"]["seed"] == [seed]


def uploaded(run, key):
    return run["files"][run["summary"][key]["path"]]


@pytest.mark.slow
def test_after_wandb_login_a_sweep_goes_to_that_host(server, no_figures, monkeypatch, caplog):
    monkeypatch.delenv("WANDB_BASE_URL")
    monkeypatch.delenv("WANDB_API_KEY")
    wandb_command("login", "--host", server.url, KEY)
    results = memlab.run([*CURVES, "logger.project=mine", "logger.entity=team"])
    run = server.named("gpt")
    assert_whole(run, results, 0)
    assert (run["project"], run["entity"], run["groupName"]) == ("mine", "team", "out")
    table = json.loads(uploaded(server.named("summary"), "tables/crossings"))
    assert table["columns"] == list(results.crossings) and FALLBACK not in caplog.text


@pytest.mark.parametrize(("key", "said"), [("", "no key for {}; run `wandb login`"), ("x", "40+")])
def test_online_with_no_usable_key_is_refused_before_training(
    key, said, server, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("WANDB_API_KEY", key)
    assert main(CURVES) == 2
    assert said.format(server.url) in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize("fault", ["down", "hung", "another key"])
@pytest.mark.slow
def test_a_server_that_opens_no_run_is_asked_once_in_each_command(
    fault, server, no_figures, tmp_path, monkeypatch, caplog
):
    modes, init = [], wandb.init
    monkeypatch.setattr(wandb, "init", lambda **given: modes.append(given["mode"]) or init(**given))
    if fault == "another key":
        monkeypatch.setenv("WANDB_API_KEY", "9" * 40)
    else:
        monkeypatch.setenv("WANDB_INIT_TIMEOUT", "0.3")
        server.down = True
    if fault == "hung":
        server.shutdown()  # its port still takes connections, and nothing reads them
    for commands, seeds in enumerate(["0,1", "2,3"], 1):
        assert memlab.run([*CURVES, f"seed={seeds}", "workers=1"]).curves.size
        assert modes == ["online", "offline", "offline", "offline"] * commands
        assert caplog.text.count(FALLBACK) == commands
    assert len(list(tmp_path.glob("out/wandb/offline-run-*"))) == 6
    assert not list(tmp_path.glob("out/wandb/run-*"))


@pytest.mark.slow
def test_a_server_that_goes_away_gets_everything_from_the_command_in_the_warning(
    server, no_figures, monkeypatch, caplog
):
    step = Stack.training_step

    def step_then_lose_the_server(self, segment, index):
        if index == 2 and not server.down:
            wait_until(lambda: any(run["history"] for run in list(server.runs.values())))
            server.down = True
        step(self, segment, index)

    monkeypatch.setattr(Stack, "training_step", step_then_lose_the_server)
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "1")
    monkeypatch.setenv("WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL", "0.1")
    results = memlab.run([*CURVES, "seed=0,1", "workers=1", "out=my out"])
    (warning,) = (message for message in caplog.messages if FALLBACK in message)
    assert len(server.runs) == 1 and "exit_code" not in server.named("seed=0")

    wandb.teardown()
    server.down = False
    advice = warning.partition("later with: ")[2]
    subprocess.run(
        f"{shlex.quote(sys.executable)} -m {advice}", shell=True, check=True, timeout=120
    )
    for seed in (0, 1):
        assert_whole(server.named(f"seed={seed}"), results, seed)
    assert len(server.runs) == 3


@pytest.mark.slow
def test_workers_share_one_warning_when_the_port_is_closed(server, tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and it never listens
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("WANDB_INIT_TIMEOUT", "2")
        done = run_command(*CURVES, "seed=0,1,2,3", "workers=2", "kernels=false")
    assert done.returncode == 0 and done.stderr.count(f"{FALLBACK} (no answer)") == 1, done.stderr
    assert "wandb:" not in done.stderr
    assert len(list(tmp_path.glob("out/wandb/offline-run-*"))) == 5


@pytest.mark.slow
def test_a_moved_folder_syncs_its_curves_tables_and_figures(server, tmp_path):
    results = memlab.run([*CURVES, "logger.mode=offline", "seed=0,1", "workers=1"])
    wandb.teardown()
    assert not server.runs
    moved = (tmp_path / "out").rename(tmp_path / "elsewhere")
    wandb_command("sync", *moved.glob("wandb/offline-run-*"))
    assert_whole(server.named("seed=1"), results, 1)
    summary, figures = server.named("summary"), list(moved.glob("figures/*.png"))
    for name, table in results.summary_tables().items():
        sent = json.loads(uploaded(summary, f"tables/{name}"))
        assert sent["columns"] == list(table) and len(sent["data"]) == len(table)
    assert figures and all(
        uploaded(summary, f"figures/{p.stem}") == p.read_bytes() for p in figures
    )


@pytest.mark.slow
def test_wandb_leet_reads_offline_runs_back(server, no_figures):
    results = memlab.run([*SEARCH.split(), "study.max_size=4", "out=out"])
    wandb.teardown()
    runs = json.loads(wandb_command("leet", "runs", "out/wandb", "--summary-keys", "threshold_*"))
    runs = {run["name"]: run for run in runs["runs"]}
    assert [runs[name]["state"] for name in ("mlp", "summary")] == ["finished", "finished"]
    assert runs["mlp"]["summary"]["threshold_mean"] == results.threshold_summary["mean"].item()
    history = json.loads(wandb_command("leet", "history", runs["mlp"]["file"], "--keys", "*/size"))
    assert history["axes"] == {"seed_0/size": "seed_0/probe"}
    assert [row["seed_0/size"] for row in history["rows"]] == list(results.trials["size"])


@pytest.mark.slow
def test_the_workspace_is_saved_and_shows_more_than_ten_runs(server, no_figures, capsys):
    memlab.run([*SEARCH.split(), "study.max_size=2", "logger=none", "out=out"])
    assert main(["dashboard", "out", "logger.entity=team", "logger.project=mine"]) == 0
    assert f"{server.url}/team/mine?nw=" in capsys.readouterr().out
    (view,) = server.views
    spec = json.loads(view["spec"])["section"]
    assert (view["entityName"], view["projectName"]) == ("team", "mine")
    assert spec["settings"]["maxRuns"] == 100


@pytest.mark.slow
def test_a_workspace_that_cannot_be_saved_is_one_line(server, no_figures, tmp_path, capsys):
    memlab.run([*SEARCH.split(), "study.max_size=2", "logger=none", "out=out"])
    server.down = True
    assert main(["dashboard", "out", "logger.entity=team"]) == 1
    assert f"{server.url} did not save it" in capsys.readouterr().err
    assert (tmp_path / "out/dashboard.json").exists()
