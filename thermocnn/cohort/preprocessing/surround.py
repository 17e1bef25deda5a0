"""The temperature of the skin around a region, which is the reference for its rewarming."""

import cv2
import numpy as np

from ..regions.intensities import get_valid_mask
from ..regions.markers import Markers
from ..regions.masks import dilate_mask, erode_mask

_RING_WIDTH = 0.25  # of the square root of the region's area; a disk and its ring then have about equal areas
_MARGIN = 2  # pixels excluded next to the outline or a marker, where blur lowers the temperature
_MIN_AREA_RATIO = 0.05  # of the ring to the region


def compute_surround_curve(
    frames: np.ndarray, masks: np.ndarray, body: np.ndarray, markers: Markers | None = None
) -> np.ndarray:
    """Average each frame over a ring of skin around the region.

    Args:
        frames: [T, H, W, C].
        masks: [1 or T, H, W] region masks.
        body: [H, W] body mask.
        markers: Markers to exclude from the ring.

    Returns:
        [T, C] means, or NaN if the ring is too small.
    """
    region = masks.any(0)
    distance = cv2.distanceTransform(np.asarray(~region, np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    ring = ~region & (distance <= _RING_WIDTH * np.sqrt(region.sum())) & erode_mask(body, _MARGIN)
    if markers:
        ring &= ~dilate_mask(markers.mask, _MARGIN)
    pixels = frames[:, ring]
    pixels = pixels[:, get_valid_mask(pixels).all(0)]  # the same skin in every frame
    if pixels.shape[1] < _MIN_AREA_RATIO * region.sum():
        return np.full((len(frames), frames.shape[-1]), np.nan, np.float32)
    return pixels.mean(1, float).astype(np.float32)
