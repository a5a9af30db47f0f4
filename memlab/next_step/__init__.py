"""The command to run next for an undecided result, with its estimated time."""
