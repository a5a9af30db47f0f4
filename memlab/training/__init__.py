"""The one training loop. `fit.py` runs a job, and is the place to start reading.

A stack is several trials of one model that train side by side. A slot is one trial in it, and a
segment is the updates that they all make before the next evaluation.
"""
