"""Builds the user's Lightning callbacks, and refuses those that cannot work on a stack."""

from typing import Any

from hydra.utils import instantiate
from lightning import Callback

from memlab.config import user_code
from memlab.errors import SettingError
from memlab.training.job import Job

NO_OPTIMIZER = "Lightning holds no optimizer here, since each trial has its own rate and state"
ONE_MODEL = "it would treat the whole stack of trials as one model"
# By the name of the class or of any base of it.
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


def make_callbacks(job: Job, has_logger: bool) -> list[Callback]:
    """A new instance of each callback in the `callbacks` group."""
    return [
        _make(f"callbacks.{name}", config, has_logger) for name, config in job.callbacks.items()
    ]


def _make(key: str, config: Any, has_logger: bool) -> Callback:
    code = user_code.load(config if isinstance(config, dict) else {"_target_": config}, key)
    kind, subject = code.found, f"{code.key}={code.target}"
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
