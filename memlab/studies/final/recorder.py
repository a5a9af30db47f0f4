"""What a final study measures while its trials train."""

from torch import Tensor

from memlab.training.data import Slot
from memlab.training.evaluation import Point, StudyCallback, accuracies, loss_point
from memlab.training.stack import Score


class FinalRecorder(StudyCallback):
    """Scores the training and the held-out set from before the first update on."""

    scores_untrained = keeps_examples = True

    def examples(self, slot: Slot) -> dict[str, Tensor]:
        """Returns any held-out set, and a sample of the training set; at the end, all of it."""
        sample = self.job.manifest.settings["study.train_sample"]
        sets = {"train": slot.tokens if slot.updates == slot.budget else slot.tokens[:sample]}
        return sets if self.held_out is None else sets | {"val": self.held_out}

    def measure(self, slot: Slot, scores: dict[str, Score]) -> Point:
        """Returns the training loss, and the accuracy on each split and group."""
        return loss_point(scores["train"]) | accuracies(self.stack, slot, scores)
