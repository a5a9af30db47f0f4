"""The capacity study: N50, the size that a model fits half of the time."""

from memlab.studies.capacity.study import CapacityStudy

__all__ = ["CapacityStudy"]
