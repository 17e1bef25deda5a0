"""What is inferred for a cohort: the region, the markers, the wedge, the fallback box and the atlas."""

import json

import cv2
import numpy as np
import pytest

from thermocnn.cohort.entries import Entry, Listing
from thermocnn.cohort.preprocessing.preprocessor import Preprocessor
from thermocnn.cohort.preprocessing.settings import Preprocessing
from thermocnn.cohort.regions.marker_sites import PatchGeometry, infer_marker_sites

from ..scenes import get_issues, load_cohort, select_region, simulate_exam, write_cohort

Y, X = np.mgrid[:120, :160]


def add_cold_lesion(exam):
    """Return the frame with a disk 4 °C below the skin at the center of one breast, and the disk's mask."""
    y, x = (axis.mean() for axis in (exam.breasts & (exam.midline > X)).nonzero())
    disk = np.hypot(X - x, Y - y) < 7
    return exam.frames[0] - 4 * cv2.GaussianBlur(np.float32(disk), (0, 0), 0.8), disk


@pytest.mark.parametrize("marker", [0, 4])
def test_cold_lesions_are_kept_and_only_recurring_markers_are_inpainted(tmp_path, marker):
    exams = [simulate_exam(index, marker=marker) for index in range(8)]
    frames = [add_cold_lesion(exam)[0] if index % 2 else exam.frames[0] for index, exam in enumerate(exams)]
    cohort = load_cohort(write_cohort(tmp_path, frames))
    assert cohort.preprocessing.wedge == bool(marker)
    assert [issue.samples for issue in get_issues(cohort, "inpainted")] == (
        [tuple(sample.name for sample in cohort.samples)] if marker else []
    )
    assert set(get_issues(cohort, "cold patch")[0].samples) == {s.name for s in cohort.samples if s.label}
    stored = Preprocessor(cohort.source, Preprocessing.model_validate_json(cohort.preprocessing.model_dump_json()))
    for sample in cohort.samples:
        index = int(sample.patient[1:])
        region, disk = stored.select_region(sample.entry), add_cold_lesion(exams[index])[1]
        np.testing.assert_allclose(region.frames[0, disk, 0], frames[index][disk])
        assert region.masks[0, region.box[3] - 3, round(exams[index].midline)] == (not marker)
        assert (region.frames[0, ..., 0] - frames[index] > 3)[exams[index].marker].sum() >= 0.7 * exams[
            index
        ].marker.sum()


def test_markers_remove_inpaints_every_cold_patch(tmp_path):
    frames = [add_cold_lesion(simulate_exam(index))[0] for index in range(2)]
    cohort = load_cohort(write_cohort(tmp_path, frames), "data.markers=remove", "data.region=breasts")
    assert all(sample.facts.is_inpainted for sample in cohort.samples)


@pytest.mark.parametrize(
    ("x", "rectangularity", "patient_count", "is_torso", "expected_count"),
    [
        (0.3, 0.95, 4, False, 1),
        (0.3, 0.95, 1, False, 0),
        (0.3, 0.79, 10, True, 0),
        (0.3, 0.79, 18, False, 1),
        (0.0, 0.79, 4, True, 1),
        (0.0, 0.79, 10, False, 0),
    ],
)
def test_marker_site_needs_recurrence_and_evidence_against_a_lesion(
    x, rectangularity, patient_count, is_torso, expected_count
):
    rng = np.random.default_rng(0)
    patches = [
        [PatchGeometry(x + rng.normal(0, 0.02), rng.normal(0.4, 0.1), 0.1, rectangularity) for _ in range(3)]
        for _ in range(patient_count)
    ]
    assert len(infer_marker_sites(patches + [[]] * (20 - patient_count), is_torso)) == expected_count


@pytest.mark.parametrize("shape", ["back", "ellipse"])
def test_outlines_without_inframammary_folds_are_not_breasts(tmp_path, shape):
    rng, frames = np.random.default_rng(0), []
    for index in range(8):
        body = simulate_exam(index).body if shape == "back" else np.hypot((X - 80) / 70, (Y - 60) / 42) < 1
        texture = cv2.GaussianBlur(rng.normal(size=body.shape), (0, 0), 4)
        frames.append(np.where(body, 32 + 0.4 * texture / texture.std(), 22))
    settings = load_cohort(write_cohort(tmp_path, frames)).preprocessing
    assert (settings.region, settings.markers) == ("body", "absent")


def test_unreliable_frame_gets_cohort_box_and_finding(tmp_path):
    exams = [simulate_exam(index) for index in range(8)]
    frames = [exam.frames[0] for exam in exams]
    frames[3] = np.where(exams[3].body, 32 + np.random.default_rng(0).normal(0, 0.3, X.shape), 21)
    frames[3][:60, :30] = 21  # neither folds nor a second arm
    cohort = load_cohort(write_cohort(tmp_path, frames))
    (issue,) = get_issues(cohort, "region transferred")
    assert (cohort.excluded, issue.samples) == ([], ("sick/p3/front.npy",))
    sample = min(cohort.samples, key=lambda sample: sample.facts.confidence)
    left, top, right, bottom = sample.facts.box
    assert sample.name == "sick/p3/front.npy"
    assert exams[3].breasts[top:bottom, left:right].sum() > 0.85 * exams[3].breasts.sum()


@pytest.mark.parametrize("wedge", [False, True])
def test_corrected_box_is_processed_like_an_automatic_one(wedge):
    frames = simulate_exam(0, marker=4).frames
    automatic = select_region(frames, wedge=wedge)
    corrected = select_region(frames, Entry("a", "p", "c", crop=automatic.clipped_box), wedge=wedge)
    np.testing.assert_array_equal(corrected.masks, automatic.masks)


def test_atlas_regions_are_the_model_input_and_are_repeated_without_its_files(tmp_path):
    exams = [simulate_exam(index, zoom=0.8) for index in range(6)]
    root, atlas_directory = write_cohort(tmp_path / "data", [exam.frames[0] for exam in exams]), tmp_path / "atlas"
    atlas_directory.mkdir()
    expected = [exam.breasts & (exam.midline > X) for exam in exams]
    for index in (0, 2, 4):
        (contour,), _ = cv2.findContours(np.uint8(expected[index]), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        shape = {"label": "right", "shape_type": "polygon", "points": (contour[:, 0] + 0.5).tolist()}
        image = {"imagePath": "front.png", "imageWidth": 160, "imageHeight": 120, "shapes": [shape]}
        (path := atlas_directory / f"p{index}/front.json").parent.mkdir()
        path.write_text(json.dumps(image))
    cohort = load_cohort(root, f"data.atlas={atlas_directory}")
    stored = Preprocessing.model_validate_json(cohort.preprocessing.model_dump_json())
    entries = [sample.entry for sample in cohort.samples]
    preprocessor = Preprocessor.from_listing(cohort.source.replace(atlas=None), Listing(entries), stored)
    dice_scores = []
    for sample in cohort.samples:
        region, truth = preprocessor.select_region(sample.entry), expected[int(sample.patient[1:])]
        assert region.clipped_box == sample.facts.box
        dice_scores.append(2 * (region.masks[0] & truth).sum() / (region.masks.sum() + truth.sum()))
    assert min(dice_scores) > 0.45  # the whole body scores about 0.2


def test_recurring_cooled_rectangle_in_sequences_is_not_inpainted(tmp_path):
    rng, is_cooled = np.random.default_rng(0), (abs(X - 80) < 18) & (abs(Y - 60) < 12)
    sequences = rng.normal(34, 0.05, (6, 3, 120, 160)) - np.array([6, 4, 3])[:, None, None] * is_cooled
    cohort = load_cohort(write_cohort(tmp_path, sequences), "data.kind=sequences", "data.size=32")
    assert not get_issues(cohort, "inpainted")
    for sample in cohort.samples:
        np.testing.assert_allclose(sample.pixels[:, 16, 16, 0], [28, 30, 31], atol=0.1)
