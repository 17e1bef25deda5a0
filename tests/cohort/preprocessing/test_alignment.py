"""Rigid registration of the frames of a sequence."""

import cv2
import numpy as np
import pytest
from PIL import Image

from thermocnn.cohort.entries import Entry
from thermocnn.cohort.preprocessing.alignment import estimate_motion
from thermocnn.errors import UserError

from ...helpers import build_test_cohort
from ..scenes import select_region, simulate_exam


@pytest.mark.parametrize("height", [120, 240])
def test_estimate_motion_recovers_rotation_and_translation_during_rewarming(height):
    static = simulate_exam(1, height, frame_count=6).frames
    expected = np.stack(
        [
            cv2.getRotationMatrix2D((80, 60), 0.8 * index, 1) + np.outer([1.7 * index, -index], [0, 0, 1])
            for index in range(6)
        ]
    )
    warped = [
        cv2.warpAffine(frame, matrix, frame.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
        for frame, matrix in zip(static, expected, strict=True)
    ]
    corners = np.array([[0.25, 0.3, 1], [1.1, 0.8, 1]]).T * [[height], [height], [1]]
    assert abs((estimate_motion(np.stack(warped)[..., None]) - expected) @ corners).max() < 0.5


def test_alignment_removes_simulated_drift():
    for patient_index in range(4):
        static, drifting = (simulate_exam(patient_index, frame_count=8, drift=drift) for drift in (0, 10))
        errors = [
            np.nanmean(
                abs(select_region(drifting.frames, align=align).frames[..., 0] - static.frames)[:, static.breasts]
            )
            for align in (False, True)
        ]
        assert errors[1] < min(0.12, errors[0] / 3)


def test_per_frame_masks_are_warped_with_their_frames(tmp_path):
    exam = simulate_exam(2, frame_count=3)
    shifts = [(0, 0), (3, -4), (5, -8)]
    frames = np.stack([np.roll(frame, shift, (0, 1)) for frame, shift in zip(exam.frames, shifts, strict=True)])
    paths = [tmp_path / f"{index}.png" for index in range(3)]
    for path, shift in zip(paths, shifts, strict=True):
        Image.fromarray(np.roll(exam.breasts, shift, (0, 1))).save(path)
    for masks in (paths, paths[:1]):
        entry = Entry("a", "p", "c", masks=tuple(masks))
        sample = select_region(frames, entry, align=True)
        assert (sample.masks != exam.breasts).sum() < 0.03 * sample.masks.sum()


def test_constant_frames_yield_identity_matrices():
    np.testing.assert_array_equal(estimate_motion(np.full((3, 40, 40, 1), 30, np.float32)), [np.eye(2, 3)] * 3)


def test_align_is_rejected_for_stills():
    with pytest.raises(UserError, match="data.align"):
        build_test_cohort("data.patients=4", "data.align=true")
