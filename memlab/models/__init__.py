"""Models are plain modules: `model(inputs, targets, dropout)` gives [batch, target, vocabulary]."""
