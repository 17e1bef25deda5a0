"""GLCM statistics compared with scikit-image, mahotas and their definitions."""

import mahotas.features.texture
import numpy as np
import pytest
import torch
from skimage import feature

from thermocnn import texture
from thermocnn.texture.cooccurrence import compute_glcm_statistics

from .utils import parametrize_implementations, run_descriptor


def compute_reference_matrices(x, mask):
    levels = np.where(mask, np.clip((x - 20) * (32 / 18), 0, 31), 32).astype(np.uint8)
    counts = feature.graycomatrix(levels, [5], np.radians([0, 45, 90, 135]), 33)[:32, :32]
    return counts / counts.sum((0, 1))


@parametrize_implementations
def test_glcm_matches_scikit_image(masked_frame, requires_grad):
    actual = run_descriptor(texture.glcm, *masked_frame, requires_grad).reshape(4, 22)
    p = compute_reference_matrices(*masked_frame)
    names = {
        2: "contrast",
        3: "correlation",
        7: "dissimilarity",
        8: "ASM",
        9: "entropy",
        11: "homogeneity",
        13: "variance",
    }
    for number, name in names.items():
        np.testing.assert_allclose(actual[:, number - 1], feature.graycoprops(p, name)[0], rtol=1e-9)


def test_glcm_statistics_match_mahotas(masked_frame):
    p = compute_reference_matrices(*masked_frame)[:, :, 0, 0]
    counts = ((p + p.T) * 1e7).astype(np.int32)  # mahotas assumes symmetry, base-2 logarithms and 0-based levels
    reference = mahotas.features.texture.haralick_features([counts], use_x_minus_y_variance=True)[0]
    actual = compute_glcm_statistics(torch.tensor(counts / counts.sum()).flatten(), 32, False).numpy()
    expected = {
        14: reference[5] + 2,
        15: reference[7] * np.log(2),
        16: reference[6],
        17: reference[9],
        18: reference[10] * np.log(2),
        19: reference[11],
    }
    np.testing.assert_allclose([actual[number - 1] for number in expected], list(expected.values()), rtol=1e-7)


@pytest.mark.parametrize("as_printed", [False, True])
def test_remaining_glcm_statistics_match_formulas(masked_frame, as_printed):
    p = compute_reference_matrices(*masked_frame)[:, :, 0, 1]
    actual = run_descriptor(texture.glcm, *masked_frame, as_printed=as_printed).reshape(4, 22)[1]
    i, j = np.mgrid[1:33, 1:33]
    mx, my, product = (p * i).sum(), (p * j).sum(), np.outer(p.sum(1), p.sum(0))
    hxy, hxy2 = (-(q[q > 0] * np.log(q[q > 0])).sum() for q in (p, product))
    weights = {
        1: i * j,
        4: (i - mx) * (j - my) / np.sqrt((p * (i - mx) ** 2).sum() * (p * (j - my) ** 2).sum()),
        5: (i + j - mx - my) ** 4,
        6: (i + j - mx - my) ** 3,
        10: 1 / (1 + abs(i - j)),
        12: p.max(),
        20: np.sqrt(1 - np.exp(-2 * (hxy2 - hxy))),
        21: 1 / (1 + abs(i - j) / 32),
        22: 1 / (1 + (i - j) ** 2 / 32**2),
    }
    if as_printed:
        weights |= {13: (i - p.mean()) ** 2, 16: (i + j - actual[14]) ** 2, 17: (i - j) ** 2}
    np.testing.assert_allclose([actual[n - 1] for n in weights], [(p * w).sum() for w in weights.values()], rtol=1e-8)
