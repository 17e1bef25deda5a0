"""The palettes and polarity that a cohort selects, and their reuse for new images."""

import re

import numpy as np
import pytest
from matplotlib.colors import ListedColormap
from PIL import Image

from thermocnn import read_thermogram
from thermocnn.io.palettes.builtin import get_palette_variants

from ..renderers import SCALE, apply_palette, render_image
from ..utils import SMALL_SCENES, build_image_cohort, get_finding_text
from ..writers import save_image
from .readers import create_cohort_reader

SCENES = SMALL_SCENES[:4]


@pytest.mark.parametrize(
    ("palette", "room_temperature"), [("gray_r", 22), ("gray_r", 20), ("jet_r", 20), ("hot_r", 20)]
)
def test_reversed_palette_is_selected_and_applied_to_new_image(tmp_path, palette, room_temperature):
    scenes = [np.where(scene < 26, room_temperature, scene) for scene in SCENES]
    reader, paths = create_cohort_reader(tmp_path, [render_image(scene, palette) for scene in scenes], scale=SCALE)
    close_up = scenes[0][40:110, 50:115].clip(28)  # shows no room, and thus no polarity
    paths.append(save_image(tmp_path / "new.png", render_image(close_up, palette)))
    for path, scene in zip(paths, [*scenes, close_up], strict=True):
        assert abs(reader.read_file(path).pixels - scene).mean() < 0.15


def test_single_inverted_image_is_flagged_and_mixed_polarities_are_read(tmp_path):
    reader, _ = create_cohort_reader(tmp_path, [render_image(scene, "gray") for scene in SCENES])
    traits = reader.read_file(save_image(tmp_path / "new.png", render_image(SCENES[0], "gray_r"))).traits
    assert traits["polarity"] == "inverted"
    images = [render_image(scene, name) for scene, name in zip(SCENES, ["gray", "gray_r"] * 2, strict=True)]
    reader, paths = create_cohort_reader(tmp_path, images, scale=SCALE)
    for path, scene in zip(paths, SCENES, strict=True):
        assert abs(reader.read_file(path).pixels - scene).mean() < 0.1


def test_white_fill_is_not_black_hot(tmp_path):
    scenes = [
        np.pad(scene[40:110, 55:105], 20, constant_values=SCALE[1]) - np.pad(np.full((70, 50), 3), 20)
        for scene in SCENES
    ]
    reader, _ = create_cohort_reader(tmp_path, [render_image(scene, "gray") for scene in scenes])
    assert reader.survey.selected == (("grey", 0),)


def test_stated_palette_is_not_reversed(tmp_path):
    path = save_image(tmp_path / "a.png", render_image(SCENES[0], "jet_r"))
    assert abs(read_thermogram(path, scale=SCALE, palette="jet_r").pixels - SCENES[0]).mean() < 0.1
    assert abs(read_thermogram(path, scale=SCALE, palette="jet").pixels - (sum(SCALE) - SCENES[0])).mean() < 0.1


def test_color_has_one_intensity_if_some_images_match_builtin_palette(tmp_path):
    """The palette is iron with another hot end, which only the warmer images reach."""
    colors = get_palette_variants("iron")[0].colors.copy()
    colors[:, 2] += np.linspace(-130, 90, 256).clip(0)
    palette = ListedColormap(colors.clip(0, 255) / 255)
    scenes = [scene - 4 * (index % 2) for index, scene in enumerate(SMALL_SCENES)]
    reader, paths = create_cohort_reader(tmp_path, [render_image(scene, palette) for scene in scenes])
    assert {read_thermogram(path, palette="auto").traits["palette"] for path in paths} == {"iron", "unknown"}
    levels = [
        np.median(reader.read_file(path).pixels[abs(scene - 29) < 0.1])
        for path, scene in zip(paths, scenes, strict=True)
    ]
    assert len({reader.read_file(path).traits["palette"] for path in paths}) == 1
    assert np.ptp(levels) < 0.02


def test_gray_conversion_of_color_palette_is_reported_by_class(tmp_path):
    images = [
        Image.fromarray(apply_palette(scene + 2, ("gray", "jet")[index % 2])).convert("L")
        for index, scene in enumerate(SMALL_SCENES[:6])
    ]
    text = get_finding_text(build_image_cohort(tmp_path, images), "palette not monotonic")
    assert re.search("0 of 3 healthy, [23] of 3 sick", text)
    assert "class" in text
