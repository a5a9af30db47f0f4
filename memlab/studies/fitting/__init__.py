"""What the threshold and capacity studies share: a trial either fits its training set or fails."""

from memlab.studies.fitting.study import FittingStudy, on_plateau

__all__ = ["FittingStudy", "on_plateau"]
