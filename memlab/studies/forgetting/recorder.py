"""What a forgetting study measures while its trials train."""

from typing import Any

import numpy as np
from torch import Tensor

from memlab.store.trial import Curve, TrialSpec
from memlab.studies.forgetting import GONE, recall_at
from memlab.training.data import Slot
from memlab.training.evaluation import StudyCallback, exact_match
from memlab.training.final_scores import calibrated
from memlab.training.stack import Score


class ForgettingRecorder(StudyCallback):
    """Scores the old set, which is `train` in both stages, and in the second also the new set."""

    scores_untrained = keeps_examples = True

    def examples(self, slot: Slot) -> dict[str, Tensor]:
        new = slot.drawn_from[slot.spec.size :]
        return {"train": slot.tokens} | ({"new": new} if len(new) else {})

    def measure(self, slot: Slot, scores: dict[str, Score]) -> dict[str, Any]:
        point, curve = super().measure(slot, scores), slot.curve
        if not (stage := slot.spec.second_stage):
            return point
        old, new = point["train"], scores["new"]
        guessing = curve["guessing"][0] if curve else self._guessing(slot)
        epochs = slot.updates * slot.sampler.batch * (1 - stage["replay"]) / len(new.right)
        point |= {"epochs": epochs, "old": old, "new": exact_match(new.right)}
        point |= {"new_loss": new.loss, "guessing": guessing}
        # Bits are costly, so they are counted at the switch, when recall goes, and at the end.
        just_gone = curve and old <= recall_at(GONE, curve["old"][0], guessing) < min(curve["old"])
        if just_gone or slot.updates in (0, slot.budget):
            point |= calibrated(self.stack, slot)
        return point

    def _guessing(self, slot: Slot) -> float:
        """The old recall of a model that answers with the targets of new examples, at random."""
        targets = slot.drawn_from[:, self.job.shape.input_length :].cpu().numpy()
        kinds = np.unique(targets, axis=0, return_inverse=True)[1].ravel()
        old, new = np.split(kinds, [slot.spec.size])
        return float(np.bincount(new, minlength=len(kinds))[old].mean() / len(new))

    def log_curve(self, spec: TrialSpec, curve: Curve) -> None:
        if spec.second_stage:  # whose updates are counted from the switch
            super().log_curve(spec, curve)
        else:
            series = f"size_{spec.size}/seed_{spec.seed}/first_stage"
            self.listener.log_series(series, "updates", curve)
