"""Removal of an image's margins, which contain its colorbar and text."""

import cv2
import numpy as np

from .masks import box_to_slices, dilate_mask, erode_mask, fill_large_components, get_bounding_box

_COLOR_TOLERANCE = 0.06  # of full scale, per channel; allows for JPEG artifacts
_MIN_UNIFORM_FRACTION = 0.9  # of an image edge that has the margin's color
_MIN_RECTANGULARITY = 0.93  # area relative to the bounding box; about 0.7 for a foot
_MIN_IMAGE_SIDE = 48  # pixels; smaller images are assumed to have no margin
_MAX_DARK_VALUE = 0.5


def is_rectangle(mask: np.ndarray) -> bool:
    """Return True if a [H, W] `mask`, ignoring holes, fills its bounding box, which a masked body does not."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return False
    left, top, right, bottom = get_bounding_box(mask)
    return max(map(cv2.contourArea, contours)) >= _MIN_RECTANGULARITY * (right - left - 1) * (bottom - top - 1)


def remove_margins(rgb: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return the [H, W] mask `is_valid` without up to two nested margins of the [H, W, 3] image `rgb`."""
    for _ in range(2):
        box = box_to_slices(get_bounding_box(is_valid))
        if min(is_valid[box].shape) < _MIN_IMAGE_SIDE or not is_rectangle(is_valid):
            break
        interior = _find_margin_interior(rgb[box], is_valid[box])
        if interior is None:
            break
        is_valid = is_valid.copy()
        is_valid[box] &= interior
    return is_valid


def _find_margin_interior(rgb: np.ndarray, is_valid: np.ndarray) -> np.ndarray | None:
    for edge in (rgb[0], rgb[-1], rgb[:, 0], rgb[:, -1]):
        color = np.sort(edge, 0)[len(edge) // 2]
        if np.mean(abs(edge - color).max(-1) <= _COLOR_TOLERANCE / 3) < _MIN_UNIFORM_FRACTION:
            continue
        low, high = ((color + sign * _COLOR_TOLERANCE).tolist() for sign in (-1, 1))
        content = (cv2.inRange(np.ascontiguousarray(rgb), tuple(low), tuple(high)) == 0) & is_valid
        radius = 0.01 * min(content.shape)
        content = dilate_mask(erode_mask(content, radius), radius)  # the opening removes text, ticks and lines
        largest = fill_large_components(content, min_area_ratio=1)
        box = box_to_slices(get_bounding_box(largest))
        if largest.mean() < 0.05:
            continue
        if largest[box].mean() >= _MIN_RECTANGULARITY:
            scene = np.zeros_like(is_valid)
            scene[box] = True
            return erode_mask(scene, radius / 2)  # JPEG blends the margin into the scene
        if color.min() > _MAX_DARK_VALUE:  # a body on white; `find_body` segments dark backgrounds by contrast
            return fill_large_components(content, min_area_ratio=0.25)
    return None
