"""Crossings from any trainer: `analyze` reads logged curves, and `recorder` watches Lightning."""
