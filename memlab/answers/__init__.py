"""Turns each study's trials into tables, sentences and figures."""
