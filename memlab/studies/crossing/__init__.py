"""The crossing study: when exact match first reaches each level, at each dataset size."""

from memlab.studies.crossing.levels import SPLITS, crossings
from memlab.studies.crossing.study import CrossingStudy

__all__ = ["SPLITS", "CrossingStudy", "crossings"]
