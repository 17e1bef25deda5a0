"""Conversion and quantization of the pixel intensities that features are computed from."""

import numpy as np

Window = tuple[float, float]  # (low, high) in °C

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
GRAY_WINDOW: Window = (20.0, 38.0)  # black and white of an RGB sample, since descriptor thresholds are in °C


def to_intensities(pixels: np.ndarray) -> np.ndarray:
    """Convert temperatures [..., 1] or RGB [..., 3] to float64 °C [...], rounded to two decimals.

    Without rounding, ties would reveal the numeric precision of a file, which can correlate with its label.
    """
    low, high = GRAY_WINDOW
    intensities = pixels[..., 0] if pixels.shape[-1] == 1 else low + (high - low) * (pixels @ np.array(LUMA_WEIGHTS))
    return intensities.astype(float).round(2)


def normalize_intensities(intensities: np.ndarray, window: Window) -> np.ndarray:
    """Map `window` linearly to [0, 1], and clip. The shape is unchanged."""
    return ((intensities - window[0]) / (window[1] - window[0])).clip(0, 1)


def quantize_intensities(intensities: np.ndarray, window: Window, bin_count: int) -> np.ndarray:
    """Return the index, from 1 to `bin_count`, of each value's bin in `window`, and 0 for NaN."""
    bins = normalize_intensities(intensities, window) * bin_count // 1 + 1
    return np.nan_to_num(np.minimum(bins, bin_count)).astype(int)


def compute_entropy(weights: np.ndarray) -> float:
    """Return the entropy, in bits, of the distribution that is proportional to the non-negative `weights`."""
    positive = weights[weights > 0]
    probabilities = positive / positive.sum()
    return float(-(probabilities * np.log2(probabilities)).sum())
