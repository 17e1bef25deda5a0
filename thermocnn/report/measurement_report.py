"""The files of `thermocnn measure`: CSV tables, the paper's tables, charts and report.html."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from ..cohort.entries import Exclusion
from ..cohort.parallel import map_in_threads
from ..measurement.comparison import ClassSummary, Observation, average_by_patient
from ..measurement.named_regions import NamedRegions
from ..measurement.rendering import encode_image, render_frame, trace_outlines
from ..measurement.results import ASYMMETRY, Measurements, RegionOrigin
from ..measurement.tables import Asymmetry, Measurement, ThermalChange
from ..utils.files import write_atomically, write_csv
from .gallery import encode_data_url
from .measurement_tables import (
    QUANTITY_TITLES,
    THRESHOLD_TABLE,
    build_summary_tables,
    describe_cohort,
    describe_methods,
    get_class_title,
)
from .pages import write_page
from .plot_output import save_figure, use_plot_style

_REWARMING = "rewarming"
_MAX_OVERLAYS = 48
_OVERLAY_SIDE = 280  # pixels
_MAX_PANELS_PER_ROW = 4
_OUTLINE_COLORS = ((0, 229, 255), (118, 255, 3), (255, 255, 255), (41, 121, 255), (255, 64, 255), (0, 150, 110))


class _Overlay(NamedTuple):
    origin: RegionOrigin
    url: str


def write_measurement_report(measurements: Measurements, directory: Path, include_images: bool = True) -> None:
    """Write all files of `measurements` to `directory`. With `include_images`, the report shows patients' frames."""
    _write_csv_files(measurements, directory)
    for name in (*QUANTITY_TITLES, THRESHOLD_TABLE, _REWARMING):  # an earlier measurement may have had more of them
        for path in (*directory.glob(f"tables/{name}.*"), *directory.glob(f"figures/{name}.*")):
            path.unlink()
    tables, methods = build_summary_tables(measurements), describe_methods(measurements)
    for name, (_, table) in tables.items():
        table.write(directory / "tables" / name)
    write_atomically(directory / "methods.txt", methods + "\n", durable=False)
    with use_plot_style():
        charts = {
            name: encode_data_url(save_figure(figure, directory / "figures" / name), "svg+xml")
            for name, figure in _plot_charts(measurements)
        }
    names = dict.fromkeys(row.region for row in measurements.rows)
    colors = {name: _OUTLINE_COLORS[index % len(_OUTLINE_COLORS)] for index, name in enumerate(names)}

    def render_overlay(origin: RegionOrigin) -> _Overlay:
        image = _draw_regions(measurements.load_regions(origin.sample), colors)
        return _Overlay(origin, encode_data_url(encode_image(image, "jpeg"), "jpeg"))

    write_page(
        directory / "report.html",
        template="measurements.html",
        measurements=measurements,
        description=describe_cohort(measurements),
        tables=tables,
        charts=charts,
        methods=methods,
        colors=colors,
        overlays=map_in_threads("Drawing", render_overlay, measurements.origins[: _MAX_OVERLAYS * include_images]),
    )


def _write_csv_files(measurements: Measurements, directory: Path) -> None:
    files: list[tuple[str, Sequence[str], Sequence[Sequence[object]]]] = [
        ("measurements", Measurement._fields, measurements.rows),
        ("asymmetry", Asymmetry._fields, measurements.asymmetries),
        ("thermal_change_index", ThermalChange._fields, measurements.thermal_changes),
        ("summary", ClassSummary._fields, measurements.summary),
        ("regions", RegionOrigin._fields, measurements.origins),
        ("excluded", Exclusion._fields, measurements.excluded),
    ]
    for name, header, rows in files:
        path = directory / f"{name}.csv"
        if rows:
            write_csv(path, header, ([None if value != value else value for value in row] for row in rows))  # NaN
        else:
            path.unlink(missing_ok=True)


def _draw_regions(regions: NamedRegions, colors: dict[str, tuple[int, int, int]]) -> np.ndarray:
    scale = _OVERLAY_SIDE / max(regions.frames.shape[1:3])
    size = [math.ceil(scale * side) for side in regions.frames.shape[2:0:-1]]
    image = cv2.resize(render_frame(regions), size, interpolation=cv2.INTER_AREA)
    for name in colors.keys() & regions.masks.keys():
        polygons = [(scale * points).astype(np.int32) for points in trace_outlines(regions.masks[name].max(0))]
        cv2.polylines(image, polygons, True, colors[name], 1, cv2.LINE_AA)
    return image


def _plot_charts(measurements: Measurements) -> Iterator[tuple[str, Figure]]:
    for quantity, observations in measurements.observations.items():
        if any(summary.quantity == quantity for summary in measurements.summary):
            yield quantity, _plot_patients(quantity, observations, measurements.classes)
    if any(row.frame for row in measurements.rows):
        yield _REWARMING, _plot_rewarming(measurements)


def _add_legend(figure: Figure, classes: Sequence[str], axes: Axes) -> None:
    if len(classes) > 1:
        handles = [axes.plot([], [], "o", color=f"C{index}")[0] for index in range(len(classes))]
        figure.legend(handles, classes, loc="outside upper center", ncols=min(len(classes), 4), frameon=False)


def _plot_patients(quantity: str, observations: Sequence[Observation], classes: Sequence[str]) -> Figure:
    """Plot each patient's mean as a point, over the mean ± SD of the class."""
    means, rng = average_by_patient(observations), np.random.default_rng(0)
    regions = list(dict.fromkeys(region for region, _ in means))
    figure = Figure((max(4, min(1 + 0.6 * len(regions) * len(classes), 16)), 3.2), layout="constrained")
    axes, width = figure.subplots(), 0.8 / len(classes)
    for (region, label), by_patient in means.items():
        if label in classes:
            values, index = np.array([*by_patient.values()]), classes.index(label)
            x = regions.index(region) - 0.4 + width * (index + 0.5)
            jitter = width * rng.uniform(-0.3, 0.3, len(values))
            axes.plot(x + jitter, values, ".", color=f"C{index}", alpha=0.5, markeredgewidth=0)
            axes.errorbar(x, values.mean(), values.std(ddof=min(len(values) - 1, 1)), fmt="k_", capsize=3, ms=12)
    if quantity == ASYMMETRY:
        axes.axhline(0, color="gray", linewidth=0.5)
    axes.set_xticks(range(len(regions)), regions, rotation=90 * (len(regions) > 6))
    axes.set(ylabel=QUANTITY_TITLES[quantity], xlim=(-0.6, len(regions) - 0.4))
    _add_legend(figure, classes, axes)
    return figure


def _plot_rewarming(measurements: Measurements) -> Figure:
    """Plot the mean curve of each region and class, with its 95% CI across patients."""
    by_frame = defaultdict(list)
    for row in measurements.rows:
        by_frame[row.frame].append(Observation(row.region, row.patient, row.label, row.mean))
    curves = defaultdict(list)
    for frame in sorted(by_frame):
        for key, by_patient in average_by_patient(by_frame[frame]).items():
            values = [*by_patient.values()]
            margin = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1) if len(values) > 1 else 0
            curves[key].append((frame, np.mean(values), margin))
    regions = list(dict.fromkeys(region for region, _ in curves))
    column_count, row_count = min(len(regions), _MAX_PANELS_PER_ROW), math.ceil(len(regions) / _MAX_PANELS_PER_ROW)
    figure = Figure((1.5 + 2.5 * column_count, 0.6 + 2.5 * row_count), layout="constrained")
    for position, region in enumerate(regions):
        axes = figure.add_subplot(row_count, column_count, position + 1, sharey=figure.axes[0] if position else None)
        axes.set(title=region, xlabel="Frame", ylabel="" if position % column_count else "Mean temperature (°C)")
        axes.locator_params("x", integer=True)
        for index, label in enumerate(measurements.classes):
            frames, means, margins = np.reshape(curves.get((region, label), []), (-1, 3)).T
            axes.plot(frames, means, color=f"C{index}")
            axes.fill_between(frames, means - margins, means + margins, color=f"C{index}", alpha=0.2, linewidth=0)
    _add_legend(figure, [*map(get_class_title, measurements.classes)], figure.axes[0])
    return figure
