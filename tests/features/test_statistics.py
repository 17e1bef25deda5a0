"""First-order statistics compared with SciPy."""

import numpy as np
from scipy import stats

from thermocnn.features.statistics import compute_statistics

from .utils import WINDOW, create_image, quantize_value


def test_statistics_match_scipy():
    image = create_image()
    values = image[~np.isnan(image)]
    expected = [
        *(stats.tmean(values), stats.tstd(values, ddof=0), stats.skew(values), stats.kurtosis(values)),
        *stats.scoreatpercentile(values, [5, 25, 75, 95]),
        stats.entropy(np.unique([quantize_value(value) for value in values], return_counts=True)[1], base=2),
    ]
    np.testing.assert_allclose(compute_statistics(image, WINDOW), expected)
