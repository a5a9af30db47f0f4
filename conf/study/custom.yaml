# Your own study: study._target_=FILE.CLASS, a subclass of memlab.study.Study.
defaults:
  - override /protocol@_global_.protocol: exposures

_target_: null
