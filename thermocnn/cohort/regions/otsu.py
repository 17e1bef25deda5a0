"""Body segmentation for `data.body_finder=otsu`. Stored runs depend on it, so its results must not change."""

import cv2
import numpy as np

from ...io.pixel_formats import compute_channel_max
from .intensities import BLACK_THRESHOLD
from .masks import fill_large_components

_MIN_CONTRAST = 3.5  # °C between the means of Otsu's classes; below it, both are skin
_MAX_ROOM_TEMPERATURE = 28.0  # °C


def find_body_otsu(frame: np.ndarray) -> np.ndarray:
    """Return the [H, W] body mask of a [H, W, C] `frame`, using one global threshold."""
    if frame.shape[-1] == 3:  # the palette is unknown, so only black or transparent pixels are background
        is_valid = ~np.isnan(frame[..., 0])
        return fill_large_components(compute_channel_max(frame) > BLACK_THRESHOLD) & is_valid
    celsius = frame[..., 0]
    is_valid = (celsius != 0) & ~np.isnan(celsius)
    if is_valid.mean() < 0.98:  # too many for dead pixels, so the file is premasked
        return is_valid
    intensities = cv2.convertScaleAbs(np.where(is_valid, celsius, np.float32(0)), alpha=5)  # 0.2 °C steps up to 51 °C
    threshold, _ = cv2.threshold(intensities[is_valid], 0, 1, cv2.THRESH_OTSU)
    is_warm = intensities > threshold
    if not is_warm.any() or not (is_valid & ~is_warm).any():
        return is_valid
    background, skin = (cv2.mean(intensities, mask.view(np.uint8))[0] / 5 for mask in (is_valid & ~is_warm, is_warm))
    return (
        fill_large_components(is_warm) & is_valid
        if skin - background >= _MIN_CONTRAST and background <= _MAX_ROOM_TEMPERATURE
        else is_valid
    )


def compute_centroid_column(mask: np.ndarray) -> float:
    """Return the x coordinate of the centroid of a non-empty [H, W] `mask`."""
    return float(np.average(np.arange(mask.shape[1]), weights=mask.sum(0)))
