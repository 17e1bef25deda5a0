"""Body segmentation with fill values, hot objects, margins and low contrast."""

import io

import cv2
import matplotlib.figure
import numpy as np
import pytest
from PIL import Image

from thermocnn.cohort.regions.body import find_body
from thermocnn.cohort.regions.otsu import find_body_otsu

from ..scenes import get_issues, load_cohort, render_grayscale, simulate_exam, write_cohort


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


def set_room_temperature(celsius):
    def corrupt(values, body):
        room = np.median(values[~body])
        return values + (celsius - room) * (1 - cv2.GaussianBlur(np.float32(body), (0, 0), 0.65))

    return corrupt


def fill_background(value):
    return lambda values, body: np.where(body, values, value)


def fill_top_rows(value):
    return lambda values, body: np.where(np.arange(len(values))[:, None] < 6, value, values)


def add_hot_object(celsius, width):
    def corrupt(values, body):
        coverage = np.zeros(values.shape, np.float32)
        coverage[65:, :width] = 1
        coverage = cv2.GaussianBlur(coverage * ~body, (0, 0), 0.6)
        return values * (1 - coverage) + celsius * coverage

    return corrupt


CORRUPTIONS = {
    "a room at 28 °C": set_room_temperature(28),
    "a room at 29 °C": set_room_temperature(29),
    "a room at 5 °C": set_room_temperature(5),
    "rows of zeros": fill_top_rows(0),
    "rows of −999": fill_top_rows(-999),
    "rows of NaN": fill_top_rows(np.nan),
    "a background of −999": fill_background(-999),
    "a background of −99": fill_background(-99),
    "a background of −1": fill_background(-1),
    "a background of 9999": fill_background(9999),
    "a background of 255": fill_background(255),
    "a 70 °C object": add_hot_object(70, 25),
    "a 70 °C object adjacent to the body": add_hot_object(70, 70),
    "a 40 °C object": add_hot_object(40, 20),
    "a 41 °C object adjacent to the body": add_hot_object(41, 70),
}


@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_find_body_segments_corrupted_temperatures(corrupt):
    for patient_index in range(4):
        exam = simulate_exam(patient_index, zoom=0.85, marker=4)
        body = find_body(np.float32(corrupt(exam.frames[0], exam.body))[..., None])
        assert body.is_found
        assert compute_iou(body.mask[6:], exam.body[6:]) > 0.93


def round_trip_jpeg(image):
    file = io.BytesIO()
    Image.fromarray(image).convert("RGB").save(file, "JPEG", quality=85)
    return np.float32(Image.open(file)) / 255


@pytest.mark.parametrize("color", [(255, 255, 255), (0, 0, 0), (128, 128, 128), (30, 60, 200), (250, 240, 180)])
@pytest.mark.parametrize("margins", [(20, 30, 25, 60), (0, 0, 0, 60)], ids=["all sides", "one side"])
def test_find_body_excludes_margin_with_colorbar_and_text(color, margins):
    top, bottom, left, right = margins
    exam = simulate_exam(1, height=240, zoom=0.85)
    scene = np.dstack([render_grayscale(exam.frames[0], low=17)] * 3)
    image = cv2.copyMakeBorder(scene, top, bottom, left, right, cv2.BORDER_CONSTANT, value=color)
    image[top + 10 : top + 230, -48:-34] = np.linspace(255, 0, 220)[:, None, None]
    cv2.putText(image, "37", (image.shape[1] - 30, top + 25), 0, 0.5, tuple(255 - channel for channel in color))
    assert compute_iou(find_body(round_trip_jpeg(image)).mask, np.pad(exam.body, ((top, bottom), (left, right)))) > 0.93


def test_find_body_excludes_matplotlib_axes_and_colorbar():
    def render_figure(values, **style):
        figure = matplotlib.figure.Figure(figsize=(4, 3))
        axes = figure.subplots()
        figure.colorbar(axes.imshow(values, cmap="gray", **style))
        axes.set_title("Patient 1")
        figure.savefig(file := io.BytesIO(), format="png")
        return np.float32(Image.open(file).convert("RGB")) / 255

    exam = simulate_exam(2)
    expected = abs(
        render_figure(np.where(exam.body, 37, 20), vmin=20, vmax=37) - render_figure(exam.body * 0, vmin=20, vmax=37)
    )
    assert compute_iou(find_body(render_figure(exam.frames[0], vmin=20, vmax=37)).mask, expected[..., 0] > 0.5) > 0.93


def test_find_body_excludes_hot_object_in_auto_ranged_image():
    exam = simulate_exam(1, zoom=0.85)
    values = add_hot_object(70, 25)(exam.frames[0], exam.body)
    assert compute_iou(find_body(round_trip_jpeg(render_grayscale(values, 20, 70))).mask, exam.body) > 0.9


def test_find_body_keeps_cold_toes_in_premasked_frame():
    foot = cv2.ellipse(np.zeros((160, 64), np.float32), (32, 80), (28, 76), 0, 0, 360, 1, cv2.FILLED)
    values = foot * np.interp(np.arange(160), [0, 35, 50, 160], [17, 19, 29, 31])[:, None]
    body = find_body(np.float32(values)[..., None])
    assert body.is_found
    assert np.array_equal(body.mask, foot > 0)


def write_jpeg_cohort(root, images):
    for index, image in enumerate(images):
        path = root / ("healthy", "sick")[index % 2] / f"p{index}" / "front.jpg"
        path.parent.mkdir(parents=True)
        Image.fromarray(image).save(path, quality=90)
    return root


def test_black_and_dark_gray_backgrounds_are_both_masked(tmp_path):
    exams = [simulate_exam(patient_index) for patient_index in range(8)]
    write_jpeg_cohort(
        tmp_path, [render_grayscale(exam.frames[0], low=(24, 16)[index % 2]) for index, exam in enumerate(exams)]
    )
    assert load_cohort(tmp_path).preprocessing.region == "breasts"
    for sample in load_cohort(tmp_path, "data.region=body").samples:
        mask = ~np.isnan(sample.full_frames()[0, ..., 0])
        assert mask.sum() == pytest.approx(exams[int(sample.patient[1:])].body.sum(), rel=0.03)


def test_cohort_without_background_disables_body_finder(tmp_path):
    rng = np.random.default_rng(0)
    panels = [np.uint8(cv2.resize(rng.uniform(90, 160, (6, 6)), (64, 64))) for _ in range(8)]
    for panel in panels[1::2]:
        panel[:, :20] = 5  # the dark defect that distinguishes the classes
    cohort = load_cohort(write_jpeg_cohort(tmp_path, panels))
    assert (cohort.preprocessing.region, cohort.preprocessing.body_finder) == ("body", "none")
    assert not any(np.isnan(sample.pixels).any() for sample in cohort.samples)


def test_failed_segmentation_is_reported_and_recorded_in_traits(tmp_path):
    exams = [simulate_exam(patient_index) for patient_index in range(8)]
    frames = [exam.frames[0][45:100, 55:105] if index % 2 else exam.frames[0] for index, exam in enumerate(exams)]
    cohort = load_cohort(write_cohort(tmp_path, frames))
    assert [sample.facts.traits["body_found"] for sample in cohort.samples] == ["yes"] * 4 + ["no"] * 4
    assert get_issues(cohort, "body not found")[0].samples == tuple(
        sample.name for sample in cohort.samples if sample.label
    )


def test_contrast_and_otsu_finders_agree_on_clean_frame():
    frame = simulate_exam(0, marker=4).frames[0, ..., None]
    assert compute_iou(find_body(frame).mask, find_body_otsu(frame)) > 0.98


def test_find_body_keeps_breasts_at_room_temperature():
    for patient_index in range(12):
        exam = simulate_exam(patient_index)
        values = set_room_temperature(np.quantile(exam.frames[0][exam.breasts], 0.2))(exam.frames[0], exam.body)
        body = find_body(np.float32(values)[..., None])
        assert body.mask[exam.breasts].mean() > 0.9
        assert not body.is_found or compute_iou(body.mask, exam.body) > 0.8


def test_find_body_preserves_premasked_region_that_nearly_fills_frame():
    mask = np.zeros((100, 200), np.uint8)
    for center in (50, 150):
        cv2.ellipse(mask, (center, 20), (48, 80), 0, 0, 360, 1, cv2.FILLED)
    intensities = np.where(np.arange(100)[:, None] < 40, 0.8, 0.4) + np.random.default_rng(0).normal(
        0, 0.15, mask.shape
    )
    frame = np.float32(np.where(mask, cv2.GaussianBlur(intensities, (0, 0), 5), np.nan))[..., None].repeat(3, -1)
    assert np.array_equal(find_body(frame).mask, mask > 0)


def test_find_body_does_not_oversegment_frame_without_background():
    for patient_index in range(12):
        values = simulate_exam(patient_index, height=240, lesion=3.5 * (patient_index % 2)).frames[0, 70:200, 105:215]
        assert find_body(round_trip_jpeg(render_grayscale(values, values.min(), values.max()))).mask.mean() > 0.9


@pytest.mark.parametrize("scale", [1, 4])
def test_find_body_keeps_cool_fingers_and_excludes_glow_on_the_wall(scale):
    y, x = np.mgrid[: 120 * scale, : 160 * scale] / scale
    palm, fingers = (abs(x - 80) < 28) & (y >= 60), (abs(x - 80) < 28) & ((x - 52) % 16 < 8) & (y > 15) & (y < 60)
    glow = 2.5 * np.exp(-((x - 110) ** 2 + (y - 100) ** 2) / 400)
    values = cv2.GaussianBlur(np.select([palm, fingers], [32, 24.5], 22 + glow), (0, 0), 0.6 * scale)
    mask = find_body(np.float32(values + np.random.default_rng(0).normal(0, 0.08, x.shape))[..., None]).mask
    assert mask[fingers].mean() > 0.9
    assert compute_iou(mask, palm | fingers) > 0.9
