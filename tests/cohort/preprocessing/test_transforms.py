"""Region selection, marker removal and normalization, compared with the phantom's ground truth."""

import cv2
import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from thermocnn.cohort.entries import Entry
from thermocnn.cohort.preprocessing.masked_frames import MaskedFrames
from thermocnn.cohort.preprocessing.normalization import SKIN_TEMPERATURE, normalize_to_skin
from thermocnn.cohort.preprocessing.transforms import build_transform
from thermocnn.cohort.sources.phantom import Phantom
from thermocnn.errors import UserError

from ...helpers import build_test_cohort
from ..scenes import (
    BREAST_SETTINGS,
    compute_model_input,
    get_issues,
    load_cohort,
    select_region,
    simulate_exam,
    write_cohort,
)


def is_valid_breast_box(sample, exam):
    """Return True if the box encloses most of the breasts, is not much larger, and is centered on the sternum."""
    left, top, right, bottom = sample.box
    enclosed_count = exam.breasts[top:bottom, max(left, 0) : right].sum()
    is_centered = abs((left + right) / 2 - 0.5 - exam.midline) < 0.04 * (right - left)
    is_tight = enclosed_count > 0.4 * (right - left) * (bottom - top)
    return not sample.problem and enclosed_count > 0.75 * exam.breasts.sum() and is_tight and is_centered


@pytest.mark.parametrize(
    "acquisition",
    [{}, {"height": 48}, {"height": 300}, {"arms": "down"}, {"arms": "high"}, {"zoom": 0.6}, {"marker": 5}],
    ids=str,
)
def test_breast_box_matches_ground_truth(acquisition):
    exams = [
        simulate_exam(patient_index, lesion=3.5 * (patient_index % 2), **acquisition) for patient_index in range(12)
    ]
    assert sum(is_valid_breast_box(select_region(exam.frames), exam) for exam in exams) >= 10


@pytest.mark.parametrize(
    ("arms", "breast_scales"), [("up", (0, 1)), ("up", (1.25, 0.7)), ("one_down", (1, 1)), ("one_down", (1, 0))]
)
def test_atypical_frontal_views_are_kept_with_their_breasts(arms, breast_scales):
    coverages = []
    for patient_index in range(10):
        exam = simulate_exam(patient_index, arms=arms, breast_scales=breast_scales)
        sample = select_region(exam.frames, wedge=False)
        assert not sample.problem
        left, top, right, bottom = sample.clipped_box
        coverages.append(exam.breasts[top:bottom, left:right].sum() / exam.breasts.sum())
        assert bottom > exam.breasts.nonzero()[0].max() - 5
    assert min(coverages) > 0.7
    assert np.median(coverages) > 0.9


def test_phantom_source_simulates_mastectomies_and_unequal_breasts():
    def compute_area_ratios(**settings):
        source = Phantom(patients=4, height=48, **settings)
        exams = map(source.simulate_exam, source.create_listing().entries)
        areas = [[part.sum() for part in np.hsplit(exam.breasts, [round(exam.midline)])] for exam in exams]
        return np.min(areas, 1) / np.max(areas, 1)

    assert compute_area_ratios().min() > 0.8
    assert compute_area_ratios(mastectomies=1).max() < 0.05
    assert 0.25 < compute_area_ratios(unequal_breasts=1).mean() < 0.7


def simulate_lateral_view(patient_index, **acquisition):
    """Return a frame with one breast across a trunk that has no shoulders and curves forward."""
    exam = simulate_exam(patient_index, **acquisition)
    rows, columns = (exam.breasts & (np.arange(160) > exam.midline)).nonzero()
    y, x = np.mgrid[:120, :160].astype(np.float32)
    x -= 80 + 20 * np.exp(-(((y - 75) / 30) ** 2))
    source = np.float32([columns.mean() + x / 1.6, rows.max() + (y - 95) / 1.6])
    return np.where(abs(x) < 34, cv2.remap(exam.frames[0], *source, cv2.INTER_LINEAR), 21)


def test_side_views_are_reported_and_excluded(tmp_path):
    frames = [simulate_exam(patient_index).frames[0] for patient_index in range(14)]
    frames[2], frames[5] = simulate_lateral_view(2), simulate_lateral_view(5)[:, ::-1]
    cohort = load_cohort(write_cohort(tmp_path, frames))
    failed = ("healthy/p2/front.npy", "sick/p5/front.npy")
    assert (cohort.preprocessing.region, len(cohort.samples)) == ("breasts", 12)
    assert get_issues(cohort, "region failed")[0].samples == failed
    assert tuple(exclusion.sample for exclusion in cohort.excluded) == failed
    assert tuple(sample.name for sample in cohort.set_aside) == failed
    assert all("frontal" in sample.facts.problem and np.isfinite(sample.pixels).any() for sample in cohort.set_aside)


def test_mixed_views_infer_body_region_with_marker_removal(tmp_path):
    frames = [simulate_exam(patient_index, marker=4).frames[0] for patient_index in range(12)]
    root = write_cohort(
        tmp_path, [simulate_lateral_view(index, marker=4) if index % 3 else frame for index, frame in enumerate(frames)]
    )
    cohort = load_cohort(root)
    settings = cohort.preprocessing
    assert (settings.region, settings.markers) == ("body", "remove")
    assert (settings.relative, settings.window) == (False, (15, 40))
    assert "4 of 12" in get_issues(cohort, "region")[0].message
    assert len(cohort.samples) == 12


def test_breast_region_without_frontal_views_raises_user_error(tmp_path):
    root = write_cohort(tmp_path, [simulate_lateral_view(patient_index) for patient_index in range(4)])
    with pytest.raises(UserError, match="data.region=body"):
        load_cohort(root, "data.region=breasts")


@pytest.mark.parametrize("height", [48, 120])
def test_default_phantom_has_no_exclusions(height):
    cohort = build_test_cohort("data.patients=60", f"data.height={height}", "data.size=16")
    assert (cohort.preprocessing.region, cohort.preprocessing.window, cohort.excluded) == ("breasts", (26, 38), [])
    assert all(np.nanmedian(sample.pixels) == pytest.approx(SKIN_TEMPERATURE, abs=1e-4) for sample in cohort.samples)


def test_whole_region_keeps_every_pixel():
    cohort = build_test_cohort("data.patients=4", "data.region=whole", "data.markers_worn=1")
    for sample in cohort.samples:
        assert sample.facts.box == (0, 0, 160, 120)
        np.testing.assert_array_equal(sample.full_frames()[..., 0], cohort.source.simulate_exam(sample.entry).frames)


def test_explicit_window_overrides_default_and_appears_in_description():
    settings = build_test_cohort("data.patients=4", "data.window=[28,37]").preprocessing
    assert settings.window == (28, 37)
    assert "−4 to +5 °C from the median of each patient's skin" in settings.describe()
    assert "20–38 °C" in build_test_cohort("data.patients=4", "data.relative=false").preprocessing.describe()


def test_sides_split_at_midline_with_one_arm_out_of_view():
    errors = []
    for patient_index in range(8):
        exam = simulate_exam(patient_index, zoom=0.8)
        values = np.where((np.arange(160) < exam.midline - 48)[None], 21, exam.frames[0])
        halves = [select_region(values, Entry("a", "p", "c", side=side, halve=True)) for side in ("right", "left")]
        assert halves[0].box[2] == halves[1].box[0]
        errors.append(abs(halves[0].box[2] - 0.5 - exam.midline))
    assert np.median(errors) < 1.5


@pytest.mark.parametrize("offset", [-2, 2])
def test_model_input_is_invariant_to_camera_offset(offset):
    for patient_index in range(6):
        values = simulate_exam(patient_index, marker=3).frames
        np.testing.assert_allclose(compute_model_input(values + offset), compute_model_input(values), atol=1e-3)


def test_sequence_frames_share_mask_and_normalization_offset():
    cohort = build_test_cohort(
        "data.patients=4", "data.kind=sequences", "data.frames=5", "data.markers_worn=1", "data.size=32"
    )
    for sample in cohort.samples:
        left, top, right, bottom = sample.facts.box
        full, raw = (
            sample.full_frames()[..., 0],
            cohort.source.simulate_exam(sample.entry).frames[:, top:bottom, left:right],
        )
        assert np.nanstd(np.nanmedian(full - raw, (1, 2))) < 1e-3
        assert np.nanmean(sample.pixels[-1] - sample.pixels[0]) > 1  # the skin still rewarms
        assert (np.isnan(full) == np.isnan(full[0])).all()


def test_normalize_to_skin_is_invariant_to_rendering_range():
    intensities = np.random.default_rng(0).uniform(0.4, 0.6, (1, 8, 8, 1)).repeat(3, -1).astype(np.float32)
    np.testing.assert_allclose(normalize_to_skin(1.5 * intensities - 0.1), normalize_to_skin(intensities), atol=1e-5)


def test_marker_detection_finds_markers_and_ignores_bare_skin():
    for patient_index in range(10):
        exam = simulate_exam(patient_index, height=240, marker=(2.5, 5)[patient_index % 2], lesion=3.5)
        markers = select_region(exam.frames).markers
        assert markers.mask[exam.marker].all()
        assert markers.features[3] == pytest.approx(np.sqrt(exam.marker.mean()), rel=0.2)
        unmarked_exam = simulate_exam(patient_index, height=240, lesion=3.5)
        assert not select_region(unmarked_exam.frames).markers.mask[unmarked_exam.breasts].any()


@pytest.mark.parametrize("shape", ["round", "plaster", "strap"])
def test_inpainting_restores_temperature_and_noise_level(shape):
    exam = simulate_exam(3, height=240)
    y, x = (int(axis.mean()) for axis in (exam.breasts & (np.arange(320) < exam.midline)).nonzero())
    occlusion = np.zeros(exam.body.shape, np.uint8)
    if shape == "round":
        cv2.circle(occlusion, (x, y - 10), 11, 1, cv2.FILLED)
    else:
        cv2.line(occlusion, (x - 12, y - (15 if shape == "plaster" else 120)), (x + 8, y - 5), 1, 11)
    occlusion = (occlusion > 0) & exam.body
    clean = exam.frames[0]
    inpainted = select_region(np.where(occlusion, clean - 5, clean)).frames[0, ..., 0]
    occlusion &= exam.breasts
    assert abs(inpainted - clean)[occlusion].mean() < 0.5
    noise_levels = [np.median(abs(cv2.Laplacian(image, -1))[occlusion]) for image in (inpainted, clean)]
    assert noise_levels[0] == pytest.approx(noise_levels[1], rel=0.4)


def test_covered_breasts_are_kept_and_flagged():
    exam = simulate_exam(0)
    bra = cv2.dilate(np.uint8(exam.breasts), np.ones((1, 15))) & cv2.erode(np.uint8(exam.body), np.ones((5, 5)))
    sample = select_region(exam.frames[0] - 5 * bra, markers="keep")
    assert sample.has_cold_patch and not sample.problem


def compute_cv_auc(features, labels):
    model = make_pipeline(StandardScaler(), LogisticRegression(alpha=100))
    return roc_auc_score(labels, cross_val_predict(model, np.nan_to_num(features), labels, method="decision_function"))


@pytest.mark.parametrize("shortcut", ["marker", "offset", "outline"])
def test_default_preprocessing_removes_planted_shortcut(shortcut):
    overrides = ["data.patients=80", "data.lesion=0", f"data.shortcut={shortcut}", "data.size=24", "data.height=90"]
    baseline_cohort = build_test_cohort(*overrides, "data.region=body", "data.markers=keep", "data.body_finder=otsu")
    default_cohort = build_test_cohort(*overrides)
    baseline_auc, default_auc = (
        compute_cv_auc([(sample.pixels - SKIN_TEMPERATURE).ravel() for sample in cohort.samples], cohort.labels)
        for cohort in (baseline_cohort, default_cohort)
    )
    assert baseline_auc > 0.8
    assert default_auc < 0.7
    if shortcut == "marker":
        marker_features = [sample.features["marker"] for sample in default_cohort.samples]
        assert compute_cv_auc(marker_features, default_cohort.labels) > 0.95


@hypothesis.settings(max_examples=120)
@hypothesis.given(
    st.integers(0, 2**32),
    st.integers(1, 90),
    st.integers(1, 90),
    st.integers(1, 9),
    st.sampled_from([1, 3]),
    st.booleans(),
)
def test_arbitrary_frame_yields_nonempty_region_or_user_error(seed, height, width, grid_size, channels, has_nans):
    rng = np.random.default_rng(seed)
    shapes = cv2.resize(rng.random((grid_size, grid_size)), (width, height)) > rng.random()
    values = np.where(shapes, 33.0, 21.0) + rng.normal(0, rng.choice([0, 0.1, 3]), shapes.shape)
    values[rng.random(shapes.shape) < has_nans * rng.random()] = np.nan
    frames = np.float32(values if channels == 1 else (values - 20) / 15)[None, ..., None].repeat(channels, -1)
    try:
        sample = build_transform(BREAST_SETTINGS)(MaskedFrames.from_entry(Entry("front.npy", "p", "c"), frames))
    except UserError as error:
        assert "front.npy" in str(error)
    else:
        assert np.isfinite(sample.crop_region()).any()


@pytest.mark.slow
def test_breast_boxes_match_public_annotations_on_held_out_patients(real):
    from benchmarks.region import compute_box_ious, is_held_out

    files = [path for path in real("dmr_ir").rglob("*.txt") if is_held_out(path)]
    tenth_percentile, median = np.percentile(compute_box_ious(files, real("dmr_regions") / "boxes"), [10, 50])
    assert median >= 0.85
    assert tenth_percentile >= 0.70


@pytest.mark.slow
def test_plantar_preprocessing_preserves_pixels_and_temperatures(real):
    cohort = load_cohort(real("plantar"), "data.positive=DM Group")
    assert (cohort.preprocessing.region, cohort.preprocessing.relative) == ("body", False)
    for sample in cohort.samples[::9]:
        values = cohort.source.read(sample.entry).pixels
        frames = sample.full_frames()
        np.testing.assert_array_equal(frames[~np.isnan(frames)], values[values > 0])


def test_three_class_phantom_has_graded_lesion_strengths():
    cohort = build_test_cohort("data.patients=30", "data.height=48", "data.classes=[normal,benign,malignant]")
    strengths = np.array([cohort.source.simulate_exam(sample.entry).lesion_strength for sample in cohort.samples])
    assert cohort.class_names == ["normal", "benign", "malignant"]
    assert [strengths[cohort.labels == label].mean() for label in range(3)] == pytest.approx([0, 1.75, 3.5], rel=0.2)


@pytest.mark.parametrize("markers", ["remove", "keep", "absent"])
def test_transforms_do_not_modify_their_input(markers):
    frames = simulate_exam(0, frame_count=3, marker=4, drift=3).frames[..., None]
    frames.flags.writeable = False
    sample = MaskedFrames.from_entry(Entry("a", "p", "c"), frames)
    result = build_transform(BREAST_SETTINGS.model_copy(update={"markers": markers}))(sample)
    assert sample.masks.all() and not result.masks.all()
    assert (result.markers is None) == (markers == "absent")
    assert np.array_equal(result.frames, frames) == (markers != "remove")
