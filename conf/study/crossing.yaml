defaults:
  - override /protocol@_global_.protocol: sweet_spot

_target_: memlab.studies.crossing.CrossingStudy
levels: [0.1, 0.2, 0.3, 0.5, 0.9, 0.98]
train_sample: 1000        # train accuracy is measured on the first this many examples
stop_when_crossed: true   # end a trial once every split has reached every level
