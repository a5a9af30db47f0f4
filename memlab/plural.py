"""Puts a number before a noun in a message."""


def counted(number: int, noun: str) -> str:
    """Such as "1 input" or "2,000 inputs"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
