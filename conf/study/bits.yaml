defaults:
  - override /protocol@_global_.protocol: exposures

_target_: memlab.studies.bits.BitsStudy
quantize: null   # also score each model with its weights rounded to these many bits, as in [8,4]
