"""What well-known trainers call the columns of their logs, and how they count steps."""

from dataclasses import replace
from typing import Literal

import pandas as pd

from memlab.logs.formats import ACCURACIES, STEPS, Sheet, is_events
from memlab.logs.options import SPLIT_NAMES, Columns
from memlab.tasks.reading.table import folded, with_samples

# Columns that, in a log with a row per metric, say which metric it is.
LABELS = ("split", "phase", "stage", "mode", "set", "subset", "tag", "metric")
FROM_ZERO = ("step", "epoch", "trainer/global_step")  # as Lightning and Keras count


def with_known_names(sheet: Sheet, columns: Columns) -> Columns:
    """Takes a trainer's own name for each column that neither the user nor the log names."""
    found = [name for name in ACCURACIES if sheet.has(name)]
    if columns.val == Columns.val and not sheet.has(columns.val) and len(found) == 1:
        columns = replace(columns, val=found[0])
    val = sheet.column(columns.val)
    rows = val != "" if val is not None and (val != "").any() else slice(None)

    def beside_val(name: str) -> set[str]:
        column = sheet.column(name)
        return set() if column is None else {*column[rows].str.lower()} - {""}

    if not columns.epochs and columns.updates == Columns.updates and not sheet.has("updates"):
        steps = (name for name in STEPS if beside_val(name) and not _counts_calls(sheet, name))
        columns = replace(columns, updates=next(steps, columns.updates))
    splits = (n for n in unused_labels(columns) if len(beside_val(n) & SPLIT_NAMES.keys()) > 1)
    return replace(columns, split=columns.split or next(splits, None))


def unused_labels(columns: Columns) -> list[str]:
    used = {folded(name) for name in vars(columns).values() if name}
    return [name for name in LABELS if name not in used]


def step_offset(sheet: Sheet, columns: Columns, counts: pd.Series, given: int | None) -> int:
    """What to add to the `counts` at which val was logged. Refuses those that are not updates."""
    name, logged = folded(getattr(columns, columns.clock)), set(counts)
    trainer = _trainer(sheet, columns)
    if not columns.epochs:
        convert = f"give columns.epochs={name} batch_size=B, with the examples per update for B"
        if "epoch" in name or name == "ep" or (trainer == "Keras" and name == "step"):
            raise sheet.error(
                f"{name!r} counts epochs, which are longer at a larger size; {convert}"
            )
        if _counts_calls(sheet, name) and given != 0:
            raise sheet.error(
                f"W&B's {name!r} counts calls of log, and not updates; name the trainer's step "
                f"among {with_samples(sheet.cells)}, or export a chart with it as the x axis "
                "(if every call passed its update as step, add offset=0)"
            )
        one_by_one = len(logged) >= 5 and max(logged) - min(logged) == len(logged) - 1
        tensorboard = is_events(sheet.path) or sheet.has("wall time")
        if one_by_one and tensorboard and given != 0 and not trainer:
            raise sheet.error(
                f"{columns.val!r} is logged at every step; if those are epochs, {convert}, and if "
                "they are updates, offset=0"
            )
    if given is not None or trainer == "Hugging Face":
        return given or 0
    if trainer and name in FROM_ZERO:
        return 1
    if columns.epochs and (0 in logged or not {1, 2} <= logged):
        raise sheet.error("add offset=1 if its first epoch is numbered 0, and otherwise offset=0")
    if name == "step" and sheet.has("epoch"):
        raise sheet.error("add offset=1 if Lightning wrote it, whose steps start at 0, or offset=0")
    return 0


def _trainer(sheet: Sheet, columns: Columns) -> Literal["Hugging Face", "Lightning", "Keras", None]:
    """The trainer that wrote a log, by names and files that only it writes."""
    folder = (sheet.path if sheet.path.is_dir() else sheet.path.parent).absolute()
    in_history = sheet.cells.index.str.contains("log_history").any()
    if in_history or sheet.has("eval_samples_per_second", "eval/samples_per_second"):
        return "Hugging Face"
    in_version = folder.name.startswith("version_") or (folder / "hparams.yaml").exists()
    if sheet.has("trainer/global_step") or (in_version and sheet.has("epoch")):
        return "Lightning"
    in_split = folder.name in ("train", "validation") or (folder / "validation").is_dir()
    by_epoch = is_events(sheet.path) and folded(columns.val).startswith("epoch_")
    return (
        "Keras" if (in_split and by_epoch) or "validation-tag-epoch_" in sheet.path.name else None
    )


def _counts_calls(sheet: Sheet, step: str) -> bool:
    """Whether this is W&B's own step, in a run's history or in a chart."""
    return step == "_step" or (step == "step" and sheet.run is not None)
