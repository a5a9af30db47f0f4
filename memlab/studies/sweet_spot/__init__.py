"""The sweet-spot study: a crossing study that picks its own sizes and seeds."""

from memlab.studies.sweet_spot.study import SweetSpotStudy

__all__ = ["SweetSpotStudy"]
