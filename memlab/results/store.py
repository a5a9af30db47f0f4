"""The files of a results folder. Each appears whole or not at all, so any process may be killed."""

import dataclasses
import json
import logging
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from memlab.errors import StoreError
from memlab.results.manifest import Manifest
from memlab.results.trial import Trial, TrialSpec

FORMAT = 1
T = TypeVar("T")
log = logging.getLogger("memlab")


def write_atomically(path: Path, content: bytes, durable: bool = True) -> None:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise StoreError(f"out: cannot write {path}: {error.strerror}") from error


class Store:
    """With `repair`, a damaged file is moved to `damaged/`; otherwise it is only named."""

    def __init__(self, folder: Path, repair: bool = False) -> None:
        self.folder = folder
        self.repair = repair

    def trial_path(self, name: str) -> Path:
        return self.folder / "trials" / f"{name}.json"

    def weights_path(self, name: str) -> Path:
        return self.folder / "weights" / f"{name}.pt"

    def checkpoint_path(self, name: str) -> Path:
        return self.folder / "checkpoints" / f"{name}.pt"

    def save_trial(self, trial: Trial) -> None:
        self._write(self.trial_path(trial.spec.name), {**vars(trial), "spec": trial.spec.as_dict()})
        self.checkpoint_path(trial.spec.name).unlink(missing_ok=True)

    def find(self, spec: TrialSpec) -> Trial | None:
        def parse(record: dict[str, Any]) -> Trial:
            if record.pop("spec") != spec.as_dict():
                raise ValueError("it holds another trial")
            return Trial(spec, **record)

        return self.read(self.trial_path(spec.name), parse)

    def find_with_weights(self, spec: TrialSpec) -> Trial | None:
        return self.find(spec) if self.weights_path(spec.name).exists() else None

    def save_manifest(self, manifest: Manifest) -> None:
        path = self.folder / "jobs" / f"{manifest.name}.json"
        if self.read(path, dict) is None:
            self._write(path, dataclasses.asdict(manifest))

    def manifests(self) -> list[Manifest]:
        paths = sorted(self.folder.joinpath("jobs").glob("*.json"))
        found = (self.read(path, lambda record: Manifest(**record)) for path in paths)
        return [manifest for manifest in found if manifest]

    def read(
        self,
        path: Path,
        parse: Callable[[dict[str, Any]], T],
        decode: Callable[[bytes], Any] = json.loads,
    ) -> T | None:
        """None if the file is missing or damaged."""
        try:
            content = path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        try:
            record = decode(content)
            version = record.pop("format")
            if version <= FORMAT:
                return parse(record)
        except Exception:  # decoders raise many types for a cut-off file
            self._set_aside(path)
            return None
        raise StoreError(
            f"{path} has format {version}, and this memlab reads up to {FORMAT}: upgrade memlab"
        )

    def merge(self, other: "Store") -> None:
        """Copies in the other folder's jobs, and the trials and weights that this one lacks."""

        def copy(spec: TrialSpec) -> Trial | None:
            if trial := self.find(spec):
                return trial
            if trial := other.find(spec):
                if (weights := other.weights_path(spec.name)).exists():
                    write_atomically(self.weights_path(spec.name), weights.read_bytes())
                self.save_trial(trial)
            return trial

        for manifest in other.manifests():
            self.save_manifest(manifest)
            for run in manifest.runs:
                manifest.trace(run, copy)

    def _write(self, path: Path, record: dict[str, Any]) -> None:
        text = json.dumps({"format": FORMAT, **record}, separators=(",", ":"), allow_nan=False)
        write_atomically(path, text.encode())

    def _set_aside(self, path: Path) -> None:
        if not self.repair:
            log.warning("%s is damaged and was left out", path)
            return
        shelf = self.folder / "damaged"
        shelf.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):  # another command got there first
            path.replace(shelf / path.name)
        log.warning("%s is damaged: it was moved to %s and will be made again", path, shelf)
