"""Reads the user's data. `loading.py` tells the whole story, and the others are its steps.

A file becomes a table (`frames`, `delimited`), whose columns get their roles (`roles`), and then
examples of text (`text_examples`) or of numbers (`number_examples`). An .npz is arrays already.
"""
