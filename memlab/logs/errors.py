from memlab.errors import MemlabError


class LogError(MemlabError, ValueError):
    """A log cannot be read with certainty; the message says where and why."""

    status = 2


class MissingColumn(LogError):
    """A log lacks a column. `fixes` are the options that would probably read it."""

    def __init__(self, message: str, fixes: dict[str, str]) -> None:
        super().__init__(message)
        self.fixes = fixes
