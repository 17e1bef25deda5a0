"""Inputs for the feature tests."""

import math

import numpy as np
from scipy import ndimage

WINDOW = (26.0, 38.0)


def create_image(seed=0, shape=(43, 50)):
    """Return smooth random temperatures whose region has an irregular boundary and a hole."""
    rng = np.random.default_rng(seed)
    image = (32 + 14 * ndimage.gaussian_filter(rng.normal(size=shape), 3)).round(2)
    image[:3, :9] = image[35:, 44:] = image[30:33, 5:7] = image[20, -1] = np.nan
    return image


def quantize_value(value):
    """Return the bin, from 1 to 32, of `value` in `WINDOW`."""
    return min(max(math.floor((value - WINDOW[0]) / (WINDOW[1] - WINDOW[0]) * 32), 0), 31) + 1
