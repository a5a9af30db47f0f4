"""The checks of a job that need torch. Each is made only if the job has what it checks."""

from memlab.config.settings import memory_limit
from memlab.errors import SettingError
from memlab.report.tracking import logger_settings
from memlab.training.job import Job

BYTES_PER_PARAMETER = 20  # the weights, a gradient, AdamW's two moments, and a new trial's model


def check_parts(job: Job) -> None:
    """Tries the logger's settings, optimizer, metrics and callbacks, so that none fails later."""
    logger = logger_settings(job.logger)
    if job.protocol.optimizer:
        from memlab.training.solo import check_optimizer

        check_optimizer(job)
    if job.metrics:
        from memlab.training.measuring import check_metrics

        check_metrics(job)
    if job.callbacks:
        from memlab.training.callbacks import make_callbacks

        make_callbacks(job, logger.enabled)


def check_memory(job: Job, setting: str) -> None:
    """Refuses a model that this machine cannot train. `setting` is the one that made it large."""
    parameters = job.model.count_parameters(job.shape)
    if BYTES_PER_PARAMETER * parameters <= (limit := memory_limit()):
        return
    # With a GPU, only a model on its way there is in main memory.
    if 4 * parameters <= limit and job.options.device != "cpu":
        from memlab.training.device import gpu_count

        if gpu_count(job.options.device):
            return
    raise SettingError(
        f"{setting}: training {parameters:,} parameters takes about "
        f"{BYTES_PER_PARAMETER * parameters / 1e9:,.1f} GB, and {limit / 1e9:,.1f} GB may be used"
    )
