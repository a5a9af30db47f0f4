"""A callback that measures crossings in an ordinary Lightning project."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from memlab.config.settings import convert
from memlab.logs.analyze import logged_crossings
from memlab.logs.cells import BELOW_ONE_PERCENT, ROUNDING, LogError
from memlab.logs.options import checked_levels
from memlab.report.files import spreadsheet_safe
from memlab.store.files import write_atomically

log = logging.getLogger("memlab")


class CrossingRecorder(Callback):
    """Records the accuracy logged as `monitor`, and optionally as `train`, against updates.

    One recorder follows one run, through any number of resumes.

    Args:
        monitor: The name under which the module logs its validation accuracy.
        train: That of its training accuracy, if it logs one.
        levels: The accuracies to time, from 0 to 1; by default those of the crossing study.
        stop_when_crossed: Whether to end the fit once each accuracy has reached every level.
        percent: Whether both are logged out of 100. `levels` and the record are still out of 1.
    """

    def __init__(
        self,
        monitor: str,
        train: str | None = None,
        levels: Sequence[float] | None = None,
        stop_when_crossed: bool = False,
        percent: bool = False,
    ) -> None:
        self.names = {"train": train, "val": monitor} if train else {"val": monitor}
        self.levels = checked_levels(levels)
        self.stop_when_crossed = stop_when_crossed
        self.scale = 100 if convert(percent, bool, "percent") else 1
        self.points: dict[str, dict[int, float]] = {split: {} for split in self.names}
        self.updates = 0
        self._latest: dict[str, Tensor] = {}
        self._crossed: set[str] = set()
        self._validations = 0

    @property
    def curve(self) -> pd.DataFrame:
        """A row per update at which anything was measured."""
        return pd.DataFrame(self.points).sort_index().rename_axis("updates").reset_index()

    @property
    def crossings(self) -> pd.DataFrame:
        """A row per split and level. A censored row holds the last update observed."""
        return pd.DataFrame(logged_crossings(self.points, self.levels)).drop(columns="epochs")

    def save(self, path: str | Path, *, size: int | str, seed: int | str) -> None:
        """Writes this run as a file for `analyze`, replacing any file of that name."""
        rows = spreadsheet_safe(self.curve.assign(size=size, seed=seed))
        text = rows[["size", "seed", "updates", *self.names]].to_csv(index=False)
        write_atomically(Path(path).expanduser(), text.encode())

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Refuses a fit that does not start where the record ends."""
        if trainer.global_step != self.updates:
            raise LogError(
                f"CrossingRecorder: the fit starts at update {trainer.global_step}, but the record "
                f"ends at {self.updates}; use a new recorder for each run, from its first update"
            )
        self._stop_if_crossed(trainer)

    # A module's hooks run after a callback's, so what they log is only seen at the next of these.
    # Looking before each batch means that no update can come in between.
    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        """Records what has been logged since the last hook."""
        self._look(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        """Records what the training step has logged."""
        self._look(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Records what has been logged for the whole epoch."""
        self._look(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Records the validation, and after the second warns of a name that was never logged."""
        if self._look(trainer):
            self._validations += 1
            if self._validations == 2 and (problem := self._missing(trainer)):
                log.warning("%s", problem)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Records the last values, and raises LogError if the record is of no use."""
        self._look(trainer)
        if problem := self._missing(trainer):
            raise LogError(problem)
        if not self.updates:
            raise LogError(
                "CrossingRecorder: Lightning counted no updates; step the optimizers that "
                "self.optimizers() returns"
            )
        for split, points in self.points.items():
            if self.scale == 100 and 0 < max(points.values()) <= 0.01:
                log.warning("CrossingRecorder: %s", BELOW_ONE_PERCENT.format(split))

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Makes sure that a checkpoint holds the very latest values."""
        if self._look(trainer):  # the state was taken before this look at the epoch's last metrics
            checkpoint["callbacks"][self.state_key] = self.state_dict()

    @property
    def state_key(self) -> str:
        """The key of its state in a checkpoint, which differs for other names."""
        return self._generate_state_key(**self.names)

    def state_dict(self) -> dict[str, Any]:
        """Returns the record as plain numbers, so that a checkpoint loads with `weights_only`."""
        points = {split: dict(accuracies) for split, accuracies in self.points.items()}
        return {"updates": self.updates, "points": points}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes up the record that a checkpoint holds."""
        self.updates = state_dict["updates"]
        self.points = {split: dict(points) for split, points in state_dict["points"].items()}
        self._crossed = {
            split
            for split, points in self.points.items()
            if any(map(self._crosses, points.values()))
        }

    def _look(self, trainer: Trainer) -> bool:
        """Records what is newly logged. Returns False outside a fit, or in its sanity check."""
        if trainer.state.fn != "fit" or not (trainer.training or trainer.validating):
            return False
        self.updates = trainer.global_step
        metrics = trainer.callback_metrics
        has_news = False
        for split, name in self.names.items():
            # Logged both per step and per epoch, the plain name alternates between the two.
            value = metrics.get(f"{name}_epoch" if f"{name}_step" in metrics else name)
            # Old values stay in callback_metrics. A newly logged one, even if equal, is in new
            # memory, since holding the last one keeps its address from being reused.
            last = self._latest.get(split)
            if value is None or (last is not None and last.data_ptr() == value.data_ptr()):
                continue
            self._latest[split] = value
            has_news = True
            self._record(split, float(value))
        if has_news:
            self._stop_if_crossed(trainer)
        return True

    def _record(self, split: str, value: float) -> None:
        """Adds a logged value to a split's curve, or raises LogError if it is no accuracy."""
        share = value / self.scale
        if not 0 <= share <= 1 + ROUNDING:
            hint = "; if it is out of 100, pass percent=True" if 1 < value <= 100 else ""
            raise LogError(
                f"CrossingRecorder: {self.names[split]!r} is {value:g} at update {self.updates}, "
                f"and must be a share between 0 and {self.scale}, such as an accuracy{hint}"
            )
        # Accumulated batches share an update count. The first is kept, so no crossing is undone.
        if self._crosses(self.points[split].setdefault(self.updates, share)):
            self._crossed.add(split)

    def _crosses(self, share: float) -> bool:
        """Says whether an accuracy reaches the highest level."""
        return share + ROUNDING >= max(self.levels)

    def _stop_if_crossed(self, trainer: Trainer) -> None:
        """Ends the fit once every split has reached the highest level, if that was asked for."""
        if self.stop_when_crossed:
            # Every process has to agree, or the others would wait for one that has left.
            crossed = trainer.strategy.reduce_boolean_decision(self._crossed == set(self.names))
            trainer.should_stop = trainer.should_stop or crossed

    def _missing(self, trainer: Trainer) -> str | None:
        """Returns a message on the names that have not been logged yet, or None if all have."""
        missing = [repr(name) for split, name in self.names.items() if not self.points[split]]
        logged = ", ".join(map(repr, trainer.callback_metrics)) or "none"
        problem = f"CrossingRecorder: nothing has been logged as {' or '.join(missing)}"
        return f"{problem}; the logged metrics are {logged}" if missing else None
