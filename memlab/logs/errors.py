from memlab.errors import MemlabError


class LogError(MemlabError, ValueError):
    """A log cannot be read with certainty; the message says where and why."""

    status = 2
