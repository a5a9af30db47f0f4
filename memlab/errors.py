"""Errors that are the user's to fix. The command line prints them as one line."""


class MemlabError(Exception):
    """The base of every error that memlab explains in one line, without a traceback."""

    status = 1  # the command's exit status

    def _render_traceback_(self) -> list[str]:
        """Has a notebook show the one line too."""
        return [f"{type(self).__name__}: {self}"]


class SettingError(MemlabError, ValueError):
    """A setting is wrong; the message starts with its name."""

    status = 2


class StoreError(MemlabError):
    """A results folder cannot be read or written."""


class SweepError(MemlabError):
    """Some jobs did not finish. What did finish is stored, and the tables cover it."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def counted(number: int, noun: str) -> str:
    """Writes a count with its noun, as in "1 input" or "2,000 inputs"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
