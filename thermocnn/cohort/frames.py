"""Cropping and resizing of [T, H, W, C] frames, in which NaN marks the background."""

import cv2
import numpy as np

from .regions.masks import Box, get_bounding_box

_PREVIEW_SIDE = 96


def crop_frames(frames: np.ndarray, masks: np.ndarray, box: Box | None = None) -> np.ndarray:
    """Crop `frames`, and set the pixels outside `masks` to NaN.

    Args:
        frames: [T, H, W, C].
        masks: [1 or T, H, W].
        box: The crop, padded with NaN past the left and right edges. Defaults to the bounding box of `masks`.

    Returns:
        [T, h, w, C], of the size of `box`.
    """
    left, top, right, bottom = box or get_bounding_box(masks.max(0))
    slices = np.s_[:, top:bottom, max(left, 0) : right]
    crop = np.where(masks[slices][..., None], frames[slices], np.float32(np.nan))
    padding = (max(-left, 0), max(right - frames.shape[2], 0))
    return np.pad(crop, ((0, 0), (0, 0), padding, (0, 0)), constant_values=np.nan) if any(padding) else crop


def resize_frames(frames: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize `frames` to [T, `height`, `width`, C], ignoring NaN so that the background does not blend into edges."""
    is_downscaling = frames.shape[1] >= height or frames.shape[2] >= width
    interpolation = cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR
    resized = np.full((len(frames), height, width, frames.shape[3]), np.nan, np.float32)
    for frame, target in zip(frames, resized, strict=True):
        is_valid = ~np.isnan(frame[..., :1])
        coverage = cv2.resize(is_valid.astype(np.float32), (width, height), interpolation=interpolation)[..., None]
        weighted_sum = cv2.resize(
            np.where(is_valid, frame, np.float32(0)), (width, height), interpolation=interpolation
        )
        np.divide(weighted_sum.reshape(target.shape), coverage, out=target, where=coverage >= 0.5)
    return resized


def create_preview(frame: np.ndarray, window: tuple[float, float]) -> np.ndarray:
    """Return a [96, 96, C] uint8 thumbnail of a [H, W, C] `frame`, mapping `window` to 1…255 and NaN to 0."""
    low, high = window
    normalized = (resize_frames(frame[None], _PREVIEW_SIDE, _PREVIEW_SIDE)[0] - low) / (high - low)
    return np.nan_to_num(1.5 + 254 * normalized.clip(0, 1)).astype(np.uint8)
