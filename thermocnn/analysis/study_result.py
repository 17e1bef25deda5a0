"""The results of a study as plain data, for the Python API."""

import functools
from typing import Any

import polars as pl

from ..errors import UserError
from ..runs.directory import RunDirectory
from .run_data import RunData
from .summary import summarize_run


class StudyResult(RunDirectory):
    """The return value of `thermocnn.cross_validate`. It is path-like, and `path` is the run directory."""

    @functools.cached_property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json, as in `metrics["patient"]["auc"]["mean"]`. None means undefined."""
        return summarize_run(self._load_run()).to_dict()

    @functools.cached_property
    def predictions(self) -> pl.DataFrame:
        """The content of predictions.csv, with one row per test sample of each fold."""
        header, rows = self._load_run().build_prediction_table()
        return pl.DataFrame(rows, schema=header, orient="row")

    def _load_run(self) -> RunData:
        if not (run := RunData(self)).repeats:
            raise UserError(f"{self.path} has no finished fold, so it has no results.")
        return run
