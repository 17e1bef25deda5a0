"""The fractal dimension of the temperature surface."""

import numpy as np

_BOX_SIZES = (1, 2, 4, 8, 16)  # a box of size s spans s + 1 pixels


def compute_fractal_dimension(image: np.ndarray) -> np.ndarray:
    """Estimate the fractal dimension of `image` [H, W] by differential box counting with unquantized heights.

    Returns:
        [1]: 3 minus the slope of ln(mean range in a box) against ln(box size), over all boxes inside the region. It is
        2 for a plane, and close to 3 for white noise.
    """
    maxima = minima = image
    points, previous_size = [], 0
    for size in _BOX_SIZES:
        growth, previous_size = size - previous_size, size
        maxima, minima = _grow_boxes(np.maximum, maxima, growth), _grow_boxes(np.minimum, minima, growth)
        if (ranges := (maxima - minima)[~np.isnan(maxima)]).any():
            points.append((size, ranges.mean()))
    if len(points) < 2:
        return np.zeros(1)
    log_sizes, log_ranges = np.log(points).T
    return 3 - np.polyfit(log_sizes, log_ranges, 1)[:1]


def _grow_boxes(reduce: np.ufunc, extrema: np.ndarray, growth: int) -> np.ndarray:
    """Combine per-box `extrema` into those of boxes that are `growth` pixels larger. NaN propagates."""
    vertical = reduce(extrema[:-growth], extrema[growth:])
    return reduce(vertical[:, :-growth], vertical[:, growth:])
