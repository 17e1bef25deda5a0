"""Plots of attribution maps as contours over the thermogram."""

import io
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..cohort.preprocessing.normalization import SKIN_TEMPERATURE
from ..learning import Explanation
from ..report.plot_output import use_plot_style
from ..utils.files import write_atomically

_MAX_COLUMNS = 5
_CONTOUR_LEVELS = (0.35, 0.6, 0.85)  # fractions of the map's maximum


@use_plot_style()
def write_explanation(path: Path, explanation: Explanation, title: str, is_relative: bool, aspect_ratio: float) -> None:
    """Plot one panel per attribution method and frame, and save the maps.

    Args:
        path: The PNG file. The maps are written to the same path with the suffix .npz.
        explanation: Frames [T, H, W, C] and their maps [T, H, W].
        title: The title of the plot.
        is_relative: Whether preprocessing shifted the median skin temperature to `SKIN_TEMPERATURE`.
        aspect_ratio: The width over the height of the region, before it was resized to a square.
    """
    frames, maps = explanation
    if is_relative and frames.shape[-1] == 1:
        frames = frames - SKIN_TEMPERATURE
    panels = [
        (frame, values[index] / max(values.max(), 1e-30), method if len(frames) == 1 else f"{method}, frame {index}")
        for method, values in maps.items()
        for index, frame in enumerate(frames)
    ]
    column_count = min(len(panels), _MAX_COLUMNS)
    row_count = math.ceil(len(panels) / column_count)
    panel_width, panel_height = 3 * np.clip([aspect_ratio**0.5, aspect_ratio**-0.5], 0.7, 1.5)  # inches
    figure = Figure((panel_width * column_count + 1.5, panel_height * row_count + 0.6), layout="constrained")
    figure.suptitle(f"{title}\nResearch use only; not a medical device.")
    low, high = np.nanpercentile(frames, [1, 99.9])
    for panel_number, (frame, normalized_map, caption) in enumerate(panels, 1):
        axes = figure.add_subplot(row_count, column_count, panel_number, title=caption)
        axes.set_axis_off()
        if frame.shape[-1] == 3:
            axes.imshow(np.nan_to_num(frame).clip(0, 1))
        else:
            image = axes.imshow(frame[..., 0], cmap="inferno", vmin=low, vmax=high)
        if normalized_map.max() > _CONTOUR_LEVELS[0]:
            axes.contour(normalized_map, _CONTOUR_LEVELS, colors="cyan", linewidths=(0.6, 1.2, 2))
        axes.set_aspect(frame.shape[1] / frame.shape[0] / aspect_ratio)
    if frames.shape[-1] == 1:
        label = "°C from the skin's median" if is_relative else "°C"
        figure.colorbar(image, ax=figure.axes, label=label, shrink=0.9 / row_count**0.5)
    png_buffer, npz_buffer = io.BytesIO(), io.BytesIO()
    figure.savefig(png_buffer, format="png", dpi=110)
    arrays = {method.lower().replace("-", "_"): values for method, values in maps.items()}
    np.savez(npz_buffer, allow_pickle=False, **arrays)
    write_atomically(path, png_buffer.getvalue())
    write_atomically(path.with_suffix(".npz"), npz_buffer.getvalue())
