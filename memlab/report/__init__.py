"""Reads a folder into `Results`, and presents them: the answer, files, page and loggers."""
