"""LBP and LDN compared with scikit-image and SciPy."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import feature

from thermocnn import texture

from .utils import erode_mask, parametrize_implementations, run_descriptor

NEIGHBOR_OFFSETS = [(0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)]


@parametrize_implementations
@pytest.mark.filterwarnings("ignore:Applying")
def test_lbp_matches_scikit_image(masked_frame, requires_grad):
    x, mask = masked_frame
    # scikit-image interpolates diagonal neighbors, so it supplies only the four axial bits. It sets a bit on ≥, so the
    # image is negated and the bits are inverted.
    axial = 15 - feature.local_binary_pattern(-x, 4, 1).astype(int)
    diagonal = sum((np.roll(x, (-i, -j), (0, 1)) > x) << bit for bit, (i, j) in enumerate(NEIGHBOR_OFFSETS) if bit % 2)
    codes = diagonal + sum((axial >> k & 1) << 2 * k for k in range(4))
    uniform = [c for c in range(256) if sum((c >> k & 1) != (c >> (k + 1) % 8 & 1) for k in range(8)) <= 2]
    counts = np.bincount(codes[erode_mask(mask)], minlength=256)
    expected = np.append(counts[uniform], counts.sum() - counts[uniform].sum()) / counts.sum()
    np.testing.assert_allclose(run_descriptor(texture.lbp, x, mask, requires_grad), expected, atol=1e-12)


@parametrize_implementations
def test_ldn_matches_kirsch_masks(masked_frame, requires_grad):
    x, mask = masked_frame
    responses = []
    for k in range(8):
        kernel = np.zeros((3, 3))
        for index, (i, j) in enumerate(NEIGHBOR_OFFSETS):
            kernel[1 + i, 1 + j] = 5 if (index - k) % 8 in (7, 0, 1) else -3
        responses.append(ndimage.correlate(x, kernel)[erode_mask(mask)])
    counts = np.bincount(8 * np.argmax(responses, 0) + np.argmin(responses, 0), minlength=64)
    np.testing.assert_allclose(run_descriptor(texture.ldn, x, mask, requires_grad), counts / counts.sum(), atol=1e-12)


def test_ldn_matches_paper_example():
    """The responses (10, −20, 0, 3, 7, −10, 6, 30) give the code 111001."""
    response_matrix = np.array([[(index - k) % 8 in (7, 0, 1) for index in range(8)] for k in range(8)], float)
    values, x = np.linalg.solve(response_matrix, [10, -20, 0, 3, 7, -10, 6, 30]), np.zeros((3, 3))
    for (i, j), value in zip(NEIGHBOR_OFFSETS, values, strict=True):
        x[1 + i, 1 + j] = value
    assert run_descriptor(texture.ldn, x).argmax() == 0b111001
