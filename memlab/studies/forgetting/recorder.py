"""What a forgetting study measures while its trials train."""

import numpy as np
from torch import Tensor

from memlab.measure import Measure
from memlab.store.trial import Curve, TrialSpec
from memlab.studies.forgetting.retention import GONE, recall_at
from memlab.training.data import Slot
from memlab.training.evaluation import Point, StudyCallback, exact_match
from memlab.training.final_scores import calibrated
from memlab.training.stack import Score


class ForgettingRecorder(StudyCallback):
    """Scores the old set, which is `train` in both stages, and in the second also the new set."""

    scores_untrained = keeps_examples = True

    def examples(self, slot: Slot) -> dict[str, Tensor]:
        """Returns the old set as `train`, and in a second stage the new set as `new`."""
        if not slot.spec.second_stage:
            return {"train": slot.tokens}
        return {"train": slot.tokens, "new": slot.drawn_from[slot.spec.size :]}

    def measure(self, slot: Slot, scores: dict[str, Score]) -> Point:
        """Adds to a second stage's point both sets' recall, and now and then the old set's bits."""
        point = super().measure(slot, scores)
        stage, curve = slot.spec.second_stage, slot.curve
        if not stage:
            return point
        old_size, new_size = len(scores["train"].right), len(scores["new"].right)
        old_recall = exact_match(scores["train"].right)
        guessing = curve["guessing"][0] if curve else self._guessing(slot)
        point |= {
            "epochs": slot.updates * slot.sampler.batch * (1 - stage["replay"]) / new_size,
            Measure("old", "accuracy", "higher", "old recall", old_size): old_recall,
            Measure("new", "accuracy", "higher", "new recall", new_size): (
                exact_match(scores["new"].right)
            ),
            Measure("new_loss", "loss", "lower", "loss on the new set", new_size): (
                scores["new"].loss
            ),
            "guessing": guessing,
        }
        # Bits are costly, so they are counted at the switch, when recall goes, and at the end.
        is_due = slot.updates in (0, slot.budget)
        if curve and not is_due:
            is_due = old_recall <= recall_at(GONE, curve["old"][0], guessing) < min(curve["old"])
        if is_due:
            point.update(calibrated(self.stack, slot).items())
        return point

    def _guessing(self, slot: Slot) -> float:
        """Returns the old recall of a model that answers with new examples' targets, at random."""
        targets = slot.drawn_from[:, self.job.shape.input_length :].cpu().numpy()
        classes = np.unique(targets, axis=0, return_inverse=True)[1].ravel()
        old, new = np.split(classes, [slot.spec.size])
        return float(np.bincount(new, minlength=len(classes))[old].mean() / len(new))

    def progress(self) -> tuple[float, str]:
        """Returns the runs done and a note on them. Each stage counts as half of a run."""
        stages_done = sum(slot.updates / slot.budget for slot in self.slots)
        stages_done += sum(1 for slot in self.slots if slot.spec.second_stage)
        _, note = super().progress()
        return self.finished_runs + stages_done / 2, note

    def log_curve(self, spec: TrialSpec, curve: Curve) -> None:
        """Logs a first stage as a series apart, since the second counts updates from the switch."""
        if spec.second_stage:
            super().log_curve(spec, curve)
        else:
            series = f"size_{spec.size}/seed_{spec.seed}/first_stage"
            self.listener.log_series(series, "updates", curve)
