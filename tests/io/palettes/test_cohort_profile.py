"""Palettes and overlay positions that a cohort shares."""

import cv2
import numpy as np
import pytest
from PIL import Image

from thermocnn.cohort.preprocessing.settings import Preprocessing
from thermocnn.io.palettes.cohort_profile import GRID_SHAPE, find_common_overlay_boxes

from ...helpers import simulate_torso
from ..renderers import CUSTOM_PALETTE, SCALE, apply_palette, render_image
from ..utils import SMALL_SCENES, build_image_cohort, get_finding_text, read_pixels_by_patient
from ..writers import save_image
from .readers import create_cohort_reader


def test_mixed_palettes_are_inverted_with_colorbar_from_other_image(tmp_path):
    palettes = ["jet", "inferno", "gray", CUSTOM_PALETTE] * 2
    images = [render_image(SMALL_SCENES[i], palettes[i], "right" if i == 3 else None) for i in range(8)]
    cohort = build_image_cohort(tmp_path, images, scale=SCALE)
    assert cohort.unit == "celsius"
    for patient, celsius in read_pixels_by_patient(cohort).items():
        assert abs(celsius - SMALL_SCENES[patient])[:, :140].mean() < 0.15
    assert {sample.facts.traits["palette"] for sample in cohort.samples} == {"jet", "inferno", "grey", "bar 1"}
    restored = Preprocessing.model_validate_json(cohort.preprocessing.model_dump_json())
    assert restored == cohort.preprocessing
    assert len(restored.model_dump_json()) < 4000


def test_marks_that_do_not_recur_are_kept(tmp_path):
    """Fused visible-light edges are detected as lettering, at other positions in each image."""
    rng, images = np.random.default_rng(0), []
    for scene in SMALL_SCENES:
        images.append(apply_palette(scene, "jet").copy())
        zigzags = rng.integers(0, (160, 120), (25, 1, 2)) + rng.integers(-6, 7, (25, 4, 2))
        cv2.polylines(images[-1], list(np.int32(zigzags)), False, (128, 128, 128))
    reader, paths = create_cohort_reader(tmp_path, map(Image.fromarray, images), palette="colours")
    for path, image in zip(paths, images, strict=True):
        thermogram = reader.read_file(path)
        assert thermogram.traits["overlay"] == "lettering"
        assert (abs(thermogram.pixels * 255 - image).max(-1) > 1).mean() < 0.05


@pytest.mark.parametrize(("patient_count", "noise_rate"), [(8, 0), (8, 0.2), (200, 0.02), (200, 0.2)])
def test_recurring_box_is_separated_from_random_detections(patient_count, noise_rate):
    overlays = np.random.default_rng(0).random((patient_count, *GRID_SHAPE)) < noise_rate
    overlays[:, 10:20, 30:90] = True
    boxes = find_common_overlay_boxes(list(overlays))
    area = sum((right - left) * (bottom - top) for left, top, right, bottom in boxes)
    assert 600 <= area < 700


@pytest.mark.parametrize("palette", ["jet", "inferno", "gray"])
def test_inpainting_does_not_leak_overlay_presence(tmp_path, palette):
    """A scene with an overlay and the same scene without one differ by less than the sensor noise."""
    scenes = [simulate_torso(patient, height=240) for patient in range(8)]
    images = [render_image(scene, palette, *(("right", i) if i % 2 else ())) for i, scene in enumerate(scenes)]
    cohort = build_image_cohort(tmp_path / "study", images)
    assert [sample.facts.traits["overlay"] for sample in cohort.samples] == ["none"] * 4 + ["bar + lettering"] * 4
    assert get_finding_text(cohort, "overlay")
    for patient in (1, 3):
        reference = cohort.source.read_file(save_image(tmp_path / "a.png", render_image(scenes[patient], palette)))
        differences = abs(reference.pixels - read_pixels_by_patient(cohort)[patient]) * np.ptp(SCALE)
        assert differences.mean() < 0.01
        assert np.mean(differences > 1) < 0.0005
