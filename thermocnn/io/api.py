"""Entry points that read a thermogram from a file of any supported format."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..config.instantiation import validate_settings
from ..utils.text import escape_unprintable
from .arrays import FrameAxis
from .camera_files import UNUSED_THERMAL_DATA
from .file_utils import wrap_read_errors
from .formats import count_frames
from .radiometry import CalibrationOverrides, describe_implausible_settings
from .reader import Reader
from .thermogram import Thermogram
from .units import Unit


def read_thermogram(
    path: str | os.PathLike[str],
    unit: Unit | None = None,
    *,
    scale: Sequence[float] | Sequence[Sequence[float]] | np.ndarray | str | os.PathLike[str] | None = None,
    palette: str | None = None,
    gain: float | None = None,
    offset: float | None = None,
    emissivity: float | None = None,
    reflected: float | None = None,
    air_temperature: float | None = None,
    window_transmission: float | None = None,
    distance: float | None = None,
    variable: str | None = None,
    frame_axis: FrameAxis | None = None,
    frames: int | None = None,
) -> Thermogram:
    """Read a temperature matrix, an array container, a DICOM or FLIR file, an image or a video.

    Args:
        path: The file. Its suffix selects the decoder.
        unit: Unit of the stored values, if it is not Celsius and the file does not name it.
        scale: The °C of the lowest and highest intensity of a rendering: `(low, high)`, one pair per frame, or a file
            of such rows. Color bars, text and margins of a color image become NaN.
        palette: A palette name, or "auto" to detect it. Without `scale`, the intensity is returned as a gray image.
        gain, offset: Conversion of raw values: °C = gain × value + offset.
        emissivity, reflected: Override the emissivity and the reflected temperature (°C) that a FLIR file stores.
        air_temperature, window_transmission, distance: Override those parameters of a FLIR file (°C, 0–1 and m).
        variable: The array to read from a MATLAB, HDF5 or .npz file, or the channel of a TIFF, if there are several.
        frame_axis: "first" for an array [T, H, W], or "last" for [H, W, T]. By default "last" only for MATLAB.
        frames: Maximum number of frames to read from a sequence, evenly spaced in time.

    Returns:
        A `Thermogram` whose float32 `pixels` are °C [H, W], or RGB in [0, 1] [H, W, 3] for a rendering without `scale`.
        A sequence has a leading frame axis, and `times` in seconds if its file states them.

    Raises:
        UserError: A `ValueError` that names the file or argument, and the cause.

    Example:
        >>> read_thermogram("exam.avi", scale=(24, 38), frames=20).pixels.shape
        (20, 240, 320)
    """
    settings = {"unit": unit, "scale": scale, "palette": palette, "gain": gain, "offset": offset, "frames": frames}
    overrides = CalibrationOverrides(emissivity, reflected, air_temperature, window_transmission, distance)
    reader = validate_settings(
        Reader, settings | overrides._asdict() | {"variable": variable, "frame_axis": frame_axis}
    )
    thermogram = reader.read_file(Path(path))
    if implausible := describe_implausible_settings(thermogram.traits):
        warnings.warn(f"{escape_unprintable(path)} was converted with {' and '.join(implausible)}.", stacklevel=2)
    if "thermal_data" in thermogram.traits:
        warnings.warn(f"{escape_unprintable(path)} contains {UNUSED_THERMAL_DATA}.", stacklevel=2)
    return thermogram


def has_multiple_frames(path: Path) -> bool:
    """Return True if `path` contains more than one frame. Raise `UserError` if it is unreadable."""
    with wrap_read_errors(path):
        return count_frames(path) > 1
