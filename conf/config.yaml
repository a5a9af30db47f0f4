defaults:
  - _self_
  - model: mlp
  - task: random_mapping
  - protocol: converged_short
  - study: threshold
  - logger: wandb
  - callbacks: none
  - override hydra/launcher: joblib
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

seed: 0                  # one, or a list to train together
size: null               # training examples in a crossing or bits study: one, or a list; 30% is a share of the task
until: null              # decided: add seeds in rounds, until every question has a verdict
max_seeds: 40            # the most that until=decided gives a configuration

# How the work is done. None of these is part of a trial's name.
out: null                # null: results/<sweep>, or results/default
workers: null            # local processes; null: one per GPU, or else per core
device: auto             # auto, cpu or cuda
stack_width: null        # trials trained at once; null: chosen from the cache or free memory
kernels: true            # use the C++ kernels on a CPU, if there is a compiler
compile: false           # capture the update with torch.compile (and CUDA graphs)
metrics: []              # more columns for the curves: val_loss, weight_norm, matrix_norm or FILE.FUNCTION
names: {}                # to show for settings or values, as in names.weight_decay="Weight decay"
save_weights: false      # true: each trial's final weights; crossings: also those at each crossing
keep_state: false        # keep censored trials, so that a larger budget carries on (constant schedule)
profiler: null           # simple, advanced or pytorch: Lightning's, written to profiles/
checkpoint_seconds: 60

hydra:
  mode: MULTIRUN
  output_subdir: null
  sweep:
    dir: ${out}
    subdir: .
