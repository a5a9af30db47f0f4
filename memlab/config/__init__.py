"""Typed settings, the built-in presets, and the user's own code."""
