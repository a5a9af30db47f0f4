from pathlib import Path

from memlab.results.folder import Results


def write_figures(results: Results, folder: Path) -> None:
    pass
