defaults:
  - override /protocol@_global_.protocol: sweet_spot

_target_: memlab.studies.sweet_spot.SweetSpotStudy
level: 0.98               # the exact match that the verdicts are about
min_size: 10
max_size: null            # null: all that the task has, up to 1,048,576
max_trials: 60            # raise it to carry on
all_claims: false         # go on until the two further claims are decided too
levels: [0.1, 0.2, 0.3, 0.5, 0.9]   # those below `level` get crossings and medians, but no verdict
train_sample: 1000        # train accuracy is measured on the first this many examples
stop_when_crossed: true   # end a trial once every split has reached the level
