"""A search has the figures of a crossing study."""

from memlab.studies.crossing.figures import figures

__all__ = ["figures"]
