"""Gabor responses compared with scikit-image's filters."""

import numpy as np
from scipy.signal import fftconvolve
from skimage import filters

from thermocnn import texture

from .utils import run_descriptor


def test_gabor_matches_scikit_image(masked_frame):
    """The input has constant padding, so the result does not depend on the extrapolation method."""
    frame = masked_frame[0]
    x = frame[len(frame) // 2 :, frame.shape[1] // 2 :][:40, :40]
    x = np.pad(x - x.mean(), 70)
    amplitudes = [
        abs(fftconvolve(x, filters.gabor_kernel(frequency, np.pi * step / 6), "same"))
        for frequency in (0.05, 0.1, 0.2, 0.4)
        for step in range(6)
    ]
    expected = [(amplitude**power).mean() for power in (2, 1) for amplitude in amplitudes]
    np.testing.assert_allclose(run_descriptor(texture.gabor, x + 30), expected, rtol=0.01)
