# Narrow enough for two layers to fit a budget of a few thousand parameters.
defaults:
  - transformer

hidden_size: 16
