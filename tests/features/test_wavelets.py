"""Wavelet features compared with explicit Haar basis functions."""

import itertools
import math

import numpy as np
from scipy import stats

from thermocnn.features.wavelets import compute_wavelet_energy, compute_wavelet_entropy

from .utils import create_image


def test_wavelet_features_match_block_sums():
    image = create_image()
    centered = image - np.nanmean(image)

    def compute_band(size, row_sign, column_sign):
        basis = np.kron(np.outer([1, row_sign], [1, column_sign]), np.ones((size // 2, size // 2)))
        corners = itertools.product(range(0, 44 - size, size), range(0, 51 - size, size))
        sums = [(centered[top : top + size, left : left + size] * basis).sum() / size for top, left in corners]
        return np.array([value**2 for value in sums if not np.isnan(value)])

    details = [compute_band(size, *signs) for size in (8, 4, 2) for signs in ((-1, 1), (1, -1), (-1, -1))]
    bands = [compute_band(8, 1, 1), *details]
    np.testing.assert_allclose(compute_wavelet_energy(image), [math.log(1 + band.mean() * 1e6) for band in bands])
    entropies = [stats.entropy(band) / math.log(len(band)) for band in bands]
    np.testing.assert_allclose(compute_wavelet_entropy(image), entropies, atol=1e-5)
