"""The files of a results folder. Each appears whole or not at all, so any process may be killed."""

import dataclasses
import functools
import io
import json
import logging
import os
import uuid
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from memlab.errors import StoreError
from memlab.measure import Measure
from memlab.store import checks, migrations
from memlab.store.trial import BUDGETS, Command, Manifest, Trial, TrialSpec

FORMAT = 5
T = TypeVar("T")
log = logging.getLogger("memlab")


def write_atomically(path: Path, content: bytes, durable: bool = True) -> None:
    """Writes a file so that a reader finds the old content or the new, and never a part."""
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
        raise StoreError(f"out: cannot write {path}: {error.strerror}") from error
    finally:
        with suppress(OSError):  # it is gone already, unless the writing failed or was stopped
            partial.unlink()


def known_format(record: dict[str, Any], path: Path) -> int:
    """Takes the format's number out of a record, and refuses one from a later memlab."""
    if (version := record.pop("format")) > FORMAT:
        raise StoreError(
            f"{path} has format {version}, and this memlab reads up to {FORMAT}: upgrade memlab"
        )
    return int(version)


class Store:
    """Reads and writes one results folder.

    With `repair` it is open for writing, and a damaged file is moved to `damaged/`, so that it will
    be made again. Otherwise such a file is only named.
    """

    def __init__(self, folder: Path, repair: bool = False) -> None:
        self.folder = folder
        self.repair = repair

    def trial_path(self, name: str) -> Path:
        """Where the finished trial of this name is kept."""
        return self.folder / "trials" / f"{name}.json"

    def weights_path(self, name: str, updates: int | None = None) -> Path:
        """Where a trial's final weights are kept, or those after so many updates."""
        return self.folder / "weights" / (f"{name}-{updates}.pt" if updates else f"{name}.pt")

    def examples_path(self, name: str) -> Path:
        """Where a trial's result on each of its training examples is kept."""
        return self.folder / "examples" / f"{name}.npz"

    def checkpoint_path(self, name: str) -> Path:
        """Where a trial in training is saved from time to time."""
        return self.folder / "checkpoints" / f"{name}.pt"

    def state_path(self, name: str) -> Path:
        """Where the last checkpoint of a trial that used up its budget is kept."""
        return self.folder / "states" / f"{name}.pt"

    def save_trial(self, trial: Trial) -> None:
        """Stores a finished trial, and removes its checkpoint."""
        record = {**vars(trial), "spec": trial.spec.as_dict()}
        record["measures"] = [_stated_fields(measure) for measure in trial.measures.values()]
        self.write_record(self.trial_path(trial.spec.name), record)
        self.checkpoint_path(trial.spec.name).unlink(missing_ok=True)

    def find(self, spec: TrialSpec) -> Trial | None:
        """The stored trial of this specification, if there is a sound one."""
        trial = self.trial(spec.name)
        return trial and dataclasses.replace(trial, spec=spec)  # trials then share one recipe

    def trial(self, name: str) -> Trial | None:
        """The stored trial of this name, if there is a sound one."""
        return self.read(self.trial_path(name), _parse_trial)

    def every_trial(self, besides: Container[str] = ()) -> Iterator[Trial]:
        """Returns the folder's sound trials, but for those whose names are in `besides`."""
        names = sorted(path.stem for path in self.folder.glob("trials/*.json"))
        return filter(None, (self.trial(name) for name in names if name not in besides))

    def weights(self, name: str, updates: int | None = None) -> bytes | None:
        """The content of a file of weights, if there is a sound one."""

        def checked(content: bytes, _: Path) -> bytes:
            checks.check_archive(content)
            return content

        return self.read(self.weights_path(name, updates), checked)

    def save_examples(self, name: str, columns: dict[str, Any]) -> None:
        """Stores arrays as they are, and lists of text as JSON, which pads none of them."""
        texts = {key: column for key, column in columns.items() if isinstance(column, list)}
        arrays = {key: column for key, column in columns.items() if key not in texts}
        encoded = np.frombuffer(json.dumps(texts).encode(), np.uint8)
        buffer = io.BytesIO()
        np.savez_compressed(buffer, texts=encoded, **arrays)
        write_atomically(self.examples_path(name), buffer.getvalue())

    def examples(self, trial: Trial) -> dict[str, Any] | None:
        """A trial's columns with a value for each training example, if their file is sound."""

        def parse(content: bytes, _: Path) -> dict[str, Any]:
            checks.check_archive(content)
            arrays = dict(np.load(io.BytesIO(content)))
            return json.loads(bytes(arrays.pop("texts", b"{}"))) | arrays

        name = trial.final.get("examples")
        return self.read(self.examples_path(name), parse) if name else None

    def job_path(self, name: str) -> Path:
        """Where the job of this name is kept."""
        return self.folder / "jobs" / f"{name}.json"

    def manifest(self, name: str) -> Manifest | None:
        """The stored job of this name, if there is a sound one."""
        return self.read(self.job_path(name), _parse_manifest)

    def save_manifest(self, manifest: Manifest) -> None:
        """Writes a job's file, unless it is there already and unchanged.

        A job keeps the command that first asked for it, unless its `task.path` has changed.
        """
        if stored := self.manifest(manifest.name):
            has_moved = stored.settings.get("task.path") != manifest.settings.get("task.path")
            command = manifest.command if has_moved else stored.command or manifest.command
            supply = manifest.supply or stored.supply
            manifest = dataclasses.replace(manifest, command=command, supply=supply)
        record = dataclasses.asdict(manifest)
        if not stored or json.dumps(dataclasses.asdict(stored)) != json.dumps(record):
            self.write_record(self.job_path(manifest.name), record)

    def jobs(self) -> tuple[dict[Path, Manifest], list[Path]]:
        """The folder's jobs by their paths, and the paths of those that are damaged.

        Those stay where they are, since only the command that asked for a job can make it again.
        """
        sound, damaged = {}, []
        for path in sorted(self.folder.glob("jobs/*.json")):
            try:
                sound[path] = _parse_manifest(path.read_bytes(), path)
            except checks.DAMAGE:
                damaged.append(path)
        return sound, damaged

    def manifests(self) -> tuple[list[Manifest], list[Path]]:
        """Returns the folder's sound jobs, and the paths of those that are damaged."""
        sound, damaged = self.jobs()
        return [*sound.values()], damaged

    def names(self) -> dict[str, str]:
        """The display names that the folder's commands have given to settings and values."""
        read = self.read(self.folder / "names.json", lambda text, _: json.loads(text).items())
        return {key: str(name) for key, name in read or ()}

    def add_names(self, names: dict[str, str]) -> None:
        """Remembers display names for settings and values, over any given before."""
        if names:
            text = json.dumps(self.names() | names, indent=2)
            write_atomically(self.folder / "names.json", text.encode())

    def baselines(self) -> dict[str, str | None]:
        """Returns each setting that `compare` was asked about, with its baseline or else None."""
        read = self.read(self.folder / "baselines.json", lambda text, _: json.loads(text).items())
        return {key: None if value is None else str(value) for key, value in read or ()}

    def add_baseline(self, setting: str, baseline: str | None) -> None:
        """Remembers that `compare` was asked about a setting, and against which value."""
        text = json.dumps(self.baselines() | {setting: baseline}, indent=2)
        write_atomically(self.folder / "baselines.json", text.encode())

    def latest_configurations(self) -> list[str]:
        """Returns the configurations in the order in which commands last asked for them."""
        return self.read(self.folder / "latest.json", lambda text, _: list(json.loads(text))) or []

    def mark_as_latest(self, configurations: list[str]) -> None:
        """Notes what a command asks for. That tells which version of an edited file is current."""
        before = self.latest_configurations()
        earlier = [key for key in before if key not in configurations]
        order = earlier + list(dict.fromkeys(configurations))
        if order != before:
            write_atomically(self.folder / "latest.json", json.dumps(order).encode(), durable=False)

    def read(self, path: Path, parse: Callable[[bytes, Path], T]) -> T | None:
        """What `parse` makes of a file; None if the file is missing or damaged."""
        try:
            content = path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        try:
            return parse(content, path)
        except checks.DAMAGE:
            self._set_aside(path)
            return None

    def copy_trials(self, other: "Store") -> None:
        """Copies in the other folder's trials that this one lacks, with their weights."""
        new = [trial for trial in other.every_trial() if not self.find(trial.spec)]
        names = {trial.spec.name for trial in new}
        # An adapter is a folder of files.
        for path in [*other.folder.glob("weights/*/[!.]*"), *other.folder.glob("weights/*.pt")]:
            place = path.relative_to(other.folder)
            if Path(place.parts[1]).stem.partition("-")[0] in names:
                write_atomically(self.folder / place, path.read_bytes())
        for trial in new:
            if columns := other.examples(trial):
                self.save_examples(Path(trial.final["examples"]).name, columns)
            self.save_trial(trial)

    def record(self, path: Path) -> dict[str, Any] | None:
        """What `write_record` wrote, if the file is sound."""
        return self.read(path, lambda content, path: _record(content, path)[0])

    def write_record(self, path: Path, record: dict[str, Any], durable: bool = True) -> None:
        """Writes plain data, with the format's number and a checksum."""
        whole = {"format": FORMAT, "checksum": checks.checksum(record), **record}
        text = json.dumps(whole, separators=(",", ":"), allow_nan=False)
        write_atomically(path, text.encode(), durable)

    def _set_aside(self, path: Path) -> None:
        """Warns of a damaged file. A store that is open for writing also moves it to `damaged/`."""
        if not self.repair:
            log.warning("%s is damaged and was left out", path)
            return
        shelf = self.folder / "damaged"
        shelf.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):  # another command got there first
            path.replace(shelf / path.name)
        log.warning("%s is damaged: it was moved to %s and will be made again", path, shelf)


def _record(content: bytes, path: Path) -> tuple[dict[str, Any], int]:
    """Parses a stored JSON file and checks its checksum. Returns its fields, and its format."""
    record = json.loads(content)
    if (version := known_format(record, path)) > 1:
        checks.require(record.pop("checksum") == checks.checksum(record), "its checksum is wrong")
    return record, version


def _parse_trial(content: bytes, path: Path) -> Trial:
    """Reads a trial's file of any format. It raises one of `checks.DAMAGE` if that is damaged."""
    record, version = _record(content, path)
    recipe = record.pop("spec")
    spec = TrialSpec(recipe, recipe.pop("size"), recipe.pop("seed"))
    checks.require(spec.name == path.stem, "it holds another trial")
    measures = {fields["name"]: Measure(**fields) for fields in record.pop("measures", ())}
    return migrations.upgraded_trial(Trial(spec, **record, measures=measures), version)


def _stated_fields(measure: Measure) -> dict[str, Any]:
    """Returns a declaration as plain data, without the fields that are None."""
    return {key: value for key, value in vars(measure).items() if value is not None}


def _parse_manifest(content: bytes, path: Path) -> Manifest:
    """Reads a job's file of any format. It raises one of `checks.DAMAGE` if that is damaged."""
    record = migrations.upgraded_job(*_record(content, path), path.stem)
    if record.get("command"):
        record["command"] = Command(**record["command"])
    return Manifest(**record)


def shorter_specs(store: Store, spec: TrialSpec) -> list[TrialSpec]:
    """The same trial under each smaller budget that the folder's jobs have had, longest first.

    Under a constant rate, such a trial is the start of this one, and can be reused. That does not
    hold for a second stage, since the budget is that of its first.
    """
    jobs = store.folder / "jobs"
    if spec.protocol["schedule"] != "constant" or spec.second_stage or not jobs.is_dir():
        return []
    asked = _budgets(store.folder.resolve(), jobs.stat().st_mtime_ns)
    smaller = [(key, budget) for key, budget in asked if budget < (spec.protocol[key] or 0)]
    return [spec.with_protocol(**{key: budget}) for key, budget in sorted(smaller, reverse=True)]


@functools.lru_cache(maxsize=4)
def _budgets(folder: Path, changed_at: int) -> set[tuple[str, int]]:
    """Returns each budget that a folder's jobs have had. `changed_at` keeps the cache fresh."""
    protocols = [manifest.recipe["protocol"] for manifest in Store(folder).manifests()[0]]
    return {(key, protocol[key]) for protocol in protocols for key in BUDGETS if protocol[key]}
