"""False positives of overlay detection."""

import cv2
import numpy as np
import pytest
from PIL import Image

from thermocnn import read_thermogram

from ...helpers import simulate_torso
from ..renderers import apply_palette, render_image
from ..utils import SCENE
from ..writers import save_image


@pytest.mark.parametrize("palette", ["gray", "hot", "jet"])
@pytest.mark.parametrize("height", [120, 240])
def test_lesion_is_not_detected_as_overlay(tmp_path, palette, height):
    path = save_image(tmp_path / "a.jpg", render_image(simulate_torso(1, height=height, lesion=8), palette))
    traits = read_thermogram(path, palette="auto").traits
    assert traits == {"palette": palette.replace("gray", "grey"), "overlay": "none"}


def test_isolated_line_and_blob_are_not_detected_as_overlay(tmp_path):
    image = apply_palette(SCENE, "gray").copy()
    cv2.polylines(image, [np.int32([[130, 60], [134, 120], [145, 190]])], False, (0, 0, 0), 2)
    cv2.circle(image, (180, 120), 4, (255, 255, 255), -1)
    path = save_image(tmp_path / "a.png", Image.fromarray(image))
    assert read_thermogram(path, palette="auto").traits["overlay"] == "none"
