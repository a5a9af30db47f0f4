"""Finds the study that reports on each configuration of a folder, without running a user's code."""

from dataclasses import dataclass, field
from typing import Any

from memlab.store.trial import Manifest
from memlab.study import Study
from memlab.training.components import built_in
from memlab.training.rules import TrialRules


@dataclass(frozen=True)
class Reporter:
    """Names a configuration's study. It is equal for all the configurations of one study."""

    home: str  # the built-in study that it is, or is derived from; otherwise "custom"
    target: str | None = None  # the name of a user's class
    running: TrialRules | None = field(default=None, compare=False)  # only while its command runs

    @classmethod
    def of(cls, job: Manifest, running: TrialRules | None = None) -> "Reporter":
        """Returns a stored job's reporter. `running` is its study, if that is in memory."""
        return cls(job.study, job.settings.get("study._target_"), running)

    @property
    def is_known(self) -> bool:
        """False for a user's study in a folder that is only opened, which runs none of its code."""
        return bool(self.running) or self.home in built_in("study")

    @property
    def study(self) -> type[Study]:
        """What has the reporting methods: the running study, or else a built-in class."""
        study: Any = self.running or built_in("study").get(self.home, Study)
        return study
