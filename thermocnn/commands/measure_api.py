"""`thermocnn.measure_regions`: the Python counterpart of `thermocnn measure`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ..cohort.entries import Entry
from ..cohort.regions.names import split_side
from ..errors import UserError
from ..io.thermogram import Thermogram
from ..launch import compose
from ..measurement.arrays import RegionMasks, measure_arrays
from ..measurement.output import prepare_output_directory
from ..measurement.results import Measurements
from ..report.measurement_report import write_measurement_report
from ..utils.columns import format_column
from .measure import measure_dataset


def measure_regions(
    images: np.ndarray | Iterable[np.ndarray | Thermogram] | None = None,
    regions: Iterable[RegionMasks | None] | None = None,
    *,
    labels: Iterable[object] | None = None,
    patients: Iterable[object] | None = None,
    sides: Iterable[str | None] | None = None,
    overrides: Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
) -> Measurements:
    """Measure the temperatures of named regions, in arrays or in a dataset's files, and compare them between classes.

    Args:
        images: N samples, stacked or in a list: each a `Thermogram`, or °C [H, W] or [T, H, W]. Named sample_n.
        regions: For each image, [H, W] masks by name, or None to transfer those of the other images to it. If no image
            has any, the region is the body.
        labels: N class names. Requires `patients`.
        patients: N patient ids. By default, each image is one patient.
        sides: For each image "left", "right" or None.
        overrides: Instead of the above, the command line's settings, such as `["data=folder", "data.root=feet"]`.
        out: A directory for the tables and the report. By default, nothing is written.

    Returns:
        The tables as lists of named tuples, such as `rows`, `asymmetries` and `summary`.

    Raises:
        UserError: A `ValueError` that names the invalid argument, or a rendering without a temperature scale.
    """
    if overrides:
        if any(argument is not None for argument in (images, regions, labels, patients, sides)):
            raise UserError("overrides selects the data, so images and its companion arguments must be None.")
        config = compose(overrides)
        out = out or config["out"]
        return measure_dataset(config, Path(out) if out else None)
    samples = [] if images is None else list(images)
    if not samples:
        raise UserError("images is empty. Pass arrays, or overrides=['data=folder', 'data.root=PATH'].")
    if labels is not None and patients is None:
        raise UserError("labels requires patients, the unit of the tests. If all differ, pass patients=range(N).")
    names = [f"sample_{index}" for index in range(len(samples))]
    label_column, patient_column, side_column = (
        format_column(name, [None] * len(samples) if values is None else values, len(samples))
        for name, values in (
            ("labels", labels),
            ("patients", names if patients is None else patients),
            ("sides", sides),
        )
    )
    if "" in patient_column:
        raise UserError(f"patients[{patient_column.index('')}] is missing.")
    if invalid := [side for side in side_column if split_side(side)[1]]:
        raise UserError(f"sides has {invalid[0]!r}, which is not left, right or None.")
    masks = [None] * len(samples) if regions is None else list(regions)
    if len(masks) != len(samples):
        raise UserError(f"There are {len(samples)} images, but regions has {len(masks)} items.")
    entries = [
        Entry(name, patient, label, side=split_side(side)[0])
        for name, patient, label, side in zip(names, patient_column, label_column, side_column, strict=True)
    ]
    measurements = measure_arrays(samples, masks, entries)
    if out:
        write_measurement_report(measurements, prepare_output_directory(Path(out)))
    return measurements
