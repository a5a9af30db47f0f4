"""How large a task's data may be, and how much of it fits in memory."""

from typing import Annotated

from memlab.config.settings import Between, memory_limit

MAX_TOKENS = 2_000_000_000  # in one training or held-out set
MAX_LENGTH = 4096  # input and target together
MAX_VOCABULARY = 30_000  # tokens are 16-bit
COUNTABLE = 2**24  # examples that may be listed one by one to count them
Vocabulary = Annotated[int, Between(2, MAX_VOCABULARY)]

LIBRARY_BYTES = 1_200_000_000  # PyTorch, Lightning and a small model
STORED_BYTES_PER_TOKEN = 2
PEAK_BYTES_PER_TOKEN = 8  # drawing a set holds a few copies of its tokens at once
SCORED_BYTES_PER_TOKEN = 32  # scoring holds each token's result and its cell
PEAK_BYTES_PER_EXAMPLE = 64  # hashes and their order


def spare_bytes() -> int:
    """The memory that is left for data."""
    limit = memory_limit()
    return limit - min(LIBRARY_BYTES, limit // 2)


def peak_bytes(examples: int, length: int, scored: bool = False) -> int:
    per_token = SCORED_BYTES_PER_TOKEN if scored else PEAK_BYTES_PER_TOKEN
    return examples * (per_token * length + PEAK_BYTES_PER_EXAMPLE)


def shortage(needed: int) -> str:
    """The words for work that needs more than `spare_bytes`."""
    memory = memory_limit()
    total = needed + memory - spare_bytes()
    return f"about {total / 1e9:,.1f} GB of memory, and this process may use {memory / 1e9:,.1f} GB"
