"""Inpainting of markers."""

import cv2
import numpy as np

from .masks import blur_masked, box_to_slices, get_bounding_box, resize_image


def inpaint_markers(frames: np.ndarray, marker_mask: np.ndarray, body: np.ndarray) -> np.ndarray:
    """Replace markers with smooth intensities from their border, plus fine texture copied from nearby skin.

    Args:
        frames: [T, H, W, C]. Not modified.
        marker_mask: [H, W] pixels to replace.
        body: [H, W] body mask.

    Returns:
        The inpainted [T, H, W, C] frames.
    """
    if not marker_mask.any():
        return frames
    frames = frames.copy()
    skin = body & ~marker_mask
    for contour in cv2.findContours(marker_mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(contour)
        radius = max(width, height)
        window_left, window_top = max(left - radius, 0), max(top - radius, 0)
        window = box_to_slices((window_left, window_top, left + width + radius, top + height + radius))
        hole = np.zeros(marker_mask[window].shape, np.uint8)
        cv2.drawContours(hole, [contour], 0, 1, cv2.FILLED, offset=(-window_left, -window_top))
        hole = hole.view(bool) & marker_mask[window]
        source_indices = _find_source_indices(hole, skin[window])
        for plane in (frame[window][..., channel] for frame in frames for channel in range(frames.shape[-1])):
            is_valid = skin[window] & ~np.isnan(plane)
            texture = np.where(is_valid, plane - blur_masked(plane, is_valid, max(min(width, height) / 20, 1)), 0)
            plane[hole] = _fill_smoothly(plane, is_valid)[hole] + texture[source_indices]
    return frames


def _find_source_indices(hole: np.ndarray, skin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column indices of `hole`, translated to maximize its overlap with `skin`."""
    left, top, right, bottom = get_bounding_box(hole)
    overlap = cv2.matchTemplate(skin.astype(np.float32), hole[top:bottom, left:right].astype(np.float32), cv2.TM_CCORR)
    source_top, source_left = np.unravel_index(overlap.round().argmax(), overlap.shape)
    rows, columns = hole.nonzero()
    return rows - top + source_top, columns - left + source_left


def _fill_smoothly(plane: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Fill the pixels of `plane` outside `is_valid` by coarse-to-fine diffusion."""
    if is_valid.all() or not is_valid.any():
        return plane
    shape = ((len(plane) + 1) // 2, (plane.shape[1] + 1) // 2)
    weighted_sum, weight = (
        cv2.resize(array, shape[::-1], interpolation=cv2.INTER_AREA)
        for array in (np.where(is_valid, plane, np.float32(0)), is_valid.astype(np.float32))
    )
    filled = np.where(
        is_valid, plane, resize_image(_fill_smoothly(weighted_sum / np.maximum(weight, 1e-6), weight > 0), plane.shape)
    )
    for _ in range(4):
        filled = np.where(is_valid, plane, cv2.blur(filled, (3, 3)))
    return filled
