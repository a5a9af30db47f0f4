"""What a bits study measures and logs while its trials train."""

from typing import Any

import numpy as np

from memlab.answers.information import bits_at_loss
from memlab.store.trial import TUNING_SEED, Curve, TrialSpec
from memlab.training.evaluation import StudyCallback


class BitsRecorder(StudyCallback):
    """Logs the raw bits so far, and has each example scored when a trial ends."""

    keeps_examples = membership = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.weight_bits = getattr(self.job.study, "quantize", None) or ()

    def log_curve(self, spec: TrialSpec, curve: Curve) -> None:
        """Logs a trial's curve, with the raw bits a parameter that its loss amounts to."""
        if spec.seed == TUNING_SEED:  # these differ only in learning rate, and would share a series
            return
        losses = np.array(curve["loss"], float)
        tokens = curve["tokens"][-1] if "tokens" in curve else None
        stored = bits_at_loss(self.job.manifest, spec.size, self._base(spec), losses, tokens)
        if stored is not None:  # a pretrained model that diverged keeps no record of its base
            curve = curve | {"bits_raw_per_parameter": (stored / self.job.parameters).tolist()}
        super().log_curve(spec, curve)

    def _base(self, spec: TrialSpec) -> dict[str, Any]:
        """Returns what a pretrained model knew before a trial, in the form of `Trial.final`."""
        for slot, (summary, _) in self.untrained.items():
            if slot.spec.name == spec.name:
                return summary
        stored = self.job.find(spec) if self.job.model.pretrained else None
        return stored.final if stored else {}
