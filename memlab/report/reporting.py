"""Finds the functions with which a study reports: the running study's, or its class's."""

from dataclasses import dataclass, field
from typing import Any

from memlab.store.trial import Manifest
from memlab.study import Study
from memlab.training.components import built_in
from memlab.training.rules import TrialRules


@dataclass(frozen=True)
class Reporter:
    """Has each function that `memlab.study` lists. Equal for the configurations of one study."""

    home: str
    target: str | None = None  # that names a user's class
    study: TrialRules | None = field(default=None, compare=False)  # only while its command runs

    @classmethod
    def of(cls, job: Manifest, study: TrialRules | None = None) -> "Reporter":
        return cls(job.study, job.settings.get("study._target_"), study)

    @property
    def is_known(self) -> bool:
        """False for a user's study in a folder that is only opened, which runs none of its code."""
        return bool(self.study) or self.home in built_in("study")

    def __getitem__(self, name: str) -> Any:
        return getattr(self.study or built_in("study").get(self.home, Study), name)
