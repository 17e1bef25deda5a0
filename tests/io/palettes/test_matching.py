"""Palette polarity."""

import numpy as np

from thermocnn import read_thermogram

from ..renderers import SCALE, render_image
from ..utils import SCENE
from ..writers import save_image


def test_black_hot_is_detected_from_colorbar(tmp_path):
    thermogram = read_thermogram(save_image(tmp_path / "a.png", render_image(SCENE, "gray_r", "right")), scale=SCALE)
    assert np.nanmean(abs(thermogram.pixels - SCENE)) < 0.1


def test_black_hot_heuristic_accepts_torso_and_rejects_cooled_patch(tmp_path):
    path = save_image(tmp_path / "a.png", render_image(SCENE, "gray_r"))
    intensity = read_thermogram(path, palette="auto").pixels[..., 0]
    assert abs(intensity * 18 + 20 - SCENE).mean() < 0.1
    cooled = np.random.default_rng(0).normal(35, 0.1, (120, 160))
    cooled[20:100, 30:130] -= 12
    assert read_thermogram(save_image(path, render_image(cooled, "gray")), palette="auto").pixels[60, 80, 0] < 0.3


def test_rotation_by_180_degrees_preserves_polarity(tmp_path):
    path = save_image(tmp_path / "a.png", render_image(SCENE, "jet", "right").rotate(180))
    assert np.nanmean(abs(read_thermogram(path, scale=SCALE).pixels[::-1, ::-1] - SCENE)) < 0.1
