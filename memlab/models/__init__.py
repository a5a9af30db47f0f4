"""The networks, and the settings that describe them.

Every model is a plain `nn.Module`. `model(inputs, targets, dropout)` gives logits of shape
[batch, target position, vocabulary]. `classifier.py` gives that form to an ordinary classifier.
"""
