"""memlab against its peers on the same work, core and precision.

    python -m experiments.benchmark [section ...]

With no section it runs all but `transformer_64k` and `gpu`. docs/performance.md gives the method.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import torch

from experiments import peers
from memlab.report.tracking import Tracker
from memlab.results.trial import TrialSpec
from memlab.sweep.compose import compose
from memlab.sweep.plan import matrix_product_rate
from memlab.training.data import StackData
from memlab.training.device import arithmetic
from memlab.training.fit import fit
from memlab.training.stack import Stack

CPU = torch.device("cpu")
SEEDS = "seed=[0,1,2,3,4]"
PEERS = {"plain loop": peers.plain_epochs, "Trainer": peers.trainer_epochs}


def fresh_job(overrides):
    return compose([*overrides.split(), f"out={tempfile.mkdtemp(dir=SCRATCH.name)}"]).jobs[0]


def searches(title, overrides):
    """memlab runs five whole searches. As each probe ends, it waits while the peers repeat a few
    of that probe's epochs, so that a change in the machine's speed meets all three alike."""
    job = fresh_job(f"{overrides} {SEEDS}")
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
            rates.append(matrix_product_rate("fp32"))
        waited += (pause := time.perf_counter() - start)
        study.clock += pause
        return True

    start = time.perf_counter()
    fit(job, CPU, Tracker(job.logger, job.store.folder, job.manifest), heartbeat)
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


def updates(title, overrides, device, count, rounds, variants=("",)):
    """Updates a second, in alternating rounds, after compilation and warm-up."""
    job = fresh_job(f"{overrides} seed=0")
    with arithmetic(job, device):
        tools = {f"memlab {v}".strip(): _stack(f"{overrides} {v}", device) for v in variants}
        tools["plain loop"] = peers.plain_gpt(job, device, compiled=False)
        tools["plain loop, compiled"] = peers.plain_gpt(job, device, compiled=True)
        times, rates = {name: [] for name in tools}, []
        for _ in range(rounds + 1):
            for name, tool in tools.items():
                start = time.perf_counter()
                tool(count)
                if device.type == "cuda":
                    torch.cuda.synchronize()
                times[name].append((time.perf_counter() - start) / count)
            rates.append(matrix_product_rate(job.protocol.precision, device))
    print(f"{title}; the matrix rate is {median(rates) / 1e9:,.0f} GFLOP/s")
    for name, (first, *taken) in times.items():
        ratio = median(a / b for a, b in zip(taken, times["memlab"][1:], strict=True))
        share = job.flops_per_example * job.protocol.batch_size / median(taken) / median(rates)
        print(
            f"  {name:22} {1 / median(taken):7.1f} updates/s, {ratio:.2f} x memlab's time, "
            f"{share:.0%} of the matrix rate, first round {first * count:.0f} s"
        )


def _stack(overrides, device):
    job = fresh_job(f"{overrides} seed=0")
    stack = Stack(job, StackData(job, device), 1)
    slot = stack.admit(TrialSpec(job.manifest.recipe, job.sizes[0], 0))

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


def commands():
    print(f"--help: {median(wall('--help') for _ in range(5)):.2f} s")
    bad = "+sweep=transformer_64k model.num_heads=4,5"
    print(f"a bad setting: {median(wall(bad, status=2) for _ in range(5)):.2f} s")
    sweep("mlp_10k")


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
            [sys.executable, "-m", "memlab", *words], cwd=SCRATCH.name,
            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
        )  # fmt: skip
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        trials = len(list(Path(SCRATCH.name, f"memory{seeds}", "trials").iterdir()))
        print(f"peak memory of a worker over {trials} trials: {usage.ru_maxrss / 1024:.0f} MB")


def gpu():
    print(torch.cuda.get_device_name(0))
    work = "+sweep=nw_l5 size=100k"
    updates("nw_l5's model", work, torch.device("cuda:0"), 100, 3, ("", "compile=true"))
    whole = wall(f"{work} seed=0 protocol.max_updates=2000 study.stop_when_crossed=false")
    print(f"  2,000 updates with evaluation and start-up: {whole:.0f} s")
    row = "+sweep=transformer_64k model.num_layers=1 model.num_heads=8"
    print(f"one of transformer_64k's 18 rows: {wall(row):.0f} s")


TRANSFORMER = "model=transformer model.d_ff=768 model.num_heads="
SECTIONS = {
    "mlp": lambda: searches("MLP 149 x 1", "model.hidden_size=149"),
    "heads8": lambda: searches("Transformer 64 / 768 / 1 layer, 8 heads", TRANSFORMER + "8"),
    "heads32": lambda: searches("Transformer 64 / 768 / 1 layer, 32 heads", TRANSFORMER + "32"),
    "gpt": lambda: updates("nw_cpu's model", "+sweep=nw_cpu size=5k", CPU, 10, 21),
    "workers": workers,
    "commands": commands,
    "memory": memory,
}
ON_REQUEST = {"transformer_64k": lambda: sweep("transformer_64k"), "gpu": gpu}
SCRATCH = tempfile.TemporaryDirectory()

if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    known = SECTIONS | ON_REQUEST
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"no section named {unknown.pop()}; choose from {', '.join(known)}")
    torch.set_num_threads(1)
    for section in sys.argv[1:] or SECTIONS:
        known[section]()
