"""Checks memlab on a GPU in under eight minutes: its tests, each path's speed, and two sweeps.

    python -m experiments.gpu_check        # on this machine's GPUs
    python -m experiments.gpu_check cpu    # the same steps at a tiny size, to check this script

Each step is a process with a time limit, so one that fails or hangs does not stop the rest.
"""

import logging
import subprocess
import sys
import tempfile
import time
from functools import partial
from statistics import median

import torch

from experiments import peers
from experiments.op_counts import recorded
from memlab.errors import SettingError
from memlab.sweep.compose import compose
from memlab.training.data import StackData
from memlab.training.device import arithmetic, usable_gpus
from memlab.training.graph import GraphStack, cuda_graph
from memlab.training.stack import Stack

NW_L5 = "+sweep=nw_l5 size=10k seed=0"
TRANSFORMER = "+sweep=transformer_64k model.num_heads=8"
TINY = {
    NW_L5: "model.depth=1 model.hidden_size=8 task.length=2 task.held_out=8 size=16 "
    "protocol.batch_size=4 protocol.precision=fp32",
    TRANSFORMER: "model.hidden_size=8 model.d_ff=8 study.max_size=2 protocol.max_epochs=9",
}


def steps(device, out):
    """Each step's title, its time limit in seconds on a GPU, and its arguments to Python."""
    cuda = device == "cuda"
    tests = ["-m", "cuda"] if cuda else ["-k", "replays_equal and tape"]
    speed = ["-m", "experiments.gpu_check", device]
    memlab = ["-m", "memlab", f"device={device}", "logger=none"]
    depths = "model.num_layers=1,2,3" if cuda else "model.num_layers=1"
    updates = f"protocol.max_updates={2000 if cuda else 2}"
    return [
        ("The CUDA tests", 120, ["-m", "pytest", "-q", "--tb=short", "tests/training", *tests]),
        ("An update of transformer_64k: 1 layer, 5 trials", 30, [*speed, "transformer"]),
        ("An update of nw_l5; the target on an H100 is 3 ms", 150, [*speed, "gpt"]),
        (
            "A sixth of transformer_64k; the target for all of it on an H100 is 120 s",
            100,
            [*memlab, *words(TRANSFORMER, device), depths, f"out={out}/transformer"],
        ),
        (
            f"nw_l5 with {updates}, evaluation and start-up",
            60,
            [*memlab, *words(NW_L5, device), updates, f"out={out}/nw"],
        ),
    ]


def words(work, device):
    """A sweep's overrides, with the tiny ones in their place on a CPU."""
    given = f"{work} {TINY[work] if device == 'cpu' else ''}".split()
    return list({word.partition("=")[0]: word for word in given}.values())


def run_steps(steps):
    """Runs them all, and returns whether they all passed."""
    lines = []
    for title, limit, arguments in steps:
        print(f"\n== {title}", flush=True)
        start = time.perf_counter()
        try:
            status = subprocess.run([sys.executable, *arguments], timeout=limit).returncode
            outcome = "FAILED" if status else "passed"
        except subprocess.TimeoutExpired:
            outcome = "TIMED OUT"
        lines.append(f"{outcome:9} {time.perf_counter() - start:4.0f} s  {title}")
        print(lines[-1], flush=True)
    print("\n== Summary", *lines, sep="\n")
    return all(line.startswith("passed") for line in lines)


def job_for(overrides):
    return compose([*overrides, "logger=none", "out=unused"]).jobs[0]


def stack_updates(kind, overrides, device):
    """A function that makes `count` updates of the job's trials."""
    job = job_for(overrides)
    stack = kind(job, StackData(job, device), len(job.seeds))
    graph = getattr(stack, "capture", None)
    size = max(job.sizes or [256])
    slots = [stack.admit(job.any_spec(size, seed)) for seed in job.seeds]

    def updates(count):
        for slot in slots:
            slot.next_evaluation = slot.updates + count
        while slots[0].updates < slots[0].next_evaluation:
            stack.training_step(stack.data.segment(), 0)
        if graph and not stack.replay:
            raise RuntimeError("the graph was not used")

    return updates


def print_speeds(model, device):
    """Times each path in turn, the slowest to start last. It returns whether they all ran."""
    overrides = words(NW_L5 if model == "gpt" else TRANSFORMER, device.type)
    overrides += [] if device.type == "cuda" else ["kernels=false"]  # a tape cannot record C++
    job, capture = job_for(overrides), cuda_graph if device.type == "cuda" else recorded
    graph, eager = (partial(GraphStack, capture=c) for c in (capture, None))
    paths = {
        "memlab": partial(stack_updates, graph, overrides),
        "memlab, with no graph": partial(stack_updates, eager, overrides),
        "memlab kernels=false": partial(stack_updates, Stack, overrides),
    }
    if model == "gpt":
        paths["nanoGPT-style loop"] = partial(peers.plain_gpt, job, compiled=False)
        paths["nanoGPT-style loop, compiled"] = partial(peers.plain_gpt, job, compiled=True)
        paths["memlab compile=true"] = partial(stack_updates, Stack, [*overrides, "compile=true"])
    passed = True
    for name, make in paths.items():
        try:
            with arithmetic(job, device):
                first, *later = rounds(make(device), 50 if device.type == "cuda" else 1, device)
            print(f"  {name:30} {1000 * median(later):8.2f} ms, the first {1000 * first:,.0f} ms")
        except Exception:
            logging.exception("  %s failed", name)
            passed = False
    return passed


def rounds(updates, count, device):
    """The seconds for an update: the first one, then the mean of each of three rounds."""
    for length in (1, count, count, count):
        start = time.perf_counter()
        updates(length)
        if device.type == "cuda":
            torch.cuda.synchronize()
        yield (time.perf_counter() - start) / length


def main(kind="cuda", model=None):
    device, name = torch.device("cpu"), "the CPU"
    if kind != "cpu":
        try:
            device = torch.device("cuda", usable_gpus(required=True)[0])
        except SettingError as error:
            sys.exit(str(error))
        name = torch.cuda.get_device_name(device)
    if model:
        return print_speeds(model, device)
    print(f"PyTorch {torch.__version__} on {name}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as out:
        slack = 10 if kind == "cpu" else 1
        return run_steps([(title, slack * limit, a) for title, limit, a in steps(kind, out)])


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(0 if main(*sys.argv[1:]) else 1)
