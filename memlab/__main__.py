"""Runs the command line, as `python -m memlab`."""

import sys

from memlab.cli import main

if __name__ == "__main__":
    sys.exit(main())
