"""The threshold study: the largest dataset that one search fits."""

from memlab.studies.threshold.search import ThresholdSearch, bracket, summarize
from memlab.studies.threshold.study import ThresholdStudy

__all__ = ["ThresholdSearch", "ThresholdStudy", "bracket", "summarize"]
