"""Creation, dilation and inpainting of masks, which are [H, W] uint8 with values 0 and 1."""

import cv2
import numpy as np

Box = tuple[int, int, int, int]  # left, top, right, bottom

BLACK, WHITE = np.zeros(3), np.full(3, 255)


def create_color_mask(image: np.ndarray, color: np.ndarray, tolerance: int = 24) -> np.ndarray:
    """Mask the pixels of `image` within `tolerance` of `color` [3] in all channels. The default covers JPEG ringing."""
    return np.minimum(cv2.inRange(image, color.astype(float) - tolerance, color.astype(float) + tolerance), 1)


def create_square_kernel(size: float) -> np.ndarray:
    """Return a square structuring element whose side is `int(size)`, rounded up to an odd number."""
    return np.ones((int(size) | 1, int(size) | 1), np.uint8)


def dilate_overlay(mask: np.ndarray) -> np.ndarray:
    """Dilate `mask` to cover the outlines, antialiasing and JPEG ringing around an overlay."""
    return cv2.dilate(mask, create_square_kernel(max(min(mask.shape) / 68, 3)))


def inpaint(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return float32 `values`, [H, W] or [H, W, 3], with the pixels in `mask` interpolated from those outside it.

    NaN pixels stay NaN, and are not used for interpolation.
    """
    if not (mask := mask.astype(bool)).any():
        return values
    valid = ~mask & ~np.isnan(values if values.ndim == 2 else values[..., 0])
    weights = (valid if values.ndim == 2 else np.repeat(valid[..., None], 3, -1)).astype(np.float32)
    result = values.copy()
    result[mask] = _interpolate_push_pull(np.where(weights > 0, values, np.float32(0)), weights)[mask]
    return np.where(np.isnan(values), values, result)


def _interpolate_push_pull(weighted_values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Normalize `weighted_values`, blending in the next coarser pyramid level where `weights` are below 0.25."""
    if min(weighted_values.shape[:2]) <= 2 or weights.min() > 0.25:
        return weighted_values / np.maximum(weights, np.float32(1e-6))
    coarse = _interpolate_push_pull(cv2.pyrDown(weighted_values), cv2.pyrDown(weights))
    deficit = np.maximum(np.float32(0.25) - weights, 0)
    return (weighted_values + deficit * cv2.pyrUp(coarse, dstsize=weights.shape[1::-1])) / (weights + deficit)
