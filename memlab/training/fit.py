"""Runs one job's missing trials under a Lightning Trainer."""

import gc
import logging
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.profilers import AdvancedProfiler, Profiler, PyTorchProfiler, SimpleProfiler
from lightning.pytorch.utilities.exceptions import SIGTERMException

from memlab.errors import MemlabError
from memlab.training.callbacks import make_callbacks
from memlab.training.checkpoint import save_checkpoint
from memlab.training.choice import choose_stack
from memlab.training.data import StackData
from memlab.training.device import arithmetic, out_of_memory, versions
from memlab.training.evaluation import Listener, StudyCallback
from memlab.training.job import Job
from memlab.training.stack import Stack

log = logging.getLogger("memlab")
PROFILERS = {"simple": SimpleProfiler, "advanced": AdvancedProfiler, "pytorch": PyTorchProfiler}

# Called after every segment; it returns whether to go on.
Heartbeat = Callable[[StudyCallback], bool]


class Supervisor(Callback):
    """Ends each step: it moves the study on, checkpoints by time, and stops when told to.

    It comes after the user's callbacks, so that they see a trial's last evaluation too.
    """

    def __init__(self, study: StudyCallback, heartbeat: Heartbeat) -> None:
        self.study, self.heartbeat = study, heartbeat
        self.saved_at = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.study.advance()
        if time.monotonic() - self.saved_at >= self.study.job.options.checkpoint_seconds:
            self.save()
        if not self.heartbeat(self.study):
            trainer.should_stop = True

    def save(self) -> None:
        for slot in self.study.slots:
            if slot.updates:
                save_checkpoint(self.study.stack, slot, self.study.metrics[slot])
        self.saved_at = time.monotonic()


def fit(job: Job, device: torch.device, listener: Listener, heartbeat: Heartbeat) -> bool:
    """Trains a job, and returns whether it finished. If it is stopped, it is checkpointed."""
    if device.type == "cuda":
        _free_memory()  # or what the worker's last job left would narrow this one's stack
    kind, width = choose_stack(job, device)
    while True:
        try:
            with arithmetic(job, device):
                return _fit_stack(kind(job, StackData(job, device), width), listener, heartbeat)
        except Exception as error:
            if not out_of_memory(error):
                raise
            if width == 1:
                raise MemlabError(
                    f"out of memory on {device} with one trial at a time: set protocol.micro_batch "
                    f"below {job.protocol.micro_batch or job.protocol.batch_size or 'the size'}, "
                    "or lower workers, the size or the model's width"
                ) from error
        width //= 2
        log.warning("out of memory on %s: carrying on with stack_width=%d", device, width)
        _free_memory()


def _free_memory() -> None:
    gc.collect()  # a stack and its Trainer refer to each other
    torch.cuda.empty_cache()


def _fit_stack(stack: Stack, listener: Listener, heartbeat: Heartbeat) -> bool:
    job, data, device = stack.job, stack.data, stack.data.device
    callback: Any = job.study.callback() or StudyCallback
    study = callback(stack, listener, versions(job, device))
    supervisor = Supervisor(study, heartbeat)
    study.advance()
    logger = listener.lightning_logger if job.callbacks else None
    for name in ("lightning.pytorch", "lightning.fabric"):  # banners and tips
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        if device.type == "cpu":  # Lightning starts CUDA anyway, even on a card that was refused
            warnings.filterwarnings("ignore", module=r"torch\.cuda")
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index or 0] if device.type == "cuda" else 1,
            plugins=[LightningEnvironment()],  # a job is one process, even under SLURM
            callbacks=[study, *make_callbacks(job, logger is not None), supervisor],
            max_epochs=1,
            logger=logger or False,
            log_every_n_steps=1,
            profiler=_profiler(job),
            default_root_dir=job.store.folder,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        try:
            if data.slots:
                trainer.fit(stack, datamodule=data)
        except SIGTERMException:  # raised between steps, and would exit with status 0
            pass
    supervisor.save()
    return not data.slots


def _profiler(job: Job) -> Profiler | None:
    """Lightning's profiler of that name, writing under `profiles/`."""
    if not job.options.profiler:
        return None
    return PROFILERS[job.options.profiler](job.store.folder / "profiles", job.manifest.name)
