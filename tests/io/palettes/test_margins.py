"""Plot margins and filled backgrounds."""

import cv2
import numpy as np
import pytest
from PIL import Image

from thermocnn import read_thermogram

from ..renderers import CUSTOM_PALETTE, SCALE, apply_palette, save_plot
from ..utils import SCENE
from ..writers import save_image


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("palette", ["jet", "hot", "gray", CUSTOM_PALETTE])
def test_plot_margin_becomes_nan(tmp_path, palette, suffix):
    left, top, right, bottom = save_plot(SCENE, palette, tmp_path / f"a.{suffix}")
    thermogram = read_thermogram(tmp_path / f"a.{suffix}", scale=SCALE)
    assert {"bar", "margin"} <= set(thermogram.traits["overlay"].split())
    scene = thermogram.pixels[top:bottom, left:right]
    assert np.isfinite(thermogram.pixels).sum() == pytest.approx(scene.size, rel=0.06)
    assert np.nanmean(abs(scene - cv2.resize(SCENE, scene.shape[::-1]))) < 0.3


@pytest.mark.parametrize("background", [0, 255])
def test_background_of_segmented_image_becomes_nan(tmp_path, background):
    image = Image.fromarray(np.where(SCENE[..., None] > 28, apply_palette(SCENE, "jet"), np.uint8(background)))
    pixels = read_thermogram(save_image(tmp_path / "a.png", image), scale=SCALE).pixels
    assert np.isnan(pixels[SCENE < 24]).mean() > 0.97
    assert np.nanmean(abs(pixels - SCENE)) < 0.1
