"""The fractal dimension compared with a reference loop and analytic values."""

import numpy as np
import pytest
from scipy import stats

from thermocnn.features.fractal import compute_fractal_dimension

from .utils import create_image


def test_fractal_dimension_matches_reference_loop_and_known_surfaces():
    image, sizes = create_image(), (1, 2, 4, 8, 16)
    ranges = [
        np.nanmean([np.ptp(image[r : r + s + 1, c : c + s + 1]) for r in range(43 - s) for c in range(50 - s)])
        for s in sizes
    ]
    assert compute_fractal_dimension(image) == pytest.approx(3 - stats.linregress(np.log(sizes), np.log(ranges)).slope)
    assert compute_fractal_dimension(np.add.outer(np.arange(40.0), np.arange(40.0))) == pytest.approx(2)
    assert compute_fractal_dimension(np.random.default_rng(0).random((64, 64))) > 2.8
