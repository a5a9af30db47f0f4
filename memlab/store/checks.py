"""Tells a sound stored file from a damaged one. Each check raises ValueError at damage."""

import io
import json
import zipfile
import zlib
from itertools import pairwise
from typing import Any

from memlab.store.trial import Manifest, Trial

# What reading a damaged file raises. Anything else, such as MemoryError, is no fault of the file.
DAMAGE = (ValueError, LookupError, TypeError, AttributeError)


def checksum(record: dict[str, Any]) -> str:
    return f"{zlib.crc32(json.dumps(record, separators=(',', ':')).encode()):08x}"


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def check_archive(content: bytes) -> None:
    """Checks the CRCs in a file that `torch.save` wrote, which `torch.load` does not."""
    try:
        broken = zipfile.ZipFile(io.BytesIO(content)).testzip()
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise ValueError(error) from error
    require(not broken, "its checksum is wrong")


def check_trial(trial: Trial) -> None:
    """Checks that the curve is whole, and that the outcome is the one that it leads to."""
    curve, stop = trial.curve, trial.spec.recipe["stop"]
    updates = curve["updates"]
    require(updates and {len(column) for column in curve.values()} == {len(updates)}, "short curve")
    require({"epochs", "loss", "train"} <= curve.keys(), "its curve lacks a measure")
    require(all(a < b for a, b in pairwise([0, *updates])), "its updates are out of order")
    shares = [value for split in ("train", "val", "suffix") for value in curve.get(split, ())]
    require(min(shares) >= 0 and max(shares) <= 1, "an accuracy is not a share")
    require(all(loss >= 0 for loss in curve["loss"][:-1]), "a loss is not a number")
    require(trial.parameters > 0 and trial.seconds >= 0, "bad counts")
    require(updates[-1] <= trial.budget, "it runs beyond its budget")
    if curve["loss"][-1] is None:
        outcome = "diverged"
    elif "fit_accuracy" in stop and curve["train"][-1] >= stop["fit_accuracy"]:
        outcome = "fitted"
    elif stop.get("stop_at") and all(
        max(curve[split]) >= stop["stop_at"]
        for split in ("train", "val", "suffix")
        if split in curve
    ):
        outcome = "crossed"
    elif updates[-1] < trial.budget and trial.spec.protocol["plateau_patience"]:
        outcome = "plateau"
    else:
        outcome = "budget" if updates[-1] == trial.budget else "unfinished"
    require(trial.outcome == outcome, "its outcome does not follow from its curve")


def check_manifest(manifest: Manifest, name: str) -> None:
    """Checks a job's file against its own name, and its settings against its recipe."""
    require(manifest.name == name, "it holds another job")
    require(manifest.study_name in ("threshold", "capacity", "crossing"), "no such study")
    for group in ("model", "task", "protocol"):
        settings, recipe = manifest.group(group), manifest.recipe[group]
        plain = [key for key in settings if isinstance(recipe.get(key), int | float | str)]
        require(all(settings[key] == recipe[key] for key in plain), "its settings disagree")
