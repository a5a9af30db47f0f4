"""What well-known trainers call the columns of their logs, and how they count steps."""

from dataclasses import replace
from typing import Literal

import pandas as pd

from memlab.logs.events import is_events
from memlab.logs.options import SPLIT_NAMES, Columns
from memlab.logs.sheet import Sheet
from memlab.tasks.reading.table import folded, with_samples

Trainer = Literal["Hugging Face", "Lightning", "Keras"]

# The held-out accuracy, as the guides of Lightning, Keras and Hugging Face name it.
ACCURACIES = (
    "val_acc",
    "val_accuracy",
    "val/acc",
    "val/accuracy",
    "eval_accuracy",
    "eval/accuracy",
    "evaluation_accuracy_vs_iterations",
)
# Lightning's step and Hugging Face's in W&B, and then everyone's in a log of their own.
STEPS = ("trainer/global_step", "train/global_step", "global_step", "step")
# Columns that, in a log with a row per metric, say which metric it is.
LABELS = ("split", "phase", "stage", "mode", "set", "subset", "tag", "metric")
FROM_ZERO = ("step", "epoch", "trainer/global_step")  # as Lightning and Keras count


def with_known_names(sheet: Sheet, columns: Columns) -> Columns:
    """Returns the columns, with a known trainer's name for each that has no other."""
    accuracies = [name for name in ACCURACIES if sheet.has(name)]
    if columns.val == Columns.val and not sheet.has(columns.val) and len(accuracies) == 1:
        columns = replace(columns, val=accuracies[0])
    val = sheet.column(columns.val)

    def beside_val(name: str) -> set[str]:
        """Returns a column's values in lower case, on the rows that have val if any has."""
        column = sheet.column(name)
        if column is None:
            return set()
        if val is not None and (val != "").any():
            column = column[val != ""]
        return set(column.str.lower()) - {""}

    if not columns.epochs and columns.updates == Columns.updates and not sheet.has("updates"):
        steps = (name for name in STEPS if beside_val(name) and not _counts_calls(sheet, name))
        columns = replace(columns, updates=next(steps, columns.updates))
    if not columns.split:
        labels = unused_labels(columns)
        splits = (name for name in labels if len(beside_val(name) & SPLIT_NAMES.keys()) > 1)
        columns = replace(columns, split=next(splits, None))
    return columns


def unused_labels(columns: Columns) -> list[str]:
    """Returns those of the `LABELS` that have no role yet."""
    used = {folded(name) for name in vars(columns).values() if name}
    return [name for name in LABELS if name not in used]


def step_offset(sheet: Sheet, columns: Columns, counts: pd.Series, given: int | None) -> int:
    """Returns what to add to a log's steps or epochs, so that they count those that are done.

    Args:
        sheet: The log.
        columns: The names of its columns.
        counts: The steps or epochs at which val was logged.
        given: The option `offset`, if the user gave it.

    Raises:
        LogError: If the steps are not updates, or if the log leaves open where it starts counting.
    """
    name = folded(getattr(columns, columns.clock))
    logged = set(counts)
    trainer = _trainer(sheet, columns)
    if not columns.epochs:
        _refuse_other_clocks(sheet, columns, logged, trainer, is_confirmed=given == 0)
    if given is not None:
        return given
    if trainer == "Hugging Face":
        return 0
    if trainer and name in FROM_ZERO:
        return 1
    if columns.epochs and (0 in logged or not {1, 2} <= logged):
        raise sheet.error("add offset=1 if its first epoch is numbered 0, and otherwise offset=0")
    if name == "step" and sheet.has("epoch"):
        raise sheet.error("add offset=1 if Lightning wrote it, whose steps start at 0, or offset=0")
    return 0


def _refuse_other_clocks(
    sheet: Sheet, columns: Columns, logged: set[int], trainer: Trainer | None, is_confirmed: bool
) -> None:
    """Raises LogError if the column of updates counts epochs, or W&B's calls of `log`.

    `logged` are its values beside val, and `is_confirmed` says that the user vouches for them.
    """
    name = folded(columns.updates)
    convert = f"give columns.epochs={name} batch_size=B, with the examples per update for B"
    if "epoch" in name or name == "ep" or (trainer == "Keras" and name == "step"):
        raise sheet.error(f"{name!r} counts epochs, which are longer at a larger size; {convert}")
    if is_confirmed:
        return
    if _counts_calls(sheet, name):
        raise sheet.error(
            f"W&B's {name!r} counts calls of log, and not updates; name the trainer's step "
            f"among {with_samples(sheet.cells)}, or export a chart with it as the x axis "
            "(if every call passed its update as step, add offset=0)"
        )
    is_consecutive = len(logged) >= 5 and max(logged) - min(logged) == len(logged) - 1
    is_tensorboard = is_events(sheet.path) or sheet.has("wall time")
    if is_consecutive and is_tensorboard and not trainer:
        raise sheet.error(
            f"{columns.val!r} is logged at every step; if those are epochs, {convert}, and if "
            "they are updates, offset=0"
        )


def _trainer(sheet: Sheet, columns: Columns) -> Trainer | None:
    """Returns the trainer that wrote a log, if it has names or files that only that one writes."""
    folder = (sheet.path if sheet.path.is_dir() else sheet.path.parent).absolute()
    in_history = any("log_history" in place for place in sheet.cells.index)
    if in_history or sheet.has("eval_samples_per_second", "eval/samples_per_second"):
        return "Hugging Face"
    in_version = folder.name.startswith("version_") or (folder / "hparams.yaml").exists()
    if sheet.has("trainer/global_step") or (in_version and sheet.has("epoch")):
        return "Lightning"
    in_split = folder.name in ("train", "validation") or (folder / "validation").is_dir()
    by_epoch = is_events(sheet.path) and folded(columns.val).startswith("epoch_")
    if (in_split and by_epoch) or "validation-tag-epoch_" in sheet.path.name:
        return "Keras"
    return None


def _counts_calls(sheet: Sheet, step: str) -> bool:
    """Says whether the column `step` is W&B's own, in a run's history or in a chart."""
    return step == "_step" or (step == "step" and sheet.run is not None)
