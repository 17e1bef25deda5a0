"""Estimation of unknown palettes."""

import cv2
import numpy as np
from PIL import Image
from scipy.stats import spearmanr

from ..renderers import RAINBOW_VARIANT, render_image
from ..utils import SMALL_SCENES, build_image_cohort, get_finding_text, read_pixels_by_patient


def test_unknown_rainbow_palette_is_estimated_and_reported(tmp_path):
    cohort = build_image_cohort(tmp_path, [render_image(scene, RAINBOW_VARIANT) for scene in SMALL_SCENES])
    assert "data.palette" in get_finding_text(cohort, "palette inferred")
    for patient, intensity in read_pixels_by_patient(cohort).items():
        assert spearmanr(intensity[..., 0].ravel(), SMALL_SCENES[patient].ravel()).statistic > 0.98


def test_colors_without_palette_are_preserved_and_reported(tmp_path):
    rng = np.random.default_rng(0)
    photographs = [cv2.resize(rng.integers(0, 256, (6, 8, 3), np.uint8), (160, 120)) for _ in range(4)]
    cohort = build_image_cohort(tmp_path, map(Image.fromarray, photographs))
    assert "4 files" in get_finding_text(cohort, "colours kept")
    np.testing.assert_allclose(read_pixels_by_patient(cohort)[0] * 255, photographs[0], atol=1e-3)
