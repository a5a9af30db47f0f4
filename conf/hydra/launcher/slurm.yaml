# One task of a job array per job. Needs the `slurm` extra.
defaults:
  - submitit_slurm

name: memlab
cpus_per_task: 1
timeout_min: 240
max_num_timeout: 100   # a job that reaches its time limit is requeued, and resumes
