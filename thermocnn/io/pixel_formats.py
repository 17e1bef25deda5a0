"""Conversion of decoded pixel arrays: bit depth, channels and orientation."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ..errors import UserError
from .frame_selection import STILL, FrameSelection
from .thermogram import LinearConversion, Measurement, Rendering

_UINT16_MAX = 65535
_MAX_TEMPERATURE_SPAN = 8192  # 82 °C in centikelvin


def interpret_high_depth_frames(
    frames: np.ndarray, metadata_text: str, selection: FrameSelection = STILL, bit_depth: int = 16
) -> Rendering | Measurement:
    """Interpret `frames` [T, H, W, C] with `bit_depth` bits per sample. The other arguments are stored in the result.

    Returns:
        A `Rendering` if the color channels differ. Otherwise a `Measurement`, with transparent pixels set to 0.
    """
    channels = frames[..., : 3 if frames.shape[-1] >= 3 else 1]
    max_level = 2 ** (bit_depth - (frames.dtype.kind == "i")) - 1 if frames.dtype.kind in "ui" else None
    if channels.shape[-1] == 3 and not np.array_equal(channels[..., :2], channels[..., 1:], equal_nan=True):
        if max_level is None and np.nanmax(channels) > 1:
            raise UserError("has three different float channels with values above 1; expected temperatures or RGB")
        return Rendering((normalize_rgb(frame, max_level or 1) for frame in frames), selection)
    values = np.where(frames[..., -1] == 0, 0, channels[..., 0]) if frames.shape[-1] in (2, 4) else channels[..., 0]
    values = values[0] if len(values) == 1 else values
    return Measurement(values, metadata_text, selection=selection, max_level=max_level if bit_depth <= 16 else None)


def mask_nodata(values: np.ndarray, nodata: float | None, use_nan: bool) -> np.ndarray:
    """Replace `nodata` in `values` with NaN or, for integers without `use_nan`, with 0. None returns `values`."""
    if nodata is None or np.isnan(nodata):
        return values
    if values.dtype.kind != "f":
        return np.where(values == nodata, np.float32(np.nan) if use_nan else 0, values)
    with np.errstate(over="ignore"):
        return np.where(np.isclose(values, nodata, rtol=1e-5, atol=0), np.nan, values)


def apply_frame_conversions(measurement: Measurement, conversions: Sequence[LinearConversion | None]) -> Measurement:
    """Return `measurement` with the file's `conversions`, one for all frames or one each. None is the identity."""
    if not any(conversions):
        return measurement
    if len(set(conversions)) == 1:
        return dataclasses.replace(measurement, stored_conversion=conversions[0], max_level=None)
    values = np.empty(measurement.values.shape, np.float32)
    for index, (frame, conversion) in enumerate(zip(measurement.values, conversions, strict=True)):
        values[index] = conversion.convert(frame) if conversion else frame
    return dataclasses.replace(measurement, values=values, max_level=None)


def has_gray_level_range(values: np.ndarray, min_span: float = _MAX_TEMPERATURE_SPAN) -> bool:
    """Return True if `values` are uint16, and the central 98% of the nonzero ones span more than `min_span`."""
    if values.dtype != np.uint16:
        return False
    sample = sample_foreground(values)
    return bool(sample.size and np.ptp(np.percentile(sample, [1, 99])) > min(min_span, _MAX_TEMPERATURE_SPAN))


def sample_foreground(values: np.ndarray) -> np.ndarray:
    """Return a regular sample [N] of about 5,000 of `values`, without the background values 0 and NaN."""
    flat = values.ravel("K")
    sample = flat[:: max(flat.size // 5003, 1) | 1].copy()
    sample = sample[(sample != 0) & (sample == sample)]
    return sample if sample.size >= 50 else flat[(flat != 0) & (flat == flat)]


def convert_to_gray_rendering(measurement: Measurement) -> Rendering:
    """Reinterpret the values of `measurement` as gray levels up to its `max_level`, or else to 1, 255 or 65535."""
    values = measurement.values.reshape(-1, *measurement.values.shape[-2:])
    max_value = measurement.max_level or (
        _UINT16_MAX if values.dtype == np.uint16 else 1 if np.nanmax(values) <= 1 else 255
    )
    if np.nanmin(values) < 0 or np.nanmax(values) > max_value:
        raise UserError("cannot be a rendering: grey levels must be in 0–1, 0–255 or, in a 16-bit image, 0–65535")
    levels = (1 - frame / max_value if measurement.is_inverted else frame / max_value for frame in values)
    frames = (np.repeat(frame.astype(np.float32)[..., None], 3, -1) for frame in levels)
    return Rendering(frames, measurement.selection, measurement.traits, measurement.is_recording)


def compute_channel_max(rgb: np.ndarray) -> np.ndarray:
    """Return the maximum channel [...] of `rgb` [..., 3]. This is twenty times faster than `rgb.max(-1)`."""
    return np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2])


def normalize_rgb(frame: np.ndarray, max_value: int) -> np.ndarray:
    """Convert RGB or RGBA `frame` in [0, `max_value`] to float32 [H, W, 3] in [0, 1], with NaN where alpha is 0."""
    if frame.shape[-1] == 4:
        divisor = np.where(frame[..., 3] == 0, np.float32(np.nan), np.float32(max_value))
        return np.stack([frame[..., channel] / divisor for channel in range(3)], -1).astype(np.float32, copy=False)
    return (frame[..., :3] / np.float32(max_value)).astype(np.float32, copy=False)


def apply_exif_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return a view of `pixels` [H, W, ...] with the EXIF `orientation` applied. Pillow's function takes no arrays."""
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
