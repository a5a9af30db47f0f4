"""The files of a results folder: trials, jobs, weights and checkpoints."""
