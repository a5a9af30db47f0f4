"""The command line that the calibration scripts share."""

import argparse
from collections.abc import Collection


def chosen(description: str, scenarios: Collection[str], repetitions: int) -> argparse.Namespace:
    """The `scenarios` to simulate, all by default, and the `repetitions` of each."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--repetitions", type=int, default=repetitions)
    parser.add_argument("scenarios", nargs="*", default=list(scenarios), help="default: all")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - set(scenarios):
        parser.error(f"unknown scenarios {sorted(unknown)}; choose from {list(scenarios)}")
    return arguments
