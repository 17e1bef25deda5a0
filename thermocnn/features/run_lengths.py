"""Gray-level run-length statistics (Galloway 1975; Chu et al. 1990)."""

import numpy as np

from .intensities import Window, quantize_intensities

_BIN_COUNT = 32


def compute_run_length_features(image: np.ndarray, window: Window) -> np.ndarray:
    """Compute run-length statistics of `image` [H, W], quantized to 32 bins of `window`. NaN terminates a run.

    Returns:
        [28]: seven statistics at 0°, then at 45°, 90° and 135°. They are short-run and long-run emphasis, normalized
        gray-level and run-length non-uniformity, run percentage, and low and high gray-level run emphasis.
    """
    bins = np.pad(quantize_intensities(image, window, _BIN_COUNT), ((0, 0), (0, 1)))  # terminates runs at a row's end
    strides = (1, bins.shape[1] + 1, bins.shape[1], bins.shape[1] - 1)
    return np.concatenate([_compute_run_statistics(_reorder_by_stride(bins.ravel(), stride)) for stride in strides])


def _reorder_by_stride(values: np.ndarray, stride: int) -> np.ndarray:
    """Reorder the 1-D `values` so that elements `stride` apart are adjacent, with a 0 after each scan line."""
    return np.pad(values, (0, stride + -len(values) % stride)).reshape(-1, stride).T.ravel()


def _compute_run_statistics(values: np.ndarray) -> np.ndarray:
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    is_inside = values[starts] > 0
    gray_levels, lengths = values[starts][is_inside], np.diff(starts, append=len(values))[is_inside]
    return np.array(
        [
            np.mean(1 / lengths**2),
            np.mean(lengths**2),
            np.sum((np.bincount(gray_levels) / len(lengths)) ** 2),
            np.sum((np.bincount(lengths) / len(lengths)) ** 2),
            len(lengths) / lengths.sum(),
            np.mean(1 / gray_levels**2),
            np.mean(gray_levels**2),
        ]
    )
