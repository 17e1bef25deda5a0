"""Evidence from a scene's content that its palette is reversed, or is not monotonic in temperature."""

import enum

import cv2
import numpy as np

from .margins import get_border_pixels
from .masks import create_square_kernel
from .matching import compute_valid_intensity
from .palette import Palette

_THUMBNAIL_SIZE = 80  # minimum pixels on the shorter side
_MIN_CONTRAST = 0.2  # intensity difference between the body and the room
_MIN_BORDER_FRACTION = 0.25  # of the border pixels that show the room
_MIN_EDGE_COOLING = 0.015  # intensity; skin appears colder where it curves away from the camera
_EDGE_WIDTH = 3  # thumbnail pixels inside the body's contour


class Polarity(enum.IntEnum):
    """Whether a palette makes the body warmer than the room."""

    INVERTED = -1
    UNKNOWN = 0
    CORRECT = 1


def create_thumbnail(image: np.ndarray) -> np.ndarray:
    """Subsample `image` [H, W, ...] to under twice `_THUMBNAIL_SIZE` on its shorter side, without blending colors."""
    step = max(min(image.shape[:2]) // _THUMBNAIL_SIZE, 1)
    return np.ascontiguousarray(image[::step, ::step])


def assess_polarity(palette: Palette, image: np.ndarray) -> Polarity:
    """Compare the intensities that `palette` gives the center of `image` (the body) and its border (the room).

    A cold center alone is not `INVERTED`. It can be a cooled patch of skin, which does not reach the border, or a
    segmented body on a white fill, whose edge is no brighter than its interior.
    """
    intensity = compute_valid_intensity(palette, create_thumbnail(image))
    (height, width), border = intensity.shape, get_border_pixels(intensity)
    center = intensity[height // 4 : -height // 4, width // 4 : -width // 4]
    if np.isnan(center).all():
        return Polarity.UNKNOWN
    body_level = np.nanmedian(center)
    room = border[abs(border - body_level) > _MIN_CONTRAST]
    if len(room) < _MIN_BORDER_FRACTION * len(border):
        return Polarity.UNKNOWN
    lower_quartile, room_level, upper_quartile = np.quantile(room, [0.25, 0.5, 0.75])
    if room_level < body_level:
        return Polarity.CORRECT
    if room_level > 0.99:
        depth = _compute_depth(intensity < room_level - _MIN_CONTRAST / 2)
        edge, interior = (intensity[(depth - 2) // _EDGE_WIDTH == band] for band in (0, 1))  # depth 1 is blended
        is_inverted = len(interior) > 0 and edge.mean() - interior.mean() > _MIN_EDGE_COOLING
    else:
        reaches_border = len(room) < 0.9 * len(border)
        is_inverted = reaches_border and upper_quartile - lower_quartile < _MIN_CONTRAST / 2
    return Polarity.INVERTED if is_inverted else Polarity.UNKNOWN


def is_non_monotonic(gray: np.ndarray) -> bool:
    """Return True if `gray` [H, W] uint8 appears to be the luma of a palette that is brightest in its middle.

    Every isotherm of that middle temperature is then a ridge of the same height, and the body has a bright rim.
    """
    gray = create_thumbnail(gray)
    low, bright, high = np.quantile(gray, [0.05, 0.98, 0.998])
    ridge_heights = cv2.morphologyEx(gray, cv2.MORPH_TOPHAT, create_square_kernel(min(gray.shape) / 12))
    if np.median(ridge_heights[gray >= bright]) > 2.5 * (high - bright + 2):
        return True
    depth, kernel = _compute_depth(gray > low + _MIN_CONTRAST * (high - low)), create_square_kernel(2 * _EDGE_WIDTH)
    edge, interior = (cv2.dilate(gray * ((depth - 1) // _EDGE_WIDTH == band), kernel) for band in (0, 1))
    overshoot = (edge.astype(int) - interior)[depth == _EDGE_WIDTH + 1]
    return len(overshoot) > 0 and bool(np.quantile(overshoot, 0.75) > 0.15 * (high - low))


def _compute_depth(mask: np.ndarray) -> np.ndarray:
    """Return the city-block distance [H, W] of each pixel to the outside of the bool `mask`, up to 255."""
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L1, 3, dstType=cv2.CV_8U).astype(int)
