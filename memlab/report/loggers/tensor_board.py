"""TensorBoard: a run for each series, so that one chart overlays every size and seed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from memlab.config.user_code import UserCode
from memlab.report.loggers.any_logger import build_logger, numbers, run_name
from memlab.report.loggers.base import Heading, Values


class TensorBoardWriter:
    """Logs a series as the run `JOB/SERIES`, with the tags `by_AXIS/COLUMN`.

    The run `JOB/version_N` has the job's settings and result, and what callbacks log.
    """

    def __init__(self, code: UserCode, heading: Heading) -> None:
        self.code, self.heading = code, heading
        self.series: dict[str, Any] = {}  # their loggers
        if heading.label is None:
            self.logger = self._replacing("")
        else:
            self.logger = build_logger(code, heading.folder, run_name(heading))
            self._show("settings", _two_columns(heading.config))

    def log_points(self, series: str, axis: str, points: list[Values]) -> None:
        if series not in self.series:
            self.series[series] = self._replacing(series)
        for point in points:
            tagged = {f"by_{axis}/{k}": value for k, value in numbers(point).items() if k != axis}
            self.series[series].log_metrics(tagged, point[axis])

    def log_result(self, values: Values) -> None:
        self._show("result", _two_columns(values))
        # A chart for each seed's own result would bury the curves.
        overall = {f"result/{k}": value for k, value in numbers(values).items() if "/" not in k}
        if overall:
            self.logger.log_hyperparams(self.heading.config, overall)

    def log_folder(self, tables: Mapping[str, pd.DataFrame], figures: list[Path]) -> None:
        writer = self.logger.experiment
        writer.add_text("findings", (self.heading.folder / "summary.md").read_text("utf-8"), 0)
        for name, table in tables.items():
            self._show(f"tables/{name}", table)
        for path in figures:
            with Image.open(path) as image:
                pixels = np.asarray(image.convert("RGB"))
            writer.add_image(f"figures/{path.stem}", pixels, 0, dataformats="HWC")

    def finish(self, succeeded: bool) -> None:
        for logger in (*self.series.values(), self.logger):
            logger.experiment.close()

    def _replacing(self, version: str) -> Any:
        """A logger whose points replace an earlier command's, since a resumed job sends all."""
        name = run_name(self.heading)
        return build_logger(self.code, self.heading.folder, name, version=version, purge_step=0)

    def _show(self, tag: str, table: pd.DataFrame) -> None:
        # As HTML, because Markdown would read the signs in a user's text.
        cells = table.astype(object).where(table.notna(), "")
        self.logger.experiment.add_text(tag, cells.to_html(index=False), 0)


def _two_columns(values: Values) -> pd.DataFrame:
    return pd.DataFrame(values.items(), columns=["name", "value"], dtype=object)
