"""The sweet-spot study, which picks its own sizes and seeds."""
