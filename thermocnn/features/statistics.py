"""First-order statistics of the temperatures in a region."""

import numpy as np

from .intensities import Window, compute_entropy, quantize_intensities

_PERCENTILES = (5, 25, 75, 95)  # the median is constant with data.relative=true
_BIN_COUNT = 32
_MIN_STD = 1e-9


def compute_statistics(image: np.ndarray, window: Window) -> np.ndarray:
    """Compute first-order statistics of the non-NaN pixels of `image` [H, W].

    Returns:
        [9]: mean, standard deviation, skewness, excess kurtosis, percentiles 5, 25, 75 and 95, and the entropy over 32
        bins of `window`.
    """
    values = image[~np.isnan(image)]
    mean, std = values.mean(), values.std()
    skewness = kurtosis = 0.0
    if std > _MIN_STD:
        z_scores = (values - mean) / std
        squares = z_scores * z_scores
        skewness, kurtosis = (squares * z_scores).mean(), (squares * squares).mean() - 3
    entropy = compute_entropy(np.bincount(quantize_intensities(values, window, _BIN_COUNT)))
    return np.array([mean, std, skewness, kurtosis, *np.percentile(values, _PERCENTILES), entropy])
