"""Run-length statistics compared with a reference loop."""

import itertools

import numpy as np
import pytest

from thermocnn.features.run_lengths import compute_run_length_features

from .utils import WINDOW, create_image, quantize_value


@pytest.mark.parametrize(
    "image", [create_image(), create_image(1, (21, 9)), np.full((8, 8), 30.0), np.full((1, 5), 50.0)]
)
def test_run_length_features_match_reference_loop(image):
    levels = {index: quantize_value(value) for index, value in np.ndenumerate(image) if not np.isnan(value)}
    expected = []
    for dy, dx in ((0, 1), (1, 1), (1, 0), (1, -1)):
        matrix = np.zeros((33, 51))
        for (row, column), level in levels.items():
            if levels.get((row - dy, column - dx)) != level:
                length = next(n for n in itertools.count(1) if levels.get((row + n * dy, column + n * dx)) != level)
                matrix[level, length] += 1
        p, gray, length = matrix[1:, 1:] / matrix.sum(), np.arange(1, 33)[:, None], np.arange(1, 51)
        expected += [(p / length**2).sum(), (p * length**2).sum(), (p.sum(1) ** 2).sum(), (p.sum(0) ** 2).sum()]
        expected += [matrix.sum() / len(levels), (p / gray**2).sum(), (p * gray**2).sum()]
    np.testing.assert_allclose(compute_run_length_features(image, WINDOW), expected)
