"""Scalar intensities and valid pixels of temperature and RGB frames."""

import numpy as np

from ...io.pixel_formats import compute_channel_max
from .masks import subsample

BLACK_THRESHOLD = 0.08  # of full scale; JPEG leaves a masked background slightly above zero

_GRAY_RANGE = 15.0  # °C assumed between black and white, so that the same thresholds apply to both units
_MAX_GRAY_CHROMA = 0.03  # of full scale, between the channels of a pixel
_MIN_TEMPERATURE, _MAX_TEMPERATURE = -60.0, 900.0  # °C; excludes no-data values such as −999 and 9999


def to_intensities(frame: np.ndarray) -> np.ndarray:
    """Convert a [H, W, C] `frame` to [H, W] °C or, if it is RGB, to brightness on a comparable scale."""
    return frame[..., 0] if frame.shape[-1] == 1 else compute_channel_max(frame) * np.float32(_GRAY_RANGE)


def average_channels(frame: np.ndarray) -> np.ndarray:
    """Return the [H, W] channel mean of a [H, W, 1 or 3] `frame`. `frame.mean(-1)` is slow on so short an axis."""
    return frame[..., 0] if frame.shape[-1] == 1 else (frame[..., 0] + frame[..., 1] + frame[..., 2]) / 3


def is_monotonic(frame: np.ndarray, mask: np.ndarray) -> bool:
    """Return True if intensity increases with temperature in a [H, W, C] `frame`, judged inside a [H, W] `mask`.

    This holds for temperatures and grayscale, but not for the colors of an unknown palette.
    """
    if frame.shape[-1] == 1:
        return True
    pixels = subsample(frame, 40)[subsample(mask, 40)]
    return bool(np.count_nonzero(np.ptp(pixels, axis=1) > _MAX_GRAY_CHROMA) <= 0.1 * len(pixels))


def get_valid_mask(frame: np.ndarray) -> np.ndarray:
    """Return the […, H, W] mask of the pixels of a […, H, W, C] `frame` that are not NaN or a no-data value."""
    values = frame[..., 0]
    if frame.shape[-1] == 3:
        return ~np.isnan(values)
    return (values != 0) & (values > _MIN_TEMPERATURE) & (values < _MAX_TEMPERATURE)


def average_frames(frames: np.ndarray) -> np.ndarray:
    """Return the [H, W, C] temporal mean of [T, H, W, C] `frames`, without a copy if T is 1."""
    return frames[0] if len(frames) == 1 else frames.mean(0)
