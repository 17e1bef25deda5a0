"""HOG compared with a reference loop."""

import numpy as np
import pytest

from thermocnn import texture

from .utils import crop_body_edge, erode_mask, parametrize_implementations, run_descriptor


@parametrize_implementations
@pytest.mark.parametrize("windows", [2, 4])
def test_hog_matches_reference_loop(masked_frame, windows, requires_grad):
    x, mask = crop_body_edge(*masked_frame)
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    expected = np.zeros((windows, windows, 9))
    for i, j in np.argwhere(erode_mask(mask)):
        dx, dy = x[i, j + 1] - x[i, j - 1], x[i + 1, j] - x[i - 1, j]
        cell_y, cell_x = (
            (index - span[0]) * (windows + 1) // (span[-1] + 1 - span[0]) for index, span in ((i, rows), (j, columns))
        )
        bin_index = int(np.degrees(np.arctan2(dy, dx)) % 360 // 40)
        expected[max(cell_y - 1, 0) : cell_y + 1, max(cell_x - 1, 0) : cell_x + 1, bin_index] += np.hypot(dx, dy)
    expected /= np.maximum(np.linalg.norm(expected, axis=-1, keepdims=True), 1e-30)
    actual = run_descriptor(texture.hog, x, mask, requires_grad, windows=windows)
    np.testing.assert_allclose(actual, expected.ravel(), atol=1e-9)
