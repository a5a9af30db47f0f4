"""Short ways to build jobs and stacks, and to run the real command."""

import functools
import math
import re
import shlex
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pandas as pd
import torch

from memlab.errors import SweepError
from memlab.store.migrations import declarations
from memlab.store.trial import Trial, TrialSpec
from memlab.sweep import rounds
from memlab.sweep.compose import compose
from memlab.training.data import StackData
from memlab.training.evaluation import NoListener
from memlab.training.fit import fit
from memlab.training.stack import Stack

CPU = torch.device("cpu")
MLP = "model=mlp model.hidden_size=24 model.num_layers=2"
TRANSFORMER = "model=transformer model.hidden_size=16 model.d_ff=37 model.num_layers=2"
GPT = "model=gpt model.hidden_size=16 model.num_heads=2"
# A search and a crossing study that each train in about a second.
SEARCH = (
    "model.hidden_size=8 task.length=3 task.vocabulary=4 protocol=memorization "
    "protocol.max_epochs=60 protocol.lr=0.1"
)
CROSSING = (
    f"{GPT} model.num_layers=1 study=crossing task=needleman_wunsch task.length=2 task.held_out=40 "
    "protocol.batch_size=16 protocol.max_updates=45 protocol.eval_every=10 protocol.lr=2e-2 "
    "protocol.warmup_updates=5"
)


def words_of(overrides):
    """With the first paper's protocol, which is quick, unless the words choose one."""
    chosen = re.search(r"(^| )(\+sweep=|protocol=|study=(?!threshold)|study._target_)", overrides)
    return [*overrides.split(), *["protocol=memorization"] * (not chosen)]


@functools.cache
def job_for(overrides, out="unused"):
    (job,) = compose([*words_of(overrides), "logger=none", f"out={out}"]).jobs
    return job


def stack_for(job, trials, device=CPU):
    """`trials` holds (size, seed) pairs."""
    stack = Stack(job, StackData(job, device), len(trials))
    for size, seed in trials:
        stack.admit(TrialSpec(job.manifest.recipe, size, seed))
    return stack


def advance(stack, updates):
    """Trains for `updates` with no evaluation, and returns the batches."""
    batches = []
    for slot in stack.data.slots:
        slot.next_evaluation = slot.updates + updates
    while len(batches) < updates:
        segment = stack.data.segment()
        stack.training_step(segment, 0)
        batches += segment
    return batches


def train(overrides, out, heartbeat=lambda study: True, device=CPU):
    """Fits one job in this process, and returns its finished trials."""
    job = job_for(overrides, out)
    job.record()
    fit(job, device, NoListener(), heartbeat)
    return [trial for trace in job.traces() for trial in trace.trials]


def count_updates(monkeypatch):
    """A list that gains the number of updates of each step, over all live trials."""
    counts, step = [], Stack.training_step

    def counted(self, segment, index):
        counts.append(segment.counts.size)
        step(self, segment, index)

    monkeypatch.setattr(Stack, "training_step", counted)
    return counts


def stop_after(steps):
    """A heartbeat for `train`."""
    countdown = iter(range(steps - 1, -1, -1))
    return lambda study: bool(next(countdown))


def curves(trials):
    return {(trial.spec.size, trial.spec.seed): trial.curve for trial in trials}


def command(*words):
    return [sys.executable, "-m", "memlab", *map(str, words)]


def run_command(*words, **options):
    return subprocess.run(command(*words), capture_output=True, text=True, timeout=300, **options)


def tables(out):
    """A folder's CSV files, without their timings."""
    read = {path.stem: pd.read_csv(path) for path in sorted(out.glob("*.csv"))}
    return {name: t.drop(columns="seconds", errors="ignore").to_csv() for name, t in read.items()}


def invent(
    overrides, out, curve_for, skip=lambda spec: False, parameters=lambda spec: 1000, seconds=1.0
):
    """Runs a sweep's rounds on made-up trials, and returns the specs of the new ones.

    `curve_for(spec)` gives an outcome and a curve. The sweep ends early if `skip` leaves any out.
    """
    made = []

    def launch(sweep, *_):
        for job in sweep.jobs:

            def make(spec, job=job):
                if (trial := job.store.find(spec)) or skip(spec):
                    return trial
                budget = job.protocol_for(spec).budget(spec.size)
                outcome, curve = curve_for(spec)
                nats = (curve["loss"][-1] or 0) * spec.size * job.shape.target_length
                final = (
                    {"calibrated_length": nats / math.log(2) + 1e-9}
                    if curve["loss"][-1] is not None
                    else {}
                )
                trial = Trial(
                    spec, outcome, curve, budget, parameters(spec), None, seconds, {}, {}, final
                )
                trial.measures.update(declarations(trial))
                job.store.save_trial(trial)
                made.append(spec)
                return trial

            for run in job.study.runs(job.manifest, make):
                job.trace(run, make)
            job.record(sweep.command)
        return SweepError("left out") if rounds.pending_pieces(sweep) else None

    with mock.patch.multiple(rounds, launch=launch, check_machine=lambda *_: []):
        rounds.Rounds(compose([*words_of(overrides), "logger=none", f"out={out}"])).run()
    return made


def next_command(results):
    """The settings of the command that the answer says to run next, without `out`."""
    (step,) = results.summary().next_steps
    *words, out = shlex.split(step.command.removeprefix("python -m memlab"))
    assert out == f"out={results.folder}"
    return " ".join(words)


def crossing_at(update, last, step=100):
    """A curve of one evaluation per `step`, on which train and val jump to 1 at `update`."""
    updates = list(range(step, min(update, last) + 1, step))
    level = [float(u >= update) for u in updates]
    curve = {"updates": updates, "epochs": [u / 10 for u in updates], "loss": [1.0] * len(level)}
    curve |= {"train": level, "val": level, "cells": [[value] for value in level]}
    return "crossed" if update <= last else "budget", curve


def fitting_up_to(limit):
    """A `curve_for` under which a probe fits if its size is at most `limit(spec)`."""

    def curve_for(spec):
        fitted = spec.size <= limit(spec)
        curve = {"updates": [1], "epochs": [1], "loss": [0.1], "train": [float(fitted)]}
        return "fitted" if fitted else "plateau", curve

    return curve_for


def crossing_after(time):
    """A `curve_for` under which a run crosses at its first evaluation after `time(spec)`."""

    def curve_for(spec):
        budget, step = spec.protocol["max_updates"], spec.protocol["eval_every"]
        return crossing_at(math.ceil(min(time(spec), 2 * budget) / step) * step, budget, step)

    return curve_for


def scatter(spec, deviation):
    """A log-normal factor that is fixed for a trial, whatever its budget."""
    key = [spec.seed, spec.size, round(1000 * spec.protocol["weight_decay"])]
    return math.exp(np.random.default_rng(key).normal(0, deviation))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
