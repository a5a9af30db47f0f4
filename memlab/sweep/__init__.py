"""From overrides to jobs, and from jobs to worker processes, through Hydra."""
