"""Conversion of rendered images and videos to intensities and temperatures."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import spearmanr

from thermocnn import read_thermogram
from thermocnn.io.palettes.cohort_profile import CohortProfile
from thermocnn.io.reader import Reader

from ..helpers import simulate_torso
from .renderers import COMMON_PALETTES, CUSTOM_PALETTE, RAINBOW_VARIANT, SCALE, render_image
from .utils import SCENE, raises_read_error
from .writers import save_image, save_video


@pytest.mark.parametrize(("suffix", "tolerance"), [("png", 0.05), ("jpg", 0.2)])
@pytest.mark.parametrize("palette", [*COMMON_PALETTES, "magma", "plasma", "rainbow", "nipy_spectral"])
def test_builtin_palette_with_scale_is_converted_to_celsius(tmp_path, palette, suffix, tolerance):
    path = save_image(tmp_path / f"a.{suffix}", render_image(SCENE, palette))
    thermogram = read_thermogram(path, scale=SCALE)
    assert thermogram.traits == {"palette": palette.replace("gray", "grey"), "overlay": "none"}
    assert abs(thermogram.pixels - SCENE).mean() < tolerance
    np.testing.assert_allclose(read_thermogram(path).pixels * 255, Image.open(path), atol=1e-3)


@given(st.integers(0, 999), st.sampled_from([1, 2, 5, 63, 64, 130]), st.sampled_from([1, 3, 64, 97]), st.integers(1, 4))
@settings(max_examples=40)
def test_random_image_gives_intensities_in_unit_range(tmp_path_factory, seed, height, width, channels):
    rng = np.random.default_rng(seed)
    blocks = rng.choice([*rng.integers(0, 256, 4), 0, 255], (*rng.integers(1, 40, 2), channels))
    pixels = cv2.resize(np.uint8(blocks), (width, height), interpolation=seed % 2)
    path = save_image(tmp_path_factory.getbasetemp() / "random.png", Image.fromarray(pixels))
    intensity = Reader(palette="auto", survey=CohortProfile(hidden=[(0, 0, 30, 20)])).read_file(path).pixels
    assert intensity.shape == (height, width, 3)
    assert not ((intensity < -1e-3) | (intensity > 1.001)).any()


def test_color_video_is_converted_to_celsius(tmp_path):
    sequence = simulate_torso(0, frames=4, height=120)
    frames = [np.asarray(render_image(frame, "inferno", "right")) for frame in sequence]
    path = save_video(tmp_path / "a.mp4", frames, "libx264")
    assert np.nanmean(abs(read_thermogram(path, scale=SCALE).pixels - sequence)) < 0.3


def test_scale_with_unknown_or_mismatched_palette_raises(tmp_path):
    for palette in (CUSTOM_PALETTE, RAINBOW_VARIANT):
        with raises_read_error("a.png", "data.scale", "data.palette"):
            read_thermogram(save_image(tmp_path / "a.png", render_image(SCENE, palette)), scale=SCALE)
    with raises_read_error("a.png", "data.palette=iron"):
        read_thermogram(save_image(tmp_path / "a.png", render_image(SCENE, "jet")), scale=SCALE, palette="iron")


def test_dmr_ir_intensities_correlate_with_temperature_matrices(real):
    matrices = {path.stem: path for path in real("dmr_ir").rglob("*.txt")}
    correlations = []
    for path in [path for path in sorted(real("dmr_pictures").rglob("*.jpg")) if path.stem in matrices][::4]:
        intensity = read_thermogram(path, palette="auto").pixels[..., 0]
        celsius = cv2.resize(read_thermogram(matrices[path.stem]).pixels, (160, 120), interpolation=cv2.INTER_AREA)
        is_skin = (celsius > 27.5) & ~np.isnan(intensity)
        correlations.append(spearmanr(intensity[is_skin], celsius[is_skin]).statistic)
    assert np.median(correlations) >= 0.96
    assert np.quantile(correlations, 0.1) >= 0.90
