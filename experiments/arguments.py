"""The command line and the output that the calibration scripts share."""

import argparse
import csv
import math
import sys
from collections.abc import Collection, Mapping


def chosen(description: str, scenarios: Collection[str], repetitions: int) -> argparse.Namespace:
    """The `scenarios` to simulate, all by default, and the `repetitions` of each."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--repetitions", type=int, default=repetitions)
    parser.add_argument("scenarios", nargs="*", default=list(scenarios), help="default: all")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - set(scenarios):
        parser.error(f"unknown scenarios {sorted(unknown)}; choose from {list(scenarios)}")
    return arguments


def print_row(scenario: str, rates: Mapping[str, float], heading: bool) -> None:
    """Prints one scenario's results as a row of CSV. What does not apply is left empty."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    if heading:
        writer.writerow(["scenario", *rates])
    writer.writerow([scenario, *("" if math.isnan(r) else f"{r:.3f}" for r in rates.values())])
    sys.stdout.flush()
