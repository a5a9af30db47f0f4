"""The one training loop: a stack of trials, its data, gradients and optimizer."""
