"""Reuse of a run's stored `Reader` settings on new files."""

import re

import numpy as np
import pytest

from thermocnn import read_thermogram
from thermocnn.cohort.preprocessing.settings import Preprocessing
from thermocnn.errors import UserError

from ..helpers import save_matrix, simulate_torso
from .renderers import CUSTOM_PALETTE, SCALE, render_gray_frames, render_image
from .utils import (
    SMALL_SCENES,
    build_directory_cohort,
    build_image_cohort,
    get_finding_text,
    get_patient_path,
    read_pixels_by_patient,
)
from .writers import save_video


def test_stored_gain_and_offset_apply_unless_overridden(tmp_path):
    for patient in range(2):
        save_matrix(get_patient_path(tmp_path / "raw", patient, "a.txt"), simulate_torso(patient) * 10 + 1000)
        save_matrix(get_patient_path(tmp_path / "celsius", patient, "a.txt"), simulate_torso(patient))
    training = build_directory_cohort(tmp_path / "raw", gain=0.1, offset=-100)
    with pytest.raises(UserError, match=r"data\.unit=celsius gives"):
        build_directory_cohort(tmp_path / "celsius", training.preprocessing)
    for name, unit in (("raw", None), ("celsius", "celsius")):
        cohort = build_directory_cohort(tmp_path / name, training.preprocessing, unit=unit)
        np.testing.assert_allclose(cohort.source.read(cohort.samples[0].entry).pixels, simulate_torso(0), atol=0.01)


def test_default_frame_count_is_reported_and_stored(tmp_path):
    for patient in range(2):
        repeated = np.repeat(
            render_gray_frames(simulate_torso(patient, frames=2)), 45, 0
        )  # as during camera recalibration
        distinct = render_gray_frames(simulate_torso(patient, frames=8))
        save_video(get_patient_path(tmp_path / "long", patient, "exam.avi"), repeated, "ffv1")
        save_video(get_patient_path(tmp_path / "short", patient, "exam.avi"), distinct, "ffv1")
    long, short = (build_directory_cohort(tmp_path / name, kind="sequences", scale=SCALE) for name in ("long", "short"))
    assert re.search(r"\b30\b.*data.frames", get_finding_text(long, "frames"))
    assert not get_finding_text(short, "frames")
    external = build_directory_cohort(tmp_path / "long", short.preprocessing, kind="sequences")
    assert [len(cohort.samples[0].pixels) for cohort in (long, short, external)] == [30, 8, 8]
    with pytest.raises(UserError, match=r"\.avi .*data.kind=sequences"):
        build_directory_cohort(tmp_path / "long")


def test_stored_rendering_settings_apply_to_new_images(tmp_path):
    training = build_image_cohort(
        tmp_path / "train", [render_image(scene, "jet", "right") for scene in SMALL_SCENES[:4]]
    )
    images = [render_image(scene, CUSTOM_PALETTE, "below") for scene in SMALL_SCENES[4:6]]
    external = build_image_cohort(tmp_path / "external", images, trained=training.preprocessing)
    assert external.preprocessing == training.preprocessing
    pixels = read_pixels_by_patient(external)[0]
    assert abs(pixels[:100, :140, 0] * 18 + 20 - SMALL_SCENES[4][:100, :140]).mean() < 0.2

    in_memory = read_thermogram(external.samples[0].entry.files[0])
    np.testing.assert_array_equal(training.preprocessing.reader.convert_thermogram(in_memory).pixels, pixels)

    without_reader = Preprocessing(kind="stills", size=32, window=(15, 40))
    unconverted = build_image_cohort(tmp_path / "external", images, trained=without_reader)
    np.testing.assert_allclose(read_pixels_by_patient(unconverted)[0] * 255, images[0], atol=1e-3)
