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
from memlab.training.data import StackData
from memlab.training.device import arithmetic, out_of_memory, stack_width, uses_graph, versions
from memlab.training.evaluation import Listener, StudyCallback, save_checkpoint
from memlab.training.graph import GraphStack
from memlab.training.job import Job
from memlab.training.solo import SoloStack
from memlab.training.stack import Stack

log = logging.getLogger("memlab")
PROFILERS = {"simple": SimpleProfiler, "advanced": AdvancedProfiler, "pytorch": PyTorchProfiler}
NO_OPTIMIZER = "Lightning holds no optimizer here, since each trial has its own rate and state"
ONE_MODEL = "it would treat the whole stack of trials as one model"
# Why a callback is refused, by the name of its class or of any base of it.
REFUSED = {
    "Checkpoint": "memlab checkpoints each trial itself; use save_weights to keep weights",
    "EarlyStopping": "it would stop every trial in the stack; protocol.plateau_patience stops one",
    "LearningRateMonitor": NO_OPTIMIZER,
    "LearningRateFinder": "use protocol.lr_search, which is part of the result",
    "BatchSizeFinder": "the batch size is part of a trial; set protocol.batch_size",
    "GradientAccumulationScheduler": "set protocol.batch_size and protocol.micro_batch",
    "ProgressBar": "memlab shows the progress of all workers itself",
    "CrossingRecorder": "it is for your own Lightning project; here study=crossing records them",
    **dict.fromkeys(("StochasticWeightAveraging", "WeightAveraging"), ONE_MODEL),
    **dict.fromkeys(("ModelPruning", "BaseFinetuning", "SpikeDetection"), ONE_MODEL),
}
NEED_A_LOGGER = ("DeviceStatsMonitor", "ThroughputMonitor")
GRADIENT_HOOKS = (
    "on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad",
)  # fmt: skip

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
        _open_card(device)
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


def _open_card(device: torch.device) -> None:
    """Starts CUDA on a card, and says why if other processes leave no room for this one."""
    try:
        _free_memory()  # or what the worker's last job left would narrow this one's stack
        torch.cuda.mem_get_info(device)
    except RuntimeError as error:
        if out_of_memory(error):
            reason = "is too full to start on: lower workers"
        elif "busy or unavailable" in str(error):
            reason = "is taken, as in exclusive-process mode: set workers to the number of cards"
        else:
            raise
        advice = "choose another with CUDA_VISIBLE_DEVICES, or set device=cpu"
        raise MemlabError(f"{device} {reason}, {advice}") from error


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


def choose_stack(job: Job, device: torch.device) -> tuple[type[Stack], int]:
    """The kind of stack that trains a job on this device, and how many trials it holds."""
    native = kernel_stack.accepts(job, device)
    if job.trains_alone:
        return (kernel_stack.KernelSoloStack if native else SoloStack), 1
    if uses_graph(job, device):
        return GraphStack, stack_width(job, device)
    kind = kernel_stack.KernelStack if native else Stack
    return kind, stack_width(job, device)


def make_callbacks(job: Job, has_logger: bool) -> list[Callback]:
    """A new instance of each callback in the `callbacks` group."""
    return [
        _make(f"callbacks.{name}", config, has_logger) for name, config in job.callbacks.items()
    ]


def _make(key: str, config: Any, has_logger: bool) -> Callback:
    code = user_code.load(config if isinstance(config, dict) else {"_target_": config}, key)
    kind, subject = code.definition, f"{code.key}={code.target}"
    if not (isinstance(kind, type) and issubclass(kind, Callback)):
        raise SettingError(f"{subject}: must be a subclass of lightning.Callback")
    if reason := _why_not(kind, has_logger):
        raise SettingError(f"{subject}: cannot work here, because {reason}")
    with code.blamed("building it"):
        return kind(**instantiate(code.arguments, _convert_="all"))


def _why_not(kind: type[Callback], has_logger: bool) -> str | None:
    bases = [base.__name__ for base in kind.__mro__]
    hooks = [name for name in vars(Callback) if name.startswith("on_")]
    own = [name for name in hooks if getattr(kind, name) is not getattr(Callback, name)]
    if refused := [name for name in bases if name in REFUSED]:
        return REFUSED[refused[0]]
    if not has_logger and set(bases) & set(NEED_A_LOGGER):
        return "it needs a logger, and logger=none"
    if unused := [name for name in own if name in GRADIENT_HOOKS]:
        return f"{unused[0]} is never called: one step is many updates of many trials"
    if own and all("validation" in name for name in own):
        return f"{own[0]} is never called: trials are scored before on_train_batch_end; use that"
    return None
