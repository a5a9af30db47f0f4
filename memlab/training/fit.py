"""Runs one job's missing trials under a Lightning Trainer, with the user's callbacks."""

import gc
import logging
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
from hydra.utils import instantiate
from lightning import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.profilers import AdvancedProfiler, Profiler, PyTorchProfiler, SimpleProfiler
from lightning.pytorch.utilities.exceptions import SIGTERMException

from memlab.config import user_code
from memlab.errors import MemlabError, SettingError
from memlab.training import kernel_stack
from memlab.training.checkpoints import save_checkpoint
from memlab.training.data import StackData
from memlab.training.device import arithmetic, out_of_memory, stack_width, uses_graph, versions
from memlab.training.evaluation import Listener, StudyCallback
from memlab.training.graph import GraphStack
from memlab.training.job import Job
from memlab.training.solo import SoloStack
from memlab.training.stack import Stack

log = logging.getLogger("memlab")
PROFILERS = {"simple": SimpleProfiler, "advanced": AdvancedProfiler, "pytorch": PyTorchProfiler}
ONE_MODEL = "it would treat the whole stack of trials as one model"
# Why a callback is refused, by the name of its class or of any base of it.
REFUSED = {
    "Checkpoint": "memlab checkpoints each trial itself; use save_weights to keep weights",
    "EarlyStopping": "it would stop every trial in the stack; protocol.plateau_patience stops one",
    "LearningRateMonitor": (
        "Lightning holds no optimizer here, since each trial has its own learning rate and state"
    ),
    "LearningRateFinder": "use protocol.lr_search, which is part of the result",
    "BatchSizeFinder": "the batch size is part of a trial; set protocol.batch_size",
    "GradientAccumulationScheduler": "set protocol.batch_size and protocol.micro_batch",
    "ProgressBar": "memlab shows the progress of all workers itself",
    "CrossingRecorder": "it is for your own Lightning project; here study=crossing records them",
    "StochasticWeightAveraging": ONE_MODEL,
    "WeightAveraging": ONE_MODEL,
    "ModelPruning": ONE_MODEL,
    "BaseFinetuning": ONE_MODEL,
    "SpikeDetection": ONE_MODEL,
}
NEED_A_LOGGER = ("DeviceStatsMonitor", "ThroughputMonitor")
GRADIENT_HOOKS = (
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "on_before_zero_grad",
)

# Called after every segment; it returns whether to go on.
Heartbeat = Callable[[StudyCallback], bool]


def fit(job: Job, device: torch.device, listener: Listener, heartbeat: Heartbeat) -> bool:
    """Trains and stores the trials that a job lacks. If memory runs out, it trains fewer at once.

    Args:
        job: What to train.
        device: Where to train it.
        listener: Receives the measurements as they are made.
        heartbeat: Is called after every segment, and returns whether to go on.

    Returns:
        Whether the job finished. If it was stopped, its live trials are checkpointed.
    """
    if device.type == "cuda":
        _open_gpu(device)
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


def choose_stack(job: Job, device: torch.device) -> tuple[type[Stack], int]:
    """Returns the kind of stack that trains a job on this device, and how many trials it holds."""
    has_kernels = kernel_stack.accepts(job, device)
    if job.trains_alone:
        return (kernel_stack.KernelSoloStack if has_kernels else SoloStack), 1
    if uses_graph(job, device):
        return GraphStack, stack_width(job, device)
    kind = kernel_stack.KernelStack if has_kernels else Stack
    return kind, stack_width(job, device)


def _fit_stack(stack: Stack, listener: Listener, heartbeat: Heartbeat) -> bool:
    """Runs a Trainer on an empty stack until it is done or stopped; returns whether it is done."""
    job, data, device = stack.job, stack.data, stack.data.device
    recorder: Any = job.study.callback() or StudyCallback
    study = recorder(stack, listener, versions(job, device))
    supervisor = Supervisor(study, heartbeat)
    study.advance()
    logger = listener.lightning_logger if job.callbacks else None
    for name in ("lightning.pytorch", "lightning.fabric"):  # banners and tips
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        if device.type == "cpu":  # Lightning starts CUDA anyway, even on a GPU that was refused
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


class Supervisor(Callback):
    """Ends each step: it moves the study on, checkpoints by time, and stops when told to.

    It comes after the user's callbacks, so that they see a trial's last evaluation too.
    """

    def __init__(self, study: StudyCallback, heartbeat: Heartbeat) -> None:
        self.study = study
        self.heartbeat = heartbeat
        self.saved_at = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        """Replaces the trials that have ended, saves if that is due, and calls the heartbeat."""
        self.study.advance()
        if time.monotonic() - self.saved_at >= self.study.job.options.checkpoint_seconds:
            self.save()
        if not self.heartbeat(self.study):
            trainer.should_stop = True

    def save(self) -> None:
        """Checkpoints every live trial that has made an update."""
        for slot in self.study.slots:
            if slot.updates:
                save_checkpoint(self.study.stack, slot, self.study.metrics[slot])
        self.saved_at = time.monotonic()


def _open_gpu(device: torch.device) -> None:
    """Starts CUDA on a GPU, and says why if other processes leave no room for this one."""
    try:
        _free_memory()  # or what the worker's last job left would narrow this one's stack
        torch.cuda.mem_get_info(device)
    except RuntimeError as error:
        if out_of_memory(error):
            reason = "is too full to start on: lower workers"
        elif "busy or unavailable" in str(error):
            reason = "is taken, as in exclusive-process mode: set workers to the number of GPUs"
        else:
            raise
        advice = "choose another with CUDA_VISIBLE_DEVICES, or set device=cpu"
        raise MemlabError(f"{device} {reason}, {advice}") from error


def _free_memory() -> None:
    """Gives back the memory of stacks that are no longer in use."""
    gc.collect()  # a stack and its Trainer refer to each other
    torch.cuda.empty_cache()


def _profiler(job: Job) -> Profiler | None:
    """Returns the Lightning profiler that the job names, if any. It writes under `profiles/`."""
    if not job.options.profiler:
        return None
    return PROFILERS[job.options.profiler](job.store.folder / "profiles", job.manifest.name)


# The user's callbacks


def make_callbacks(job: Job, has_logger: bool) -> list[Callback]:
    """Builds each callback of the `callbacks` group; raises SettingError if one cannot work."""
    return [
        _make_callback(f"callbacks.{name}", config, has_logger)
        for name, config in job.callbacks.items()
    ]


def _make_callback(key: str, config: Any, has_logger: bool) -> Callback:
    """Builds the callback of the setting `key`, from its class's name or a whole config."""
    code = user_code.load(config if isinstance(config, dict) else {"_target_": config}, key)
    kind = code.definition
    subject = f"{code.key}={code.target}"
    if not (isinstance(kind, type) and issubclass(kind, Callback)):
        raise SettingError(f"{subject}: must be a subclass of lightning.Callback")
    if reason := _why_it_cannot_work(kind, has_logger):
        raise SettingError(f"{subject}: cannot work here, because {reason}")
    with code.blamed("building it"):
        return kind(**instantiate(code.arguments, _convert_="all"))


def _why_it_cannot_work(kind: type[Callback], has_logger: bool) -> str | None:
    """Returns the reason to refuse a class of callback, as a clause; None if it can work."""
    bases = [base.__name__ for base in kind.__mro__]
    hooks = [name for name in vars(Callback) if name.startswith("on_")]
    overridden = [name for name in hooks if getattr(kind, name) is not getattr(Callback, name)]
    if refused := [name for name in bases if name in REFUSED]:
        return REFUSED[refused[0]]
    if not has_logger and set(bases) & set(NEED_A_LOGGER):
        return "it needs a logger, and logger=none"
    if unused := [name for name in overridden if name in GRADIENT_HOOKS]:
        return f"{unused[0]} is never called: one step is many updates of many trials"
    if overridden and all("validation" in name for name in overridden):
        advice = "trials are scored before on_train_batch_end; use that"
        return f"{overridden[0]} is never called: {advice}"
    return None
