"""Where a sweep's jobs will run: on this machine's cards and cores, or on a cluster."""

from dataclasses import replace
from typing import TYPE_CHECKING

import joblib

from memlab.sweep.compose import Sweep

if TYPE_CHECKING:
    from memlab.training.cards import Group


def count_workers(sweep: Sweep, gpus: int) -> int:
    """The workers asked for; failing that `gpus`, those that the cards take; or one a core."""
    n_jobs = sweep.master.hydra.launcher.get("n_jobs", 1)
    return sweep.jobs[0].options.workers or (n_jobs if n_jobs > 0 else gpus or joblib.cpu_count())


def local_groups(sweep: Sweep) -> list["Group"]:
    """The jobs for the cards, then those for the cores. `workers`, if it is set, holds for both."""
    from memlab.training.cards import place

    groups = place(sweep.jobs, cores=count_workers(sweep, 0))
    return [replace(group, workers=count_workers(sweep, group.workers)) for group in groups]


def requests_gpu(sweep: Sweep) -> bool:
    """Whether a cluster's launcher asks for a GPU, in any of the ways that SLURM has."""
    launcher = sweep.master.hydra.launcher
    options = {**launcher, **(launcher.get("additional_parameters") or {})}
    return any(
        "gpu" in (str(value) if key == "gres" else key) for key, value in options.items() if value
    )
