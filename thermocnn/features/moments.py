"""Hu's moment invariants."""

import cv2
import numpy as np

from .intensities import Window, normalize_intensities

_POLYNOMIAL_DEGREES = np.array([1, 2, 2, 2, 4, 3, 4])  # of each invariant in the normalized moments


def compute_hu_moments(image: np.ndarray, window: Window) -> np.ndarray:
    """Compute Hu's invariants of `image` [H, W], with `window` mapped to [0, 1] and NaN to 0.

    Returns:
        [7]: the signed n-th root of each invariant of degree n. Unlike a logarithm, this is continuous at zero. The
        values also depend on the shape of the region.
    """
    invariants = cv2.HuMoments(cv2.moments(np.nan_to_num(normalize_intensities(image, window)))).ravel()
    return np.sign(invariants) * abs(invariants) ** (1 / _POLYNOMIAL_DEGREES)
