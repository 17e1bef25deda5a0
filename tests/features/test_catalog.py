"""Masking and caching of the feature matrix."""

import dataclasses

import cv2
import numpy as np
import pytest
import torch

from thermocnn import texture
from thermocnn.features.catalog import FEATURES, Feature, compute_feature_matrix

from ..helpers import build_test_cohort, save_matrix, simulate_torso
from .utils import WINDOW

IMAGE_FEATURES = [name for name, feature in FEATURES.items() if not feature.needs_sequences]


@pytest.fixture(scope="module")
def sample():
    return build_test_cohort("data.patients=4", "data.height=48", "data.size=32").samples[0]


def test_texture_features_match_texture_package(sample):
    image = torch.from_numpy(sample.pixels[0, ..., 0].astype(float).round(2)).float()
    expected = torch.cat([texture.glcm(image, window=WINDOW), texture.hog(image, windows=2)])
    np.testing.assert_allclose(compute_feature_matrix([sample], ["glcm", "hog2"], WINDOW)[0], expected)


def test_features_ignore_pixels_outside_region(tmp_path):
    mask = np.zeros(simulate_torso(0).shape, np.uint8)
    cv2.ellipse(mask, (32, 26), (19, 15), 20, 0, 360, 255, -1)
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    matrices = []
    for name in ("clean", "noisy"):
        for patient in range(2):
            noise = np.random.default_rng(patient).uniform(-4, 4, mask.shape) * (mask == 0) * (name == "noisy")
            save_matrix(tmp_path / f"{name}{patient}.txt", simulate_torso(patient) + noise)
        table = tmp_path / f"{name}.csv"
        table.write_text(f"path,mask,label,patient\n{name}0.txt,mask.png,healthy,a\n{name}1.txt,mask.png,sick,b\n")
        cohort = build_test_cohort(
            "data=table", f"data.root={table}", "data.size=32", "data.region=body", "data.markers=keep"
        )
        matrices.append(compute_feature_matrix(cohort.samples, IMAGE_FEATURES, WINDOW))
    np.testing.assert_array_equal(*matrices)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("region", [np.s_[:, :], np.s_[3, 4], np.s_[2], np.s_[::2, ::2]])
def test_features_are_finite_for_degenerate_regions(sample, region, channels):
    pixels = np.full((1, 8, 8, channels), np.nan, np.float32)
    pixels[0][region] = 31 if channels == 1 else 0.5
    matrix = compute_feature_matrix([dataclasses.replace(sample, pixels=pixels)], IMAGE_FEATURES, WINDOW)
    assert np.isfinite(matrix).all()


def test_features_are_cached_by_content(sample, monkeypatch):
    calls = []

    def compute_mean(sample, window):
        calls.append(sample)
        return np.nanmean(sample.pixels, keepdims=True).ravel()

    monkeypatch.setitem(FEATURES, "mean", Feature("", compute_mean))
    shifted = dataclasses.replace(sample, pixels=sample.pixels + 1)
    first, second = (compute_feature_matrix([sample, shifted], ["mean"], WINDOW) for _ in range(2))
    assert len(calls) == 2 and (first == second).all() and first[1] - first[0] == pytest.approx(1, abs=1e-4)
