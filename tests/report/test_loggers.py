"""The CSV and TensorBoard loggers, and a user's own, read back and compared with the tables."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import memlab
from memlab.cli import main
from tests.support import CROSSING, SEARCH, wait_until

CURVES = [*CROSSING.split(), "size=[20,150]", "workers=1", "out=out"]
PROBES = [*SEARCH.split(), "study.max_size=4", "workers=1", "out=out"]
OWN = """
import json
from lightning import Callback
from lightning.pytorch import loggers

class Lines(loggers.Logger):
    name, version = "lines", 0

    def __init__(self, path, fails_at=None):
        self.path, self.fails_at = path, fails_at

    def write(self, call, *values):
        if call == self.fails_at:
            raise OSError("the line is down")
        with open(self.path, "a") as file:
            print(json.dumps([call, *values]), file=file)

    def log_hyperparams(self, params):
        self.write("settings", params)

    def log_metrics(self, metrics, step=None):
        self.write("own" if "steps" in metrics else "metrics", metrics, step)

    def finalize(self, status):
        self.write("finalize", status)

class MyWandb(loggers.WandbLogger):
    pass

class Counts(Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        module.log("steps", float(index))

class Stops(Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        trainer.should_stop = index == 1

def spread(model, inputs, targets):
    return model(inputs, targets).std()
"""
METRICS = "metrics=[val_loss,weight_norm,my_logging.spread]"
COLUMNS = ("loss", "train", "val", "val_loss", "weight_norm", "spread")
COUNTS = "+callbacks.counts._target_=my_logging.Counts"
LINES = ["logger._target_=my_logging.Lines", "logger.path=lines.jsonl"]


@pytest.fixture(autouse=True)
def own_code(tmp_path, monkeypatch):
    (tmp_path / "my_logging.py").write_text(OWN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def scalars(run):
    """Each tag's steps and values, as TensorBoard's own reader gives them."""
    events = EventAccumulator(str(run)).Reload()
    return {
        tag: ([e.step for e in events.Scalars(tag)], [e.value for e in events.Scalars(tag)])
        for tag in events.Tags()["scalars"]
    }


def text(run, tag):
    (event,) = EventAccumulator(str(run)).Reload().Tensors(f"{tag}/text_summary")
    return event.tensor_proto.string_val[0].decode()


def assert_curves_in_tensorboard(results, columns):
    for size, curve in results.curves.groupby("size"):
        (run,) = results.folder.glob(f"tensorboard/*/size_{size}/seed_0")
        logged = scalars(run)
        for column in columns:
            steps, values = logged[f"by_updates/{column}"]
            assert steps == list(curve["updates"]) and values == list(np.float32(curve[column]))


@pytest.mark.slow
def test_csv_has_the_curves_metrics_result_and_what_a_callback_logs(no_figures, tmp_path):
    results = memlab.run([*CURVES, "logger=csv", METRICS, COUNTS])
    (file,) = tmp_path.glob(f"out/csv/gpt-{results.settings.index[0]}/version_0/metrics.csv")
    logged = pd.read_csv(file)
    for size, curve in results.curves.groupby("size"):
        for column in COLUMNS:
            points = logged.set_index("step")[f"size_{size}/seed_0/{column}"].dropna()
            assert list(points.index) == list(curve["updates"])
            assert list(points) == pytest.approx(list(curve[column]), rel=1e-12)
    ends = logged.filter(regex="(crossed|censored)_at$").max()
    assert sorted(ends) == sorted(results.crossings["updates"])
    assert list(logged["steps"].dropna())[:3] == [0, 1, 2]
    assert "model.hidden_size: 16" in file.with_name("hparams.yaml").read_text()
    assert not (tmp_path / "out/wandb").exists()


@pytest.mark.slow
def test_tensorboard_has_the_curves_and_metrics_and_what_a_callback_logs(no_figures, tmp_path):
    results = memlab.run([*CURVES, "logger=tensorboard", METRICS, COUNTS])
    assert_curves_in_tensorboard(results, COLUMNS)
    (job,) = tmp_path.glob("out/tensorboard/gpt-*/version_0")
    assert scalars(job)["steps"][1][:3] == [0, 1, 2]
    assert "<td>model.hidden_size</td>" in text(job, "settings")


@pytest.mark.slow
def test_a_resumed_job_shows_each_point_once(no_figures):
    words = [*CURVES, "logger=tensorboard"]
    assert memlab.run([*words, "+callbacks.stop._target_=my_logging.Stops"]).trials.empty
    second = int(time.time())
    wait_until(lambda: int(time.time()) > second)  # event files are ordered by it
    assert_curves_in_tensorboard(memlab.run(words), ["loss"])


def test_tensorboard_has_a_searchs_probes_result_and_tables(no_figures, tmp_path):
    results = memlab.run([*PROBES, "logger=tensorboard", "metrics=[weight_norm]"])
    (job,) = tmp_path.glob("out/tensorboard/mlp-*")
    probes = scalars(job / "seed_0")
    assert probes["by_probe/size"][1] == list(results.trials["size"])
    assert len(probes["by_probe/weight_norm"][1]) == len(results.trials)
    mean = scalars(job / "version_0")["result/threshold_mean"][1]
    assert mean == list(results.threshold_summary["mean"])
    assert "<th>threshold</th>" in text(job.with_name("summary"), "tables/thresholds")


def test_any_logger_is_given_settings_then_points_and_is_closed_once(no_figures, tmp_path):
    results = memlab.run([*PROBES, *LINES, COUNTS])
    first, *calls, last = map(json.loads, (tmp_path / "lines.jsonl").read_text().splitlines())
    assert first[1]["model.hidden_size"] == 8 and last == ["finalize", "success"]
    assert {call[0] for call in calls} == {"metrics", "own"}
    probes = [(step, point["seed_0/size"]) for _, point, step in calls if "seed_0/size" in point]
    assert probes == list(enumerate(results.trials["size"], 1))
    assert calls[-1][1]["seed_0/threshold"] == results.thresholds["threshold"].item()


@pytest.mark.parametrize("call", ["settings", "metrics", "own", "finalize"])
@pytest.mark.slow
def test_a_failing_logger_gives_one_warning_and_costs_no_result(call, no_figures, caplog):
    words = [*PROBES, "seed=0,1", "study.max_size=1", *LINES, f"logger.fails_at={call}", COUNTS]
    assert memlab.run(words).thresholds["finished"].tolist() == [True, True]
    (warning,) = (message for message in caplog.messages if "Lines failed" in message)
    assert warning.endswith("the line is down")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("logger=tensorbord", "tensorboard"),
        ("logger=custom", "write FILE.NAME"),
        ("logger._target_=my_logging.Counts", "must be a subclass of"),
        ("logger._target_=my_logging.Lines", "'path'"),
        ("logger._target_=my_logging.MyWandb", "use logger=wandb"),
        ("logger=tensorboard logger.flush_sec=1", "'flush_sec'"),
        ("logger=csv logger.mode=online", "'mode'"),
        ("logger=csv logger.save_dir=../logs", "within `out`"),
    ],
)
def test_a_logger_that_cannot_work_is_refused_before_training(words, said, tmp_path, capsys):
    assert main([*PROBES, *words.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert said in line and not (tmp_path / "out").exists()


@pytest.fixture
def tensorboard(tmp_path):
    """The address of a real server that watches `out`."""
    log = tmp_path / "server.log"
    words = "--logdir out/tensorboard --host 127.0.0.1 --port 0 --reload_interval 1"
    with (
        log.open("w") as file,
        subprocess.Popen(
            [sys.executable, "-m", "tensorboard.main", *words.split()], stderr=file
        ) as server,
    ):
        try:
            address = re.compile(r"http://127\.0\.0\.1:\d+")
            wait_until(lambda: address.search(log.read_text()))
            yield address.search(log.read_text())[0]
        finally:
            server.terminate()


def in_chromium(url, screenshot):
    """The page's HTML once its scripts have run."""
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=1600,1300"
    flags += " --virtual-time-budget=20000 --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    words = [*flags.split(), "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    words += [f"--user-data-dir={screenshot.with_suffix('')}", f"--screenshot={screenshot}", url]
    return subprocess.run(
        ["chromium", *words], capture_output=True, text=True, check=True, timeout=180
    ).stdout


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_sweep_is_seen_in_a_browser(tensorboard, tmp_path):
    def served(path):
        with urlopen(f"{tensorboard}/data/{path}") as answer:
            return json.load(answer)

    results = memlab.run([*CURVES, "protocol.lr=0.01,0.02", "logger=tensorboard", METRICS])
    figures = {f"figures/{path.stem}" for path in tmp_path.glob("out/figures/*.png")}
    wait_until(lambda: set(served("plugin/images/tags").get("summary", ())) == figures)
    runs = [run for run in served("runs") if "/seed_" in run]
    assert len(runs) == len(results.trials) == 4

    page = in_chromium(f"{tensorboard}/?smoothing=0#timeseries", tmp_path / "curves.png")
    assert all(run in page for run in runs)
    assert all(f"by_updates/{column}" in page for column in COLUMNS)
    last_losses = results.curves.groupby(["configuration", "size"])["loss"].last()
    assert all(f"{loss:.4f}".rstrip("0") in page for loss in last_losses)  # under the chart

    # The Text tab is drawn in a shadow DOM, which Chromium does not dump.
    (findings,) = served("plugin/text/text?run=summary&tag=findings/text_summary")
    assert results.summary().findings[0] in findings["text"]
