"""The Python API for cross-validation on in-memory arrays."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from .analysis.study_result import StudyResult
from .cohort.sources.arrays import unbatch_samples
from .config.imports import allow_config_dir_imports
from .errors import UserError
from .io.thermogram import Thermogram
from .launch import compose
from .study.runner import run_study
from .utils.columns import format_column
from .utils.text import normalize_name


def cross_validate(
    images: np.ndarray | Iterable[np.ndarray | Thermogram],
    labels: Iterable[object],
    patients: Iterable[object],
    overrides: Sequence[str] = (),
    *,
    covariates: Mapping[str, Iterable[object]] | None = None,
    config_dir: str | os.PathLike[str] | None = None,
) -> StudyResult:
    """Run a study on arrays, with the data checks, confounder baselines and report of `thermocnn train`.

    Args:
        images: N samples, stacked or in a list; their sizes may differ. Each is a `Thermogram`, temperatures in °C
            [H, W], or colors [H, W, 3]. A sequence has a leading frame axis.
        labels: N class names or numbers, such as 0 and 1.
        patients: N patient ids. Samples with the same id are never split between training and test sets.
        overrides: Overrides as on the command line, such as `["model=cnn_bd", "cv.repeats=1", "out=runs/mine"]`.
        covariates: N values per name, such as `{"age": ages}`. Each adds a confounder baseline and subgroup results.
        config_dir: An additional config directory, like `--config-dir`.

    Returns:
        The run, with `metrics`, `predictions` and `path`, for `thermocnn.load`. It names `images[n]` sample_n.
    """
    if any(override.partition("=")[0] == "data" for override in overrides):
        raise UserError("overrides cannot contain data=, as `images` is the data. Keys such as data.size are allowed.")
    config = compose(["data=arrays", *overrides], config_dir)
    samples = [sample for image in images for sample in unbatch_samples(image, config["data"]["kind"])]
    columns = {
        normalize_name(str(name)): format_column(name, values, len(samples))
        for name, values in (covariates or {}).items()
    }
    required_columns = {
        name: format_column(name, values, len(samples)) for name, values in (("labels", labels), ("patients", patients))
    }
    for name, column in required_columns.items():
        if "" in column:
            raise UserError(f"{name}[{column.index('')}] is missing.")
    with allow_config_dir_imports(Path(config_dir) if config_dir else None):
        return run_study(config, samples={"images": samples, "columns": columns, **required_columns})
