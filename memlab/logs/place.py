"""What a file's path says of its run, by a pattern such as `place=n{size}/*_seed_{seed}`."""

import re

from memlab.logs.options import PLACEHOLDER

# What logs call the two splits.
SPLITS = dict.fromkeys(("training", "train"), "train")
SPLITS |= dict.fromkeys(("validation", "valid", "val", "eval", "dev", "test"), "val")
MATCHES = {
    "size": r"\d+(?:[.,e]\d+|_\d{3}(?!\d))*[kKM%]?",
    "seed": r"[^/]+?",
    "group": r"[^/]+?",
    "split": f"(?i:{'|'.join(SPLITS)})",
}
# A star never begins or ends inside a number, or *{size} would read 5 from n0.25.
EDGE = r"(?!(?<=\d)[.e]?\d|(?<=\d[.e])\d)"
ENDING = r"(?:/.*|\.(?:[ct]sv|jsonl?|ndjson))?"


def read_place(address: str, place: str) -> dict[str, str] | None:
    """Whole names are tried first, then parts of names. The match nearest the file wins."""
    parts = PLACEHOLDER.split(place.strip("/"))
    pattern = "".join(
        f"(?P<{part}>{MATCHES[part]})" if n % 2 else re.escape(part) for n, part in enumerate(parts)
    ).replace(r"\*", f"{EDGE}[^/]*{EDGE}")
    # A part ends at a separator, or n{size} would read 1 from n1x5. A seed or a group may hold
    # separators itself, so one that ends the pattern runs to the end of the name.
    rest = "" if place.rstrip("/").endswith(("{seed}", "{group}")) else r"(?:[-_, ][^/]*)?"
    for names in pattern, rf"(?:[^/]*?[-_, ])?{pattern}{rest}":
        if match := re.fullmatch(f".*/{names}{ENDING}", address):
            return match.groupdict()
    return None
