"""A results folder as a whole: it asks each study for its part, and hands that to the writers."""
