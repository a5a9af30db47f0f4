"""memlab against its peers on the same work, core and precision, and what a command costs.

    python -m experiments.benchmark [--quick] [section ...]

With no section it runs those in `SECTIONS`. docs/performance.md gives the method.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path
from statistics import mean, median

import pandas as pd
import torch

from experiments import op_counts, peers
from memlab.store.trial import TrialSpec
from memlab.sweep.compose import compose
from memlab.sweep.plan import matrix_product_rate
from memlab.training.data import StackData
from memlab.training.device import arithmetic
from memlab.training.evaluation import NoListener
from memlab.training.fit import choose_stack, fit

CPU = torch.device("cpu")
PEERS = {"plain loop": peers.plain_epochs, "Trainer": peers.trainer_epochs}


def fresh_job(overrides):
    return compose([*overrides.split(), f"out={tempfile.mkdtemp(dir=SCRATCH.name)}"]).jobs[0]


def searches(title, overrides, quick):
    """memlab runs five whole searches. As each probe ends, it waits while the peers repeat a few
    of that probe's epochs, so that a change in the machine's speed meets all three alike."""
    work = "seed=[0,1] protocol.max_epochs=20" if quick else "seed=[0,1,2,3,4]"
    job = fresh_job(f"{overrides} {work}")
    seconds = {name: Counter() for name in PEERS}
    live, rates, waited = set(), [], 0.0
    for peer in PEERS.values():  # imports are not counted against a peer
        peer(job, TrialSpec({}, 2, 0), 2)

    def heartbeat(study):
        nonlocal live, waited
        start, ended, live = time.perf_counter(), live - set(study.slots), set(study.slots)
        for slot in ended:
            sampled = max(2, min(6, 60 // job.protocol.batches_per_epoch(slot.spec.size)))
            for name, peer in PEERS.items():
                setup, epoch = peer(job, slot.spec, sampled)
                seconds[name][slot.spec.seed] += setup + epoch * slot.curve["epochs"][-1]
            if slot.spec.seed == 0:
                rates.append(matrix_product_rate("fp32"))
        waited += (pause := time.perf_counter() - start)
        study.clock += pause
        return True

    start = time.perf_counter()
    fit(job, CPU, NoListener(), heartbeat)
    total = time.perf_counter() - start - waited
    traces = job.traces()
    trials = [trial for trace in traces for trial in trace.trials]
    epochs = sum(trial.last("epochs") for trial in trials)
    examples = sum(trial.last("epochs") * trial.spec.size for trial in trials)
    share = 4 / 3 * examples * job.flops_per_example / total / median(rates)  # with evaluation
    each = median(sum(trial.seconds for trial in trace.trials) for trace in traces)
    print(f"{title}: {len(trials)} probes, {epochs:,.0f} epochs")
    print(f"  memlab      {total:8.1f} s, median search {each:7.1f} s, {share:.0%} of matrix rate")
    for name, by_seed in seconds.items():
        theirs, each = by_seed.total(), median(by_seed.values())
        ratio = theirs / total
        print(f"  {name:11} {theirs:8.1f} s, median search {each:7.1f} s, {ratio:.2f} x memlab")


def updates(title, overrides, rounds, compiled=False):
    """Updates a second, in alternating rounds of ten, after a round to warm up."""
    job, count = fresh_job(f"{overrides} seed=0"), 10
    with arithmetic(job, CPU):
        tools = {"memlab": _stack(job), "plain loop": peers.plain_gpt(job, CPU, compiled)}
        times, rates = {name: [] for name in tools}, []
        for _ in range(rounds + 1):
            for name, tool in tools.items():
                start = time.perf_counter()
                tool(count)
                times[name].append((time.perf_counter() - start) / count)
            rates.append(matrix_product_rate("fp32"))
    print(f"{title}; the matrix rate is {median(rates) / 1e9:,.0f} GFLOP/s")
    for name, (first, *taken) in times.items():
        ratio = median(a / b for a, b in zip(taken, times["memlab"][1:], strict=True))
        share = job.flops_per_example * job.protocol.batch_size / median(taken) / median(rates)
        print(
            f"  {name:11} {1 / median(taken):7.1f} updates/s, {ratio:.2f} x memlab's time, "
            f"{share:.0%} of the matrix rate, first round {first * count:.0f} s"
        )


def double_descent(quick):
    """A twentieth of one seed's updates at each width, in CPU time and in alternating rounds."""
    seconds, rounds = Counter(), 2 if quick else 10
    for job in compose(["+sweep=double_descent", "seed=0", f"out={SCRATCH.name}"]).jobs:
        own, count = Counter(), job.protocol.max_updates // 200
        with arithmetic(job, CPU):
            tools = {"memlab": _stack(job), "plain loop": peers.plain_classifier(job)}
            for number, (name, tool) in product(range(rounds + 1), tools.items()):
                start = time.process_time()
                tool(count)
                own[name] += (time.process_time() - start) * (number > 0)  # the first warms up
        seconds += own
        ratio = own["plain loop"] / own["memlab"]
        print(f"double descent, width {job.model.hidden_size}: the plain loop takes {ratio:.1f} x")
    for name, taken in seconds.items():
        ratio = taken / seconds["memlab"]
        print(f"  {name:11} {taken * 200 / rounds:6.1f} s a seed, {ratio:.2f} x memlab")


def forgetting(quick):
    """Four shares of replay after one first stage, in CPU time. The two take turns at each."""
    seeds = "[0,1]" if quick else "[0,1,2,3,4]"
    words = f"{FORGETTING} seed={seeds} out={tempfile.mkdtemp(dir=SCRATCH.name)}".split()
    brief = fresh_job("study=forgetting size=8 protocol.max_updates=2 study.new_updates=2")
    fit(brief, CPU, NoListener(), lambda _: True)  # imports are not counted against either
    peers.plain_forgetting(brief, brief.traces()[0], {})
    ours, theirs, learned = 0.0, 0.0, {}
    print("Forgetting, MLP 64 x 1: median old recall at the end")
    for job in compose(words).jobs:
        start = time.process_time()
        fit(job, CPU, NoListener(), lambda _: True)
        ours += time.process_time() - start
        traces, start = job.traces(), time.process_time()
        kept = median(peers.plain_forgetting(job, trace, learned) for trace in traces)
        theirs += time.process_time() - start
        own = median(trace.trials[0].last("old") for trace in traces)
        print(f"  replay={job.study.replay:<8g} memlab {own:.2f}, plain loop {kept:.2f}")
    print(f"  memlab {ours:.1f} s, plain loop {theirs:.1f} s, {theirs / ours:.2f} x memlab")


def membership(quick):
    """The digits preset's 64 models at 1,500 updates, in CPU time and in alternating rounds.

    memlab's time includes scoring and storing each model. The peers train some of the models, and
    their times are scaled up.
    """
    preset = "+sweep=membership protocol.max_updates"
    brief = fresh_job(f"{preset}=2 study.models=8")
    fit(brief, CPU, NoListener(), lambda _: True)  # imports are not counted against any tool
    tools = {
        "plain loop": (peers.plain_membership, 3),
        "stacks of 8": (peers.stacked_membership, 8),
        "stacks of 32": (peers.stacked_membership, 32),
    }
    for peer, _ in tools.values():
        peer(brief, 1)
    seconds, accuracy = {name: [] for name in ("memlab", *tools)}, {}
    for _ in range(1 if quick else 3):
        job, start = fresh_job(f"{preset}=1500"), time.process_time()
        fit(job, CPU, NoListener(), lambda _: True)
        seconds["memlab"].append(time.process_time() - start)
        for name, (peer, models) in tools.items():
            start = time.process_time()
            accuracy[name] = peer(job, models)
            seconds[name].append((time.process_time() - start) * job.study.models / models)
    trials = [trace.trials[0] for trace in job.traces()]
    accuracy["memlab"] = mean((t.last("train") + t.last("accuracy_out")) / 2 for t in trials)
    print(f"Membership, {job.study.models} MLPs 64 x 1 on halves of 1,200 digits")
    for name, taken in seconds.items():
        ratio = median(a / b for a, b in zip(taken, seconds["memlab"], strict=True))
        print(
            f"  {name:12} {median(taken):6.1f} s, {ratio:5.2f} x memlab, "
            f"accuracy on the pool {accuracy[name]:.3f}"
        )


def _stack(job):
    stack = choose_stack(job, CPU)[0](job, StackData(job, CPU), 1)
    slot = stack.admit(job.any_spec(job.sizes[0], 0))

    def train(count):
        slot.next_evaluation = slot.updates + count
        while slot.updates < slot.next_evaluation:
            stack.training_step(stack.data.segment(), 0)

    return train


def wall(*commands, status=0):
    """Seconds until all of these commands, started together, have ended."""
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": SCRATCH.name}
    started = [
        subprocess.Popen([sys.executable, "-m", "memlab", *c.split()], **quiet) for c in commands
    ]
    for process, command in zip(started, commands, strict=True):
        assert process.wait() == status, command
    return time.perf_counter() - start


def sweep(name):
    print(f"+sweep={name} from nothing: {wall(f'+sweep={name}'):.0f} s")
    print(f"  rerun when finished: {median(wall(f'+sweep={name}') for _ in range(3)):.1f} s")


def cpu(command, status=0):
    """The CPU time of a command and all its workers."""

    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    wall(command, status=status)
    return used() - before


def small_study(quick):
    """A phase diagram of four short runs, which is mostly imports and drawing."""
    outs = [f"small{number}" for number in range(1 if quick else 3)]
    whole = median(cpu(f"{SMALL} out={out}") for out in outs)
    print(f"a phase diagram of four runs: {whole:.1f} s of CPU time")
    print(f"  its report alone: {median(cpu(f'report {out}') for out in outs):.1f} s")
    print(f"  rerun when finished: {median(cpu(f'{SMALL} out={out}') for out in outs):.1f} s")
    trained = median(pd.read_csv(Path(SCRATCH.name, o, "trials.csv")).seconds.sum() for o in outs)
    print(f"  its trials, by the clock: {trained:.1f} s")


def commands():
    print(f"--help: {median(cpu('--help') for _ in range(5)):.2f} s of CPU time")
    bad = "+sweep=transformer_64k model.num_heads=4,5"
    print(f"a bad setting: {median(cpu(bad, status=2) for _ in range(5)):.2f} s of CPU time")


def workers():
    work = "+sweep=nw_cpu size=5k protocol.max_updates=800"
    one, two = (wall(f"{work} seed=0,1 workers={n} out=workers{n}") for n in (1, 2))
    apart = wall(*(f"{work} seed={seed} out=apart{seed}" for seed in (0, 1)))
    print(f"two jobs on one worker: {one:.0f} s")
    print(f"  on two workers: {one / two:.2f} x as fast; as two commands: {one / apart:.2f} x")


def memory():
    heaviest = "+sweep=transformer_64k model.num_layers=3 model.num_heads=32 protocol.max_epochs=2"
    for seeds in (5, 50):
        listed = str(list(range(seeds))).replace(" ", "")
        words = f"{heaviest} study.first_size=128 seed={listed} out=memory{seeds}".split()
        process = subprocess.Popen(
            [sys.executable, "-m", "memlab", *words],
            cwd=SCRATCH.name,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        trials = len(list(Path(SCRATCH.name, f"memory{seeds}", "trials").iterdir()))
        print(f"peak memory of a worker over {trials} trials: {usage.ru_maxrss / 1024:.0f} MB")


TRANSFORMER = "Transformer 64 / 768 / 1 layer, {} heads"
WIDE = "model=transformer protocol=memorization model.d_ff=768 model.num_heads={}"
GPT = "nw_cpu's model", "+sweep=nw_cpu size=5k"
SMALL = (
    "+sweep=grokking_phases size=45%,90% protocol.weight_decay=0,1 seed=0 protocol.max_updates=1000"
)
FORGETTING = (
    "study=forgetting size=200 model.hidden_size=64 protocol.lr=3e-3 protocol.max_updates=1000 "
    "study.new_updates=1500 study.replay=0,0.03125,0.125,0.5"
)
SECTIONS = {  # each is told whether to be quick
    "heads8": partial(searches, TRANSFORMER.format(8), WIDE.format(8)),
    "gpt": lambda quick: updates(*GPT, 5 if quick else 21),
    "forgetting": forgetting,
    "membership": membership,
    "mlp": partial(searches, "MLP 149 x 1", "protocol=memorization model.hidden_size=149"),
    "double_descent": double_descent,
    "small_study": small_study,
    "op_counts": lambda _: op_counts.print_counts(),
}
ON_REQUEST = {
    "heads32": partial(searches, TRANSFORMER.format(32), WIDE.format(32)),
    "gpt_compiled": lambda quick: updates(*GPT, 5 if quick else 21, compiled=True),
    "mlp_10k": lambda _: sweep("mlp_10k"),
    "transformer_64k": lambda _: sweep("transformer_64k"),
    "workers": lambda _: workers(),
    "commands": lambda _: commands(),
    "memory": lambda _: memory(),
}
SCRATCH = tempfile.TemporaryDirectory()

if __name__ == "__main__":
    known = SECTIONS | ON_REQUEST
    parser = argparse.ArgumentParser(description="Times memlab against its peers.")
    parser.add_argument("sections", nargs="*", help=", ".join(known))
    parser.add_argument("--quick", action="store_true", help="less work, and rougher ratios")
    chosen = parser.parse_args()
    if unknown := set(chosen.sections) - set(known):
        parser.error(f"no section named {unknown.pop()}; choose from {', '.join(known)}")
    sys.stdout.reconfigure(line_buffering=True)
    torch.set_num_threads(1)
    for section in chosen.sections or SECTIONS:
        known[section](chosen.quick)
