"""`Protocol`, under the name that config files give it."""

from memlab.protocol import Protocol

__all__ = ["Protocol"]
