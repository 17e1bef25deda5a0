"""Color bar detection."""

import numpy as np
import pytest
from PIL import Image

from thermocnn import read_thermogram

from ..renderers import CUSTOM_PALETTE, SCALE, apply_palette, render_image
from ..utils import SCENE
from ..writers import save_image


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("colorbar", ["right", "below"])
@pytest.mark.parametrize("palette", ["jet", "inferno", "gray", "jet_r", CUSTOM_PALETTE])
def test_colorbar_defines_palette_and_overlays_become_nan(tmp_path, palette, colorbar, suffix):
    path = save_image(tmp_path / f"a.{suffix}", render_image(SCENE, palette, colorbar, 0))
    thermogram = read_thermogram(path, scale=SCALE)
    assert thermogram.traits["overlay"] == "bar + lettering"
    errors = abs(thermogram.pixels - SCENE)
    assert np.isnan(errors).mean() < 0.2
    assert np.nanmean(errors) < 0.3
    assert np.mean(errors > 3) < 0.003


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("panel_color", [0, 255])
@pytest.mark.parametrize("palette", ["jet", "hot", "gray", CUSTOM_PALETTE])
def test_colorbar_in_side_panel_is_detected(tmp_path, palette, panel_color, suffix):
    image = np.pad(apply_palette(SCENE, palette), ((0, 0), (0, 36), (0, 0)), constant_values=panel_color)
    image[20:220, 330:346] = apply_palette(np.linspace(*SCALE[::-1], 200)[:, None], palette)
    pixels = read_thermogram(save_image(tmp_path / f"a.{suffix}", Image.fromarray(image)), scale=SCALE).pixels
    assert np.isfinite(pixels[:, :320]).mean() > 0.95
    assert np.nanmean(abs(pixels[:, :320] - SCENE)) < 0.3
    assert not (pixels[:, 322:] > 23).any()
