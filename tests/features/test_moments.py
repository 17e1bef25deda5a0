"""Hu's moments compared with scikit-image."""

import numpy as np
from skimage import measure

from thermocnn.features.moments import compute_hu_moments

from .utils import WINDOW, create_image


def test_hu_moments_match_scikit_image_and_are_rotation_invariant():
    image = create_image()
    normalized = np.nan_to_num(((image - 26) / 12).clip(0, 1)).T  # scikit-image's x axis is the row index
    expected = measure.moments_hu(measure.moments_normalized(measure.moments_central(normalized)))
    actual = compute_hu_moments(image, WINDOW)
    np.testing.assert_allclose(np.sign(actual) * abs(actual) ** [1, 2, 2, 2, 4, 3, 4], expected, rtol=1e-6)
    np.testing.assert_allclose(compute_hu_moments(np.rot90(image), WINDOW), actual, rtol=1e-6)
