"""The version of memlab, which each trial records."""

__version__ = "0.2.0"
